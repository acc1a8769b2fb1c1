//! Model families, and the description of one model, layer by layer.
//!
//! A [`Family`] says what an architecture holds, how it computes and how transformers spells it. Conversion,
//! validation, recipes, pruning, memory plans and the executor all read the description that follows from it.

pub(crate) mod demands;
pub(crate) mod description;
pub(crate) mod dialect;
pub(crate) mod families;
pub(crate) mod family;
mod hyperparameters;
pub(crate) mod keys;
mod outline;
pub(crate) mod parts;
pub(crate) mod pattern;
pub(crate) mod pruning;
pub(crate) mod role;
pub(crate) mod rope;
mod runnable;
pub(crate) mod tensors;
#[cfg(test)]
mod tests;

pub use self::description::{Experts, Pooling};
pub use self::families::FAMILIES;
pub(crate) use self::families::NATIVE_CLASS;
pub use self::family::Family;
pub use self::hyperparameters::Hyperparameters;
