// The kernels of this folder work on matrices of `cells` rows, in panels of 16 columns. A block is `tokens` of those
// rows, from row `position` on.

fn place(row: u32, column: u32) -> u32 {
    return (column / 16u * args.cells + row) * 16u + column % 16u;
}

// For each position of a factor: the column that it stands for, and that column's damping.
{{ bind("order", "vec2<f32>") }}

