// A workgroup sums the squares of one row, perhaps less another and with a weight for each column. The sums go to `out`
// from `position` on.

{% for name in ["values", "less", "weights", "out"] %}
{{ bind(name, "f32") }}
{% endfor %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    var sum = 0.0;
    for (var column = thread; column < WIDTH; column += THREADS) {
        let value = values[id.x * WIDTH + column]{{ " - less[id.x * WIDTH + column]" if "less" in bindings }};
        sum += value * value{{ " * weights[column]" if "weights" in bindings }};
    }
    sum = workgroup_sum(sum, thread);
    if thread == 0u {
        out[args.position + id.x] = sum;
    }
}
