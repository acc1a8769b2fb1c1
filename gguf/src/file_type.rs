//! Values of `general.file_type`: the preset that a file was made with.

use std::fmt;

use crate::tensor::TensorType;

macro_rules! file_types {
    ($($name:ident = $id:literal, $base:ident;)*) => {
        /// A quantization preset, numbered as in llama.cpp.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(non_camel_case_types, missing_docs, reason = "these are the names that users know")]
        #[non_exhaustive]
        pub enum FileType {
            $($name = $id,)*
        }

        impl FileType {
            /// Every preset.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The name, such as `Q4_K_M`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// The type of most matrices under this preset.
            pub fn base_type(self) -> TensorType {
                match self {
                    $(Self::$name => TensorType::$base,)*
                }
            }
        }
    };
}

file_types! {
    F32 = 0, F32;
    F16 = 1, F16;
    BF16 = 32, BF16;
    Q8_0 = 7, Q8_0;
    Q6_K = 18, Q6_K;
    Q5_K_M = 17, Q5_K;
    Q5_K_S = 16, Q5_K;
    Q5_1 = 9, Q5_1;
    Q5_0 = 8, Q5_0;
    Q4_K_M = 15, Q4_K;
    Q4_K_S = 14, Q4_K;
    Q4_1 = 3, Q4_1;
    Q4_0 = 2, Q4_0;
    IQ4_NL = 25, IQ4_NL;
    IQ4_XS = 30, IQ4_XS;
    Q3_K_L = 13, Q3_K;
    Q3_K_M = 12, Q3_K;
    Q3_K_S = 11, Q3_K;
    IQ3_M = 27, IQ3_S;
    IQ3_S = 26, IQ3_S;
    IQ3_XS = 22, IQ3_S;
    IQ3_XXS = 23, IQ3_XXS;
    Q2_K = 10, Q2_K;
    Q2_K_S = 21, Q2_K;
    IQ2_M = 29, IQ2_S;
    IQ2_S = 28, IQ2_XS;
    IQ2_XS = 20, IQ2_XS;
    IQ2_XXS = 19, IQ2_XXS;
    IQ1_M = 31, IQ1_M;
    IQ1_S = 24, IQ1_S;
    Q2_0 = 41, Q2_0;
    TQ2_0 = 37, TQ2_0;
    TQ1_0 = 36, TQ1_0;
    Q1_0 = 40, Q1_0;
    MXFP4_MOE = 38, MXFP4;
    NVFP4 = 39, NVFP4;
}

impl FileType {
    /// The preset with this id.
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|&preset| preset as u32 == id)
    }

    /// Reads a preset as llama-quantize does: a name in any case, an alias such as `Q4_K`, or an id.
    pub fn parse(text: &str) -> Option<Self> {
        let mut name = text.to_ascii_uppercase();
        if matches!(name.as_str(), "Q3_K" | "Q4_K" | "Q5_K") {
            name += "_M";
        }
        let named = Self::ALL.iter().copied().find(|preset| preset.name() == name);
        named.or_else(|| Self::from_id(text.parse().ok()?))
    }
}

impl fmt::Display for FileType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
