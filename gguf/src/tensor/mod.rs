//! Tensor descriptors.

pub(crate) mod contested;
mod types;

pub use self::types::TensorType;

/// A tensor's name, shape and type. Its sizes are known not to overflow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    name: String,
    shape: Vec<u64>,
    ty: TensorType,
    byte_len: u64,
}

/// A shape that a tensor type cannot have.
#[derive(Debug, thiserror::Error)]
#[error("tensor {name} of shape {shape:?} and type {ty}: {problem}")]
pub struct ShapeError {
    name: String,
    shape: Vec<u64>,
    ty: TensorType,
    problem: String,
}

impl TensorInfo {
    /// Describes a tensor. `shape` lists the row length first.
    pub fn new(name: impl Into<String>, shape: &[u64], ty: TensorType) -> Result<Self, ShapeError> {
        let mut info = Self { name: name.into(), shape: shape.to_vec(), ty, byte_len: 0 };
        let block_len = ty.block_len() as u64;
        let block_bytes = ty.block_bytes() as u64;
        // Zero dimensions are left out so that no product of a subset can overflow either.
        let bound = shape.iter().try_fold(1, |product: u64, &dim| product.checked_mul(dim.max(1)));
        let fits = |values: u64| values.max((values / block_len).saturating_mul(block_bytes)) <= i64::MAX as u64;
        let problem = if !bound.is_some_and(fits) {
            "its size overflows 63 bits".into()
        } else if !info.row_len().is_multiple_of(block_len) {
            format!("the row length must be a multiple of {block_len}")
        } else {
            info.byte_len = info.elements() / block_len * block_bytes;
            return Ok(info);
        };
        Err(ShapeError { name: info.name, shape: info.shape, ty, problem })
    }

    /// The same tensor in another type.
    pub fn with_type(&self, ty: TensorType) -> Result<Self, ShapeError> {
        Self::new(&self.name, &self.shape, ty)
    }

    /// The same tensor under another name.
    pub fn with_name(&self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// Records the extent of a tensor of unknown type, which only its neighbours reveal.
    pub(crate) fn set_opaque_len(&mut self, byte_len: u64) {
        self.byte_len = byte_len;
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The dimensions, row length first.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The dimensions without trailing ones, which writers may keep or drop.
    pub fn trimmed_shape(&self) -> &[u64] {
        trim(&self.shape)
    }

    /// Whether the shape is `shape`, trailing ones aside.
    pub fn has_shape(&self, shape: &[u64]) -> bool {
        trim(&self.shape) == trim(shape)
    }

    /// The storage type.
    pub fn ty(&self) -> TensorType {
        self.ty
    }

    /// The number of values.
    pub fn elements(&self) -> u64 {
        self.shape.iter().product()
    }

    /// Values in one row.
    pub fn row_len(&self) -> u64 {
        self.shape.first().copied().unwrap_or(1)
    }

    /// Rows, over all further dimensions.
    pub fn rows(&self) -> u64 {
        self.shape.iter().skip(1).product()
    }

    /// Bytes of data, without padding.
    pub fn byte_len(&self) -> u64 {
        self.byte_len
    }

    /// The `N` of a name that starts with `blk.N.`.
    pub fn layer(&self) -> Option<usize> {
        split_layer(&self.name).map(|(layer, _)| layer)
    }
}

/// The `N` and the rest of a name that starts with `blk.N.`.
pub fn split_layer(name: &str) -> Option<(usize, &str)> {
    let (layer, rest) = name.strip_prefix("blk.")?.split_once('.')?;
    Some((layer.parse().ok()?, rest))
}

fn trim(shape: &[u64]) -> &[u64] {
    &shape[..shape.iter().rposition(|&dim| dim != 1).map_or(0, |last| last + 1)]
}

/// Sums over a list of tensors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Values in all tensors.
    pub parameters: u64,
    /// Bytes of tensor data, without padding.
    pub bytes: u64,
}

impl Totals {
    /// Adds up `tensors`.
    pub fn of<'a>(tensors: impl IntoIterator<Item = &'a TensorInfo>) -> Self {
        tensors.into_iter().fold(Self::default(), |sum, tensor| Self {
            parameters: sum.parameters.saturating_add(tensor.elements()),
            bytes: sum.bytes.saturating_add(tensor.byte_len()),
        })
    }

    /// Bits of tensor data per parameter.
    pub fn bits_per_weight(self) -> f64 {
        self.bytes as f64 * 8.0 / self.parameters.max(1) as f64
    }
}
