// Turns the inputs of a tiled product into f16. Each vector has a scale of its own, so that no value
// overflows however large it is.

{{ bind("halves", "vec4<u32>") }}
{{ bind("scales", "f32") }}

const LARGEST = 16384.0;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let vector = id.y * VECTORS + id.x;
    var squares = 0.0;
    var own = 0u;
    for (var index = thread; index < QUADS; index += THREADS) {
        own = max(own, largest_bits(input_eight(vector, index, &squares)));
    }
    watch(bitcast<f32>(own));
    let largest = max(workgroup_max(bitcast<f32>(own), thread), 1e-30);
    let factor = norm_factor({{ "workgroup_sum(squares, thread)" if NORM_AT is defined else "0.0" }});
    if thread == 0u {
        scales[vector] = largest / LARGEST * factor;
    }
    let inverse = LARGEST / largest;
    for (var index = thread; index < QUADS; index += THREADS) {
        let values = input_eight(vector, index, &squares);
        halves[vector * QUADS + index] = narrow(Eight(values.low * inverse, values.high * inverse));
    }
}
