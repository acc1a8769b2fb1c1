// One workgroup factors a block's square on the diagonal by Cholesky's method, and fills both of its triangles. A pivot
// that is not positive becomes zero.

{{ bind("out", "f32") }}

var<workgroup> square: array<f32, BLOCK * BLOCK>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let len = args.tokens;
    let column = thread % BLOCK;
    let stride = THREADS / BLOCK;
    for (var row = thread / BLOCK; row <= column && column < len; row += stride) {
        square[row * BLOCK + column] = out[place(args.position + row, args.position + column)];
    }
    for (var step = 0u; step < len; step++) {
        workgroupBarrier();
        let share = square[step * BLOCK + column] / square[step * BLOCK + step];
        for (var row = step + 1u + thread / BLOCK; row <= column && column < len; row += stride) {
            square[row * BLOCK + column] -= share * square[step * BLOCK + row];
        }
    }
    for (var row = thread / BLOCK; row <= column && column < len; row += stride) {
        let pivot = square[row * BLOCK + row];
        let value = select(0.0, square[row * BLOCK + column] / sqrt(pivot), is_finite(pivot) && pivot > 1e-37);
        out[place(args.position + row, args.position + column)] = value;
        out[place(args.position + column, args.position + row)] = value;
    }
}
