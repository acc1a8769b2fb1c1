// The gradients of a linear recurrence, by the walks that the CPU's `backward/recurrence.rs` explains. Each PART is a
// launch, and no thread needs another's sums:
//
// 0. A thread holds one column of a head's state, and finds that column's updates and their gradients.
// 1. Given those, rows are independent. A thread holds one, and finds the gradients of its query and key.
// 2. A team goes back through one head's tokens for the gradients of its gates.

{% for name in ["queries", "keys", "values", "times", "strengths", "gradient", "of_queries", "of_keys", "of_values", "of_gates"] %}
{{ bind(name, "f32") }}
{% endfor %}
// For each token, head and column: the update, and its gradient.
{{ bind("updates", "vec2<f32>") }}

{% set CORRECTS = "strengths" in bindings %}

fn time_of(token: u32, head: u32) -> f32 {
    return times[token * HEADS + head] + constant_at(TIME_BIAS_AT + head);
}

// The decay, and the factor of the update.
fn gates(token: u32, head: u32) -> vec2<f32> {
    let time = softplus(time_of(token, head));
    return vec2(exp(constant_at(RATES_AT + head) * time), {{ "sigmoid(strengths[token * HEADS + head])" if CORRECTS else "time" }});
}

fn key_at(token: u32, head: u32) -> u32 {
    return (token * KEY_HEADS + {{ "head / (HEADS / KEY_HEADS)" if GROUPED else "head % KEY_HEADS" }}) * DEPTH;
}

{% macro each(len) %}for (var index = 0u; index < {{ len }}; index++){% endmacro %}

{% if PART == 0 %}
fn walk(head: u32, column: u32) {
    var held = array<f32, DEPTH>();
    for (var token = 0u; token < args.tokens; token++) {
        let own = gates(token, head);
        let at = (token * HEADS + head) * COLUMNS + column;
        var recalled = 0.0;
  {% if CORRECTS %}
        {{ each("DEPTH") }} { recalled += held[index] * keys[key_at(token, head) + index]; }
  {% endif %}
        let update = own.y * (values[at] - own.x * recalled);
        updates[at].x = update;
  {% if CORRECTS %}
        {{ each("DEPTH") }} { held[index] = held[index] * own.x + update * keys[key_at(token, head) + index]; }
  {% endif %}
    }
    held = array<f32, DEPTH>();
    for (var left = args.tokens; left > 0u; left--) {
        let own = gates(left - 1u, head);
        let at = ((left - 1u) * HEADS + head) * COLUMNS + column;
        let key = key_at(left - 1u, head);
        var of_update = 0.0;
        {{ each("DEPTH") }} {
            held[index] += SCALE * gradient[at] * queries[key + index];
            of_update += held[index] * keys[key + index];
        }
        {{ each("DEPTH") }} { held[index] = own.x * (held[index]{{ " - own.y * of_update * keys[key + index]" if CORRECTS }}); }
        updates[at].y = of_update;
        of_values[at] = own.y * of_update{{ " + constant_at(SKIPS_AT + head) * gradient[at]" if SKIPS_AT is defined }};
    }
}
{% elif PART == 1 %}
fn walk(head: u32, row: u32) {
    var held = array<f32, COLUMNS>();
    for (var token = 0u; token < args.tokens; token++) {
        let own = gates(token, head);
        let at = (token * HEADS + head) * COLUMNS;
        let key = keys[key_at(token, head) + row];
        var sums = vec2(0.0);
        {{ each("COLUMNS") }} {
            let decayed = held[index] * own.x;
            held[index] = decayed + key * updates[at + index].x;
            sums += vec2(held[index] * gradient[at + index], decayed * updates[at + index].y);
        }
        of_queries[(token * HEADS + head) * DEPTH + row] = SCALE * sums.x;
        of_keys[(token * HEADS + head) * DEPTH + row] = {{ "-own.y * sums.y" if CORRECTS else "0.0" }};
    }
    held = array<f32, COLUMNS>();
    for (var left = args.tokens; left > 0u; left--) {
        let own = gates(left - 1u, head);
        let at = ((left - 1u) * HEADS + head) * COLUMNS;
        let query = SCALE * queries[key_at(left - 1u, head) + row];
        let correction = {{ "own.y * keys[key_at(left - 1u, head) + row]" if CORRECTS else "0.0" }};
        var sum = 0.0;
        {{ each("COLUMNS") }} {
            let gained = held[index] + query * gradient[at + index];
            sum += gained * updates[at + index].x;
            held[index] = own.x * (gained - correction * updates[at + index].y);
        }
        of_keys[((left - 1u) * HEADS + head) * DEPTH + row] += sum;
    }
}
{% else %}
fn walk(head: u32, thread: u32) {
    var of_log_decay = 0.0;
    for (var left = args.tokens; left > 0u; left--) {
        let token = left - 1u;
        let own = gates(token, head);
        var through_output = 0.0;
        for (var row = thread % TEAM; row < DEPTH; row += TEAM) {
            through_output += of_queries[(token * HEADS + head) * DEPTH + row] * queries[key_at(token, head) + row];
        }
        var sums = vec2(0.0);
        for (var column = thread % TEAM; column < COLUMNS; column += TEAM) {
            let at = (token * HEADS + head) * COLUMNS + column;
            sums += updates[at].y * vec2(values[at], updates[at].x);
        }
        let through_values = team_sum(sums.x);
        let of_strength = team_sum(sums.y) * (1.0 - own.y);
        of_log_decay += team_sum(through_output) - own.y * through_values;
        if thread == 0u {
            let of_time = constant_at(RATES_AT + head) * of_log_decay{{ " + through_values" if not CORRECTS }};
            of_gates[2u * (token * HEADS + head)] = of_time * sigmoid(time_of(token, head));
            of_gates[2u * (token * HEADS + head) + 1u] = of_strength;
        }
    }
}
{% endif %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    if id.x * THREADS + thread < {{ ["COLUMNS", "DEPTH", "THREADS"][PART] }} {
        walk(id.y, id.x * THREADS + thread);
    }
}
