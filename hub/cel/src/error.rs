//! Why an expression does not compile, and why it gives no result for a cluster. Text from users is truncated in both.

use berth_crds::names::clip;

/// What is wrong with an expression, in one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CompileError(String);

impl CompileError {
    pub(crate) fn new(message: impl AsRef<str>) -> Self {
        Self(clip(message.as_ref(), 300))
    }
}

/// A cause in a few words. It leaves out the offending value, so that clusters that fail alike count as one cause.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, thiserror::Error)]
pub enum EvalError {
    /// The caller's budget ran out, which says nothing about this cluster.
    #[error("work budget exhausted")]
    Exhausted,
    /// This evaluation alone passed [`crate::Budget::PER_EVALUATION`].
    #[error("too much work for one cluster")]
    TooCostly,
    #[error("no key {0:?}")]
    NoKey(String),
    #[error("no AddOnPlacementScore {0:?}")]
    NoScore(String),
    #[error("the result is {0}, not bool")]
    NotBool(&'static str),
    #[error("wrong types for {0}")]
    WrongTypes(&'static str),
    #[error("invalid {0}")]
    Invalid(&'static str),
    #[error("{0} out of range")]
    OutOfRange(&'static str),
    #[error("{0}")]
    Other(&'static str),
}

impl EvalError {
    /// Whether the caller's budget ran out.
    pub fn is_exhausted(&self) -> bool {
        *self == Self::Exhausted
    }
}
