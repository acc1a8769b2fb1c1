// Moves between `tokens` plain rows of weights and strips, which are panels with one of those rows in each lane. A
// thread takes one weight. Rows beyond the last count as zeros.
//
// TURN makes strips of the weights. PULL puts the strips of `pulls`, from row `position` on, into the factor's order.
// AIM moves the weights by a share of a solution in that order; `splits` has the bits of that share. With WHOLE, the
// pulls and the solution stand for whole weights, and not for their change.

{{ bind("weights", "f32") }}
{{ bind("pulls", "f32") }}
{{ bind("strips", "f32") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let position = (id.x * THREADS + thread) / 16u;
    let row = id.y * 16u + thread % 16u;
    if position >= args.cells {
        return;
    }
    let column = {{ "position" if TURN is defined else "u32(order[position].x)" }};
    let at = min(row, args.tokens - 1u) * args.cells + column;
    let weight = select(0.0, weights[at], row < args.tokens);
{% if TURN is defined %}
    strips[place(position, row)] = weight;
{% elif PULL is defined %}
    strips[place(position, row)] = pulls[place(column, args.position + row)]{{ " + order[position].y * weight" if WHOLE }};
{% else %}
    if row < args.tokens {
        weights[at] = weight + bitcast<f32>(args.splits) * (strips[place(position, row)]{{ " - weight" if WHOLE }});
    }
{% endif %}
}
