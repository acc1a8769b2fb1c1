// A thread gives the gradients of one value that is activated, and of its linear part.

{{ bind("values", "f32") }}
{{ bind("linear", "f32") }}
{{ bind("gradient", "f32") }}
{{ bind("of_values", "f32") }}
{{ bind("of_linear", "f32") }}

{% set BOUND = "7.0" if ACTIVATION == 3 else "LIMIT" if ACTIVATION == 4 else "3e38" %}

// x · sigmoid(a·x + b·x³) below the bound, and its slope.
fn swish(x: f32, a: f32, b: f32) -> vec2<f32> {
    let within = min(x, {{ BOUND }});
    let gate = sigmoid((a + b * within * within) * within);
    return vec2(within * gate, select(gate + x * gate * (1.0 - gate) * (a + 3.0 * b * x * x), 0.0, x > {{ BOUND }}));
}

fn with_slope(x: f32) -> vec2<f32> {
{% if ACTIVATION in [0, 4] %}
    return swish(x, 1.0, 0.0);
{% elif ACTIVATION == 1 %}
    return swish(x, 1.5957691, 1.5957691 * 0.044715);
{% elif ACTIVATION == 2 %}
    return sigmoid(x) * vec2(1.0, sigmoid(-x));
{% elif ACTIVATION == 3 %}
    return swish(x, 1.702, 0.0);
{% elif ACTIVATION == 5 %}
    return max(x, 0.0) * vec2(x, 2.0);
{% elif ACTIVATION == 6 %}
    return vec2(softplus(x), sigmoid(x));
{% elif ACTIVATION == 7 %}
    return vec2(x, 1.0);
{% elif ACTIVATION == 8 %}
    return vec2(max(x, 0.0), f32(x > 0.0));
{% endif %}
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if id.x * THREADS + thread >= WIDTH {
        return;
    }
    let at = id.y * WIDTH + id.x * THREADS + thread;
    let both = with_slope(values[at]) * gradient[at];
    let factor = {{ "linear[at]" if "linear" in bindings else "1.0" }};
    of_values[at] = both.y * (clamp(factor, -{{ BOUND }}, {{ BOUND }}){{ " + 1.0" if ACTIVATION == 3 }});
{% if "linear" in bindings %}
    of_linear[at] = select(both.x, 0.0, abs(factor) > {{ BOUND }});
{% endif %}
}
