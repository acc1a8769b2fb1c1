//! What each rearrangement of a dialect does to a view.

use std::ops::Range;

use crate::arch::dialect::Rearrangement;
use crate::arch::dialect::translation::Translation;
use crate::arch::keys::{HEADS, KEY_HEADS, LATENT_KEY_SIZE, LATENT_VALUE_SIZE, ROPE_DIMS, VALUE_HEADS};
use crate::checkpoint::view::View;
use crate::tensor::TensorType;

/// An error completes a sentence about the tensor.
pub(in crate::checkpoint) fn apply(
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
        Rearrangement::Transpose if rows == last || view.ty == TensorType::MXFP4 => return Ok(view),
        Rearrangement::Transpose => return Ok(view.transposed()),
        Rearrangement::TransposeTo(key) => return transposed_to(view, translation.count(key)),
        Rearrangement::PlusOne => return Ok(view.map(|value| value + 1.0)),
        Rearrangement::IntoRows(key) if last == 0 => {
            let rows = divide(translation.count(key), 1, "equal parts")?;
            return Ok(view.reshaped(vec![rows, len / rows]));
        }
        Rearrangement::IntoRows(_) => return Err(format!("has shape {:?}, where a vector is expected", view.shape)),
        Rearrangement::LastRows(key) => (len, (len.saturating_sub(translation.count(key))..len).collect()),
        Rearrangement::LatentKeys | Rearrangement::LatentValues => return latent_stack(change, view, translation),
        Rearrangement::UngroupChannels | Rearrangement::UngroupGates => {
            let keys = translation.count(KEY_HEADS);
            let each = values_of_key(translation)?;
            let group = 2 + 2 * each;
            let kinds = match change {
                Rearrangement::UngroupChannels => vec![0..1, 1..2, 2..2 + each],
                _ => Vec::from_iter(Some(2 + each..group)),
            };
            let parts = divide(keys, group, "groups of heads")?;
            let of_kind = |kind: Range<u64>| (0..parts).filter(move |part| kind.contains(&(part % group)));
            (parts, kinds.into_iter().flat_map(of_kind).collect())
        }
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
            let each = values_of_key(translation)?;
            let before = if change == Rearrangement::TileChannels { 2 * keys } else { 0 };
            let parts = divide(before + values, 1, "heads")?;
            (parts, (0..before).chain(columns_first(keys, each).map(|head| before + head)).collect())
        }
    };
    Ok(view.gathered(axis, 1, parts, order))
}

/// The value heads that share one key head.
fn values_of_key(translation: &Translation) -> Result<u64, String> {
    let keys = translation.count(KEY_HEADS);
    let values = translation.count(VALUE_HEADS);
    if !values.is_multiple_of(keys) {
        return Err(format!("cannot share {values} value heads between {keys} key heads"));
    }
    Ok(values / keys)
}

/// A stack of matrices with rows of `columns` values, however it is stored.
fn transposed_to(view: View, columns: u64) -> Result<View, String> {
    match view.shape[..] {
        [_, rows, stored] if rows == stored => {
            Err("is square, so it is unknown whether it is stored transposed".into())
        }
        [_, _, stored] if stored != columns => Ok(view.transposed()),
        _ => Ok(view),
    }
}

/// A matrix for each head, from the rows that expand the latent vector to that head's key or value.
fn latent_stack(change: Rearrangement, view: View, translation: &Translation) -> Result<View, String> {
    let heads = translation.count(HEADS);
    let key_rows = translation.count(LATENT_KEY_SIZE).saturating_sub(translation.count(ROPE_DIMS));
    let each = key_rows + translation.count(LATENT_VALUE_SIZE);
    let &[rows, rank] = &view.shape[..] else {
        return Err(format!("has shape {:?}, where a matrix is expected", view.shape));
    };
    if heads.checked_mul(each) != Some(rows) {
        return Err(format!("has {rows} rows, where {each} for each of {heads} heads are expected"));
    }
    let stack = view.reshaped(vec![heads, each, rank]);
    Ok(match change {
        Rearrangement::LatentKeys => stack.gathered(1, 1, each, (0..key_rows).collect()).transposed(),
        _ => stack.gathered(1, 1, each, (key_rows..each).collect()),
    })
}

/// The indices of a row-major grid, column by column.
fn columns_first(rows: u64, columns: u64) -> impl Iterator<Item = u64> {
    (0..columns).flat_map(move |column| (0..rows).map(move |row| row * columns + column))
}
