//! How a library declares its functions.

use crate::Budget;
use crate::value::{Outcome, Value};

/// A function's implementation. It returns `None` if the arguments are not of its types.
pub type Body = fn(&[Value], &mut Budget) -> Outcome<Option<Value>>;
/// Signatures, separated by `|`, and the body that implements them.
pub type Function = (&'static str, Body);

/// Defines `FUNCTIONS` from lines of the form `"signatures", [patterns for the arguments] => result;`.
///
/// In `".contains string string bool"`, the dot marks a method, whose receiver is the first parameter. The last type
/// is that of the result. [`crate::types::Signature::parse`] has the details.
macro_rules! functions {
    ($budget:ident => $($signatures:literal, $arguments:pat $(if $guard:expr)? => $result:expr;)*) => {
        pub const FUNCTIONS: &[super::function::Function] = &[$(($signatures, |arguments, $budget| {
            let _ = &$budget;
            Ok(match arguments {
                $arguments $(if $guard)? => Some($result),
                _ => None,
            })
        })),*];
    };
}
