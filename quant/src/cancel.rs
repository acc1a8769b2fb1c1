//! Ending long arithmetic early.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

type Question = AssertUnwindSafe<Box<dyn Fn() -> bool + Send + Sync>>;

/// Tells whether work has been cancelled. Work that sees this set returns soon, and leaves its results unfinished, so
/// its caller must look too. The default is never set.
#[derive(Clone, Default)]
pub struct Cancel(Option<Arc<Question>>);

impl Cancel {
    /// Set when `is_cancelled` says so. It must go on saying so.
    pub fn when(is_cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(AssertUnwindSafe(Box::new(is_cancelled)))))
    }

    /// Whether the work should end.
    pub fn is_set(&self) -> bool {
        self.0.as_ref().is_some_and(|question| (question.0)())
    }
}

impl fmt::Debug for Cancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancel").finish_non_exhaustive()
    }
}
