//! Every codec on every instruction set of this CPU. A new format is tested with no edit here.

mod against_ggml;
mod data;
mod decode;
mod encode;
mod feedback;
mod matrices;
mod multiply;
