//! Tensor types and descriptors.

use std::fmt;

macro_rules! tensor_types {
    ($($name:ident = $id:literal, $block:literal, $bytes:literal;)*) => {
        /// How a tensor's values are stored. Ids and block sizes are ggml's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[allow(non_camel_case_types, missing_docs, reason = "these are the names that users know")]
        #[non_exhaustive]
        pub enum TensorType {
            $($name,)*
            /// An id that stock llama.cpp does not define, or has removed.
            Unknown(u32),
        }

        impl TensorType {
            /// Every known type.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The type with this id.
            pub fn from_id(id: u32) -> Self {
                match id {
                    $($id => Self::$name,)*
                    other => Self::Unknown(other),
                }
            }

            /// The id stored in the file.
            pub fn id(self) -> u32 {
                match self {
                    $(Self::$name => $id,)*
                    Self::Unknown(id) => id,
                }
            }

            /// Values in one block. An unknown type counts as one-byte blocks of one value.
            pub const fn block_len(self) -> usize {
                match self {
                    $(Self::$name => $block,)*
                    Self::Unknown(_) => 1,
                }
            }

            /// Bytes in one block.
            pub const fn block_bytes(self) -> usize {
                match self {
                    $(Self::$name => $bytes,)*
                    Self::Unknown(_) => 1,
                }
            }
        }

        impl fmt::Display for TensorType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$name => f.pad(stringify!($name)),)*
                    Self::Unknown(id) => f.pad(&format!("unknown({id})")),
                }
            }
        }
    };
}

tensor_types! {
    F32 = 0, 1, 4;
    F16 = 1, 1, 2;
    Q4_0 = 2, 32, 18;
    Q4_1 = 3, 32, 20;
    Q5_0 = 6, 32, 22;
    Q5_1 = 7, 32, 24;
    Q8_0 = 8, 32, 34;
    Q8_1 = 9, 32, 36;
    Q2_K = 10, 256, 84;
    Q3_K = 11, 256, 110;
    Q4_K = 12, 256, 144;
    Q5_K = 13, 256, 176;
    Q6_K = 14, 256, 210;
    Q8_K = 15, 256, 292;
    IQ2_XXS = 16, 256, 66;
    IQ2_XS = 17, 256, 74;
    IQ3_XXS = 18, 256, 98;
    IQ1_S = 19, 256, 50;
    IQ4_NL = 20, 32, 18;
    IQ3_S = 21, 256, 110;
    IQ2_S = 22, 256, 82;
    IQ4_XS = 23, 256, 136;
    I8 = 24, 1, 1;
    I16 = 25, 1, 2;
    I32 = 26, 1, 4;
    I64 = 27, 1, 8;
    F64 = 28, 1, 8;
    IQ1_M = 29, 256, 56;
    BF16 = 30, 1, 2;
    TQ1_0 = 34, 256, 54;
    TQ2_0 = 35, 256, 66;
    MXFP4 = 39, 32, 17;
    NVFP4 = 40, 64, 36;
    Q1_0 = 41, 128, 18;
}

impl TensorType {
    /// The type with this name, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|ty| ty.to_string().eq_ignore_ascii_case(name))
    }

    /// Whether values are stored in blocks that share a scale.
    pub const fn is_quantized(self) -> bool {
        self.block_len() > 1
    }

    /// Whether this is F32, F16 or BF16.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }

    /// Bytes that `values` values take. `values` must be a whole number of blocks.
    pub const fn bytes_for(self, values: usize) -> usize {
        values / self.block_len() * self.block_bytes()
    }
}

impl serde::Serialize for TensorType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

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
        let (block_len, block_bytes) = (ty.block_len() as u64, ty.block_bytes() as u64);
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
        self.name.strip_prefix("blk.")?.split_once('.')?.0.parse().ok()
    }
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
