//! What each rearrangement of a dialect does to a view.

use crate::arch::dialect::Rearrangement;
use crate::arch::dialect::translation::Translation;
use crate::arch::keys::{HEADS, KEY_HEADS, VALUE_HEADS};
use crate::checkpoint::view::View;

/// An error completes a sentence about the tensor.
pub(super) fn apply(
    change: Rearrangement,
    view: View,
    is_bias: bool,
    translation: &Translation,
) -> Result<View, String> {
    let last = view.shape.len() - 1;
    let rows = if is_bias { last } else { last.saturating_sub(1) };
    let axis = if change == Rearrangement::TileValueColumns { last } else { rows };
    let len = view.shape[axis];
    let divide = |count: u64, each: u64, what: &str| match count.checked_mul(each) {
        Some(parts) if len.is_multiple_of(parts) => Ok(parts),
        _ => Err(format!(
            "has {len} {}, which do not make {count} {what}",
            if axis == rows { "rows" } else { "columns" }
        )),
    };
    let (parts, order) = match change {
        // MXFP4 experts are stored as GGUF wants them.
        Rearrangement::Transpose if rows == last || !view.ty.is_float() => return Ok(view),
        Rearrangement::Transpose => return Ok(view.transposed()),
        Rearrangement::Squeeze(axis) if last == axis + 1 && view.shape[axis] == 1 => return Ok(view.without_axis(axis)),
        Rearrangement::Squeeze(axis) => {
            return Err(format!(
                "has shape {:?}, where {} axes are expected, with a length of one on axis {axis}",
                view.shape,
                axis + 2
            ));
        }
        Rearrangement::NegatedExp => return Ok(view.map(|value| -value.exp())),
        Rearrangement::Half(half) => (divide(2, 1, "halves")?, vec![half]),
        Rearrangement::Alternate(first) => {
            divide(2, 1, "halves")?;
            return Ok(view.gathered(axis, len / 2, 2, vec![first]));
        }
        Rearrangement::RopePairs(heads) => {
            let heads = translation.count(heads);
            let half = len / divide(heads, 2, "heads of even size")?;
            return Ok(view.gathered(axis, heads, 2 * half, columns_first(2, half).collect()));
        }
        Rearrangement::GroupProjections => {
            let parts = divide(translation.count(HEADS), 3, "heads of three parts")?;
            (parts, columns_first(parts / 3, 3).collect())
        }
        Rearrangement::TileValueRows | Rearrangement::TileValueColumns | Rearrangement::TileChannels => {
            let keys = translation.count(KEY_HEADS);
            let values = translation.count(VALUE_HEADS);
            if !values.is_multiple_of(keys) {
                return Err(format!("cannot share {values} value heads between {keys} key heads"));
            }
            let before = if change == Rearrangement::TileChannels { 2 * keys } else { 0 };
            let parts = divide(before + values, 1, "heads")?;
            (parts, (0..before).chain(columns_first(keys, values / keys).map(|head| before + head)).collect())
        }
    };
    Ok(view.gathered(axis, 1, parts, order))
}

/// The indices of a row-major grid, column by column.
fn columns_first(rows: u64, columns: u64) -> impl Iterator<Item = u64> {
    (0..columns).flat_map(move |column| (0..rows).map(move |row| row * columns + column))
}
