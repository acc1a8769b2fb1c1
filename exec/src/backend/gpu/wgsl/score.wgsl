// A workgroup reduces one row of logits, and the reference's if there is one, to what the loss and the
// KL divergence need. The host takes the logarithms, which a GPU gives too coarsely.

{{ bind("logits", "f32") }}
{{ bind("reference", "f32") }}
{{ bind("next", "f32") }}
// For the model, then the reference: the total of e^(logit − highest), the next token's logit less the
// highest, the first token with the highest, and that total weighted by how much lower the model is.
{{ bind("out", "vec4<f32>") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = id.x * WIDTH;
{% for name in ["logits", "reference"] if name in bindings %}
    var {{ name }}_best = vec2(-3e38, 0.0);
    for (var token = thread; token < WIDTH; token += THREADS) {
        let logit = {{ name }}[row + token];
        {{ name }}_best = select({{ name }}_best, vec2(logit, f32(token)), logit > {{ name }}_best.x);
    }
    let {{ name }}_highest = workgroup_max({{ name }}_best.x, thread);
    {
        let top = -workgroup_max(select(-3e38, -{{ name }}_best.y, {{ name }}_best.x == {{ name }}_highest), thread);
        var sums = vec2(0.0);
        for (var token = thread; token < WIDTH; token += THREADS) {
            let own = {{ name }}[row + token] - {{ name }}_highest;
            sums += exp(own) * vec2(1.0, own - (logits[row + token] - logits_highest));
        }
        let total = workgroup_sum(sums.x, thread);
        let weighted = workgroup_sum(sums.y, thread);
        if thread == 0u {
            let logit = {{ name }}[row + u32(next[id.x])] - {{ name }}_highest;
            out[2u * id.x + {{ loop.index0 }}u] = vec4(total, logit, top, weighted);
        }
    }
{% endfor %}
}
