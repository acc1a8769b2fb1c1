// A workgroup normalises one vector.

{{ bind("input", "f32") }}
{{ bind("out", "f32") }}

{% set EACH = [(WIDTH + THREADS - 1) // THREADS, 12] | min %}

// A loop in which a thread has EACH values at a time. They are asked for together, since one vector gives a GPU
// nothing else to do while it waits.
{% macro over_values() %}
    for (var first = thread; first < WIDTH; first += {{ EACH }}u * THREADS) {
  {% for e in range(EACH) %}
        let is_used{{ e }} = first + {{ e }}u * THREADS < WIDTH;
        let index{{ e }} = min(first + {{ e }}u * THREADS, WIDTH - 1u);
        let value{{ e }} = select(0.0, input[source + index{{ e }}] - mean, is_used{{ e }});
  {% endfor %}
        {{ caller() }}
    }
{% endmacro %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let source = ((args.first + id.y) * VECTORS + id.x) * WIDTH;
    let destination = (id.y * VECTORS + id.x) * WIDTH;
    let own = id.x % OWN_WEIGHTS * WIDTH;
    var mean = 0.0;
{% if CENTRES %}
    var sum = 0.0;
    {% call over_values() %}{% for e in range(EACH) %}sum += value{{ e }};{% endfor %}{% endcall %}
    mean = workgroup_sum(sum, thread) / f32(WIDTH);
{% endif %}
    var squares = 0.0;
    {% call over_values() %}{% for e in range(EACH) %}squares += value{{ e }} * value{{ e }};{% endfor %}{% endcall %}
    squares = workgroup_sum(squares, thread);
    watch(squares);
    let factor = inverseSqrt(squares / f32(WIDTH) + EPSILON);
    {% call over_values() %}
  {% for e in range(EACH) %}
        let normed{{ e }} = value{{ e }} * factor * constant_at(NORM_AT + own + index{{ e }})
            {% if BIAS_AT is defined %}+ constant_at(BIAS_AT + own + index{{ e }}){% endif %};
    {% if ACTIVATION is defined %}
        let result{{ e }} = activated(out[destination + index{{ e }}], normed{{ e }});
    {% else %}
        let result{{ e }} = normed{{ e }} * FACTOR{% if ADDS %} + out[destination + index{{ e }}]{% endif %};
    {% endif %}
  {% endfor %}
  {% for e in range(EACH) %}
        if is_used{{ e }} {
            watch(result{{ e }});
            out[destination + index{{ e }}] = result{{ e }};
        }
  {% endfor %}
    {% endcall %}
}
