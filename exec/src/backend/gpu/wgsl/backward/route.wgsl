// A thread gives the gradient of one expert's score for one token.

{{ bind("scores", "f32") }}
{{ bind("routes", "vec2<f32>") }}
{{ bind("gradient", "vec2<f32>") }}
{{ bind("out", "f32") }}

// `softmax` has the token's highest score, and the sum of e^(score − highest).
fn weight(score: f32, softmax: vec2<f32>) -> f32 {
    return {{ "exp(score - softmax.x) / softmax.y" if GATING == 1 else "sigmoid(score)" if GATING == 2 else "sqrt(softplus(score))" }};
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let expert = id.x * THREADS + thread;
    if expert >= EXPERTS {
        return;
    }
    let first = id.y * EXPERTS;
    var softmax = vec2(-3e38, 0.0);
{% if GATING == 1 %}
    for (var other = first; other < first + EXPERTS; other++) {
        softmax.x = max(softmax.x, scores[other]);
    }
    for (var other = first; other < first + EXPERTS; other++) {
        softmax.y += exp(scores[other] - softmax.x);
    }
{% endif %}
    var total = 0.0;
    var weighted = 0.0;
    // Whether the expert is chosen, and the gradient of its route.
    var own = vec2(0.0);
    for (var route = id.y * USED; route < (id.y + 1u) * USED; route++) {
        let chosen = u32(routes[route].x);
        let its_weight = weight(scores[first + chosen], softmax);
        total += its_weight;
        weighted += its_weight * gradient[route].y;
        own += select(vec2(0.0), vec2(1.0, gradient[route].y), chosen == expert);
    }
    let divisor = {{ "max(total, LEAST_TOTAL)" if LEAST_TOTAL is defined else "1.0" }};
    let common_part = {{ "weighted / divisor" if LEAST_TOTAL is defined else "0.0" }};
    let of_weight = (own.y - own.x * common_part) * SCALE / divisor;
    let score = scores[first + expert];
    let its_weight = weight(score, softmax);
{% if GATING == 1 %}
    out[first + expert] = its_weight * (of_weight - (weighted - common_part * total) * SCALE / divisor);
{% elif GATING == 2 %}
    out[first + expert] = of_weight * its_weight * (1.0 - its_weight);
{% else %}
    out[first + expert] = of_weight * sigmoid(score) / max(2.0 * its_weight, 1e-37);
{% endif %}
}
