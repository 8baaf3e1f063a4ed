//! The CEL expressions of a Placement's `celSelector`, with the libraries and results of Open Cluster Management.
//!
//! An expression is parsed and type-checked once. Its length, nesting and work are bounded by counting, never by a
//! clock, so the same input gives the same answer on every machine.

mod budget;
mod check;
mod digits;
mod error;
mod eval;
mod facts;
mod library;
mod parse;
#[cfg(test)]
mod tests;
mod tree;
mod types;
mod value;

use std::fmt;
use std::sync::Arc;

pub use budget::Budget;
pub use error::{CompileError, EvalError};
pub use facts::{Facts, Reads, Scores};

/// A compiled expression. Clones share it, and two are equal when their source is.
#[derive(Clone)]
pub struct Program(Arc<Compiled>);

struct Compiled {
    source: String,
    root: tree::Node,
    reads: Reads,
    pattern_steps: u64,
}

impl Program {
    pub fn compile(source: &str) -> Result<Self, CompileError> {
        let (root, pattern_steps) = check::check(&parse::parse(source)?)?;
        Ok(Self(Arc::new(Compiled { source: source.to_owned(), reads: Reads::of(&root), root, pattern_steps })))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// The steps that compiling its constant regular expressions took. They occupy at most four bytes for each step.
    pub fn pattern_steps(&self) -> u64 {
        self.0.pattern_steps
    }

    /// Everything that the result can depend on.
    pub fn reads(&self) -> Reads {
        self.0.reads.clone()
    }

    /// Whether the cluster matches. `facts` must have been made with at least this program's [`Self::reads`].
    pub fn eval(&self, facts: &Facts, scores: &Scores<'_>, budget: &mut Budget) -> Result<bool, EvalError> {
        match budget.run_limited(|budget| eval::eval(&self.0.root, facts, scores, budget))? {
            value::Value::Bool(matches) => Ok(matches),
            other => Err(EvalError::NotBool(other.type_name())),
        }
    }
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        self.0.source == other.0.source
    }
}

impl Eq for Program {}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Program").field(&self.0.source).finish()
    }
}
