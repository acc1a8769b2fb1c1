//! What each change of a projector's weights does to a view.

use crate::arch::projector::kind::Change;
use crate::checkpoint::view::View;

/// `view` has at least one dimension. An error completes a sentence about the tensor.
pub(super) fn apply(change: Change, view: View, heads: u64) -> Result<View, String> {
    let shape = view.shape.clone();
    let unlike = |expected: &str| Err(format!("has shape {shape:?}, where {expected} is expected"));
    match (change, &shape[..]) {
        (Change::None, _) => Ok(view),
        (Change::PlusOne, _) => Ok(view.map(|value| value + 1.0)),
        (Change::Softplus, _) => Ok(view.map(softplus)),

        (Change::Third(part), [rows, ..]) if rows.is_multiple_of(3) => Ok(view.gathered(0, 1, 3, vec![part])),
        (Change::Third(_), _) => unlike("an equal number of rows for queries, keys and values"),

        (Change::Frame(frame), [_, 3, 2, _, _]) => Ok(view.gathered(2, 1, 2, vec![frame]).without_axis(2)),
        (Change::Frame(_), _) => unlike("a kernel [width, 3, 2, patch, patch]"),

        (Change::ColoursFirst, &[width, values]) if 3 * (values / 3).isqrt().pow(2) == values => {
            let patch = (values / 3).isqrt();
            let order = columns_first(patch * patch, 3);
            Ok(view.gathered(1, 1, values, order).reshaped(vec![width, 3, patch, patch]))
        }
        (Change::ColoursFirst, _) => unlike("a matrix [width, patch × patch × 3]"),

        (Change::RopePairs, [rows, _]) if rows.is_multiple_of(2 * heads) => {
            let head = rows / heads;
            Ok(view.gathered(0, heads, head, columns_first(2, head / 2)))
        }
        (Change::RopePairs, _) => unlike(&format!("a matrix of {heads} heads of even size")),

        (Change::Depthwise, [_, 1, _]) => Ok(view.without_axis(1)),
        (Change::Depthwise, _) => unlike("a kernel [channels, 1, length]"),
    }
}

/// The indices of a matrix that is stored row by row, column by column.
fn columns_first(rows: u64, columns: u64) -> Vec<u64> {
    (0..columns).flat_map(|column| (0..rows).map(move |row| row * columns + column)).collect()
}

/// ln(1 + eˣ), in a form that cannot overflow.
fn softplus(value: f32) -> f32 {
    let value = f64::from(value);
    (value.max(0.0) + (-value.abs()).exp().ln_1p()) as f32
}
