// Operations in which a thread makes one value: an activation, a cap on logits, an addition, or a mixture's sum.

{{ bind("out", "f32") }}
{{ bind("linear", "f32") }}
{{ bind("terms", "f32") }}
{{ bind("routes", "vec2<f32>") }}
{{ bind("expert_outputs", "f32") }}
{{ bind("shared_outputs", "f32") }}
{{ bind("shared_gates", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let column = id.x * THREADS + thread;
    if column >= WIDTH {
        return;
    }
    let at = id.y * WIDTH + column;
{% if ACTIVATION is defined %}
    let value = activated(out[at], {{ "linear[at]" if "linear" in bindings else "1.0" }});
{% elif CAP is defined %}
    let value = CAP * (2.0 * sigmoid(2.0 * out[at] / CAP) - 1.0);
{% elif "terms" in bindings %}
    let value = terms[at] * FACTOR + out[at];
{% else %}
    var sum = 0.0;
    for (var route = id.y * USED; route < (id.y + 1u) * USED; route++) {
        sum += routes[route].y * expert_outputs[route * WIDTH + column];
    }
  {% if "shared_outputs" in bindings %}
    sum += shared_outputs[at]{{ " * sigmoid(shared_gates[id.y])" if "shared_gates" in bindings }};
  {% endif %}
    let value = sum * FACTOR{{ " + out[at]" if ADDS }};
{% endif %}
    watch(value);
    out[at] = value;
}
