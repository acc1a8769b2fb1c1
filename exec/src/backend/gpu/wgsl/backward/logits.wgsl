// A workgroup takes one row of logits. With `chances` it draws a token. Otherwise it gives the gradient of the
// cross-entropy against a label or a teacher.

{% for name in ["logits", "teacher", "labels", "chances", "out"] %}
{{ bind(name, "f32") }}
{% endfor %}

{% for name in ["logits", "teacher"] if name in bindings %}
// The highest of a row, and the sum of e^(logit − highest).
fn softmax_of_{{ name }}(row: u32, thread: u32) -> vec2<f32> {
    var highest = -3e38;
    for (var token = thread; token < WIDTH; token += THREADS) {
        highest = max(highest, {{ name }}[row + token]);
    }
    highest = workgroup_max(highest, thread);
    var total = 0.0;
    for (var token = thread; token < WIDTH; token += THREADS) {
        total += exp({{ name }}[row + token] - highest);
    }
    return vec2(highest, workgroup_sum(total, thread));
}
{% endfor %}

{% if "chances" in bindings %}
// Each thread has a run of neighbouring tokens.
const RUN = (WIDTH + THREADS - 1u) / THREADS;
var<workgroup> run_weights: array<f32, THREADS>;
{% endif %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = id.x * WIDTH;
    let own = softmax_of_logits(row, thread);
{% if "chances" in bindings %}
    var weight = 0.0;
    for (var token = thread * RUN; token < min((thread + 1u) * RUN, WIDTH); token++) {
        weight += exp(logits[row + token] - own.x);
    }
    run_weights[thread] = weight;
    workgroupBarrier();
    if thread == 0u {
        var left = fract(chances[id.x]) * own.y;
        var run = 0u;
        for (; (run + 1u) * RUN < WIDTH && left >= run_weights[run]; run++) {
            left -= run_weights[run];
        }
        var token = run * RUN;
        for (; token + 1u < min((run + 1u) * RUN, WIDTH); token++) {
            left -= exp(logits[row + token] - own.x);
            if left < 0.0 {
                break;
            }
        }
        out[id.x] = f32(token);
    }
{% else %}
  {% if "teacher" in bindings %}
    let theirs = softmax_of_teacher(row, thread);
  {% endif %}
    for (var token = thread; token < WIDTH; token += THREADS) {
        let logit = logits[row + token];
        let expected = {{ "exp(teacher[row + token] - theirs.x) / theirs.y" if "teacher" in bindings else "f32(token == u32(labels[id.x]))" }};
        out[row + token] = (exp(logit - own.x) / own.y - expected){{ " * (1.0 - logit * logit / (CAP * CAP))" if CAP is defined }};
    }
{% endif %}
}
