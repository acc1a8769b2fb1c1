// A thread makes one of `cells` floats as a sum of terms, each times its factor. Without terms it is zero. The last term
// repeats after `splits` floats.

{{ bind("out", "f32") }}
{% for term in range(TERMS) %}
{{ bind("term" ~ term, "f32") }}
{% endfor %}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    for (var at = id.x * THREADS + thread; at < args.cells; at += counts.x * THREADS) {
        out[at] = 0.0{% for term in range(TERMS) %} + FACTOR{{ term }} * term{{ term }}[at{{ " % args.splits" if loop.last }}]{% endfor %};
    }
}
