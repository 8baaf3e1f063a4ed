//! Counts work in steps, which bounds both time and memory.

use crate::EvalError;

/// How much work evaluations may still do.
///
/// A step is one operation, one item of a collection or 16 bytes of text: of the order of 50 ns in a release build.
/// A label comparison takes about 10 steps, and a search of 20 claims about 200.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    limit: u64,
    spent: u64,
}

impl Budget {
    /// The most that one expression may spend on one cluster, however large the budget.
    pub const PER_EVALUATION: u64 = 1_000_000;

    pub fn new(steps: u64) -> Self {
        Self { limit: steps, spent: 0 }
    }

    /// The steps used so far, never more than the budget.
    pub fn spent(&self) -> u64 {
        self.spent
    }

    pub(crate) fn charge(&mut self, steps: u64) -> Result<(), EvalError> {
        let wanted = self.spent.saturating_add(steps);
        self.spent = wanted.min(self.limit);
        if wanted > self.limit { Err(EvalError::Exhausted) } else { Ok(()) }
    }

    pub(crate) fn charge_bytes(&mut self, bytes: usize) -> Result<(), EvalError> {
        self.charge(text_steps(bytes))
    }

    /// Runs one evaluation, which may spend what is left of this budget, up to [`Self::PER_EVALUATION`].
    pub(crate) fn run_limited<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, EvalError>,
    ) -> Result<T, EvalError> {
        let left = self.limit - self.spent;
        let mut share = Self::new(left.min(Self::PER_EVALUATION));
        let result = work(&mut share);
        self.spent += share.spent;
        match result {
            Err(EvalError::Exhausted) if left >= Self::PER_EVALUATION => Err(EvalError::TooCostly),
            result => result,
        }
    }
}

pub(crate) fn text_steps(bytes: usize) -> u64 {
    bytes as u64 / 16
}
