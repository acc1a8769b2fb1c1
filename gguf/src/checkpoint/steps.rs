//! What each step of the dialect table does to a view.

use super::config::Settings;
use super::dialects::Step;
use super::dialects::settings::{HEADS, KEY_HEADS, VALUE_HEADS};
use super::view::View;

/// An error completes a sentence about the tensor.
pub(super) fn apply(step: Step, view: View, is_bias: bool, settings: &Settings) -> Result<View, String> {
    let last = view.shape.len() - 1;
    let rows = if is_bias { last } else { last.saturating_sub(1) };
    let axis = if step == Step::TileValueColumns { last } else { rows };
    let len = view.shape[axis];
    let divide = |count: u64, each: u64, what: &str| match count.checked_mul(each) {
        Some(parts) if len.is_multiple_of(parts) => Ok(parts),
        _ => Err(format!(
            "has {len} {}, which do not make {count} {what}",
            if axis == rows { "rows" } else { "columns" }
        )),
    };
    let (parts, order) = match step {
        // MXFP4 experts are stored as GGUF wants them.
        Step::Transpose if rows == last || !view.ty.is_float() => return Ok(view),
        Step::Transpose => return Ok(view.transposed()),
        Step::Squeeze(axis) if last == axis + 1 && view.shape[axis] == 1 => return Ok(view.without_axis(axis)),
        Step::Squeeze(axis) => {
            return Err(format!(
                "has shape {:?}, where {} axes are expected, with a length of one on axis {axis}",
                view.shape,
                axis + 2
            ));
        }
        Step::NegatedExp => return Ok(view.map(|value| -value.exp())),
        Step::Half(half) => (divide(2, 1, "halves")?, vec![half]),
        Step::Alternate(first) => {
            divide(2, 1, "halves")?;
            return Ok(view.gathered(axis, len / 2, 2, vec![first]));
        }
        Step::RopePairs(heads) => {
            let heads = settings.count(heads);
            let half = len / divide(heads, 2, "heads of even size")?;
            return Ok(view.gathered(axis, heads, 2 * half, columns_first(2, half).collect()));
        }
        Step::GroupProjections => {
            let parts = divide(settings.count(HEADS), 3, "heads of three parts")?;
            (parts, columns_first(parts / 3, 3).collect())
        }
        Step::TileValueRows | Step::TileValueColumns | Step::TileChannels => {
            let (keys, values) = (settings.count(KEY_HEADS), settings.count(VALUE_HEADS));
            if !values.is_multiple_of(keys) {
                return Err(format!("cannot share {values} value heads between {keys} key heads"));
            }
            let before = if step == Step::TileChannels { 2 * keys } else { 0 };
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
