//! Every codec on every instruction set of this CPU. A new format is tested with no edit here.

mod data;
mod decode;
mod encode;
mod feedback;
mod multiply;
