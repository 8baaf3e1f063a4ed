//! Every function and operator that an expression can call: its signatures for the checker, and its body.
//!
//! Before a call runs, the size of its arguments is charged to the budget. A body that does more work than reading
//! them once charges the rest itself.

#[macro_use]
mod function;

mod collections;
mod convert;
mod formats;
mod network;
mod operators;
mod quantity;
mod regex;
mod semver;
mod strings;
mod template;
mod time;
mod url;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use self::function::{Body, Function};
pub use self::template::check_template;
use crate::Budget;
use crate::types::Signature;
use crate::value::{Outcome, Value};

pub struct Overload {
    pub signature: Signature,
    /// Identifies the body. Overloads that share one have the same number.
    pub body: usize,
    run: Body,
}

impl Overload {
    pub fn call(&self, arguments: &[Value], budget: &mut Budget) -> Outcome<Option<Value>> {
        // These functions take the same time however large some arguments are, so those are not charged.
        let charged = match (self.signature.name, arguments) {
            ("size", [Value::List(_) | Value::Map(_)]) | ("hasValue" | "value" | "first" | "last" | "dyn", _) => &[],
            ("in", [_, Value::Map(_)]) => &arguments[..1],
            _ => arguments,
        };
        for argument in charged {
            budget.charge(argument.weight())?;
        }
        (self.run)(arguments, budget)
    }
}

/// Checked like functions, but the evaluator runs them itself: they skip an argument, or need the cluster.
const SPECIAL_FORMS: Function =
    (".or optional<A> optional<A> optional<A> | .orValue optional<A> A A | .scores dyn string list<dyn>", |_, _| {
        Ok(None)
    });

static OVERLOADS: LazyLock<BTreeMap<&str, Vec<Overload>>> = LazyLock::new(|| {
    let libraries = [
        operators::FUNCTIONS,
        convert::FUNCTIONS,
        strings::FUNCTIONS,
        collections::FUNCTIONS,
        regex::FUNCTIONS,
        template::FUNCTIONS,
        time::FUNCTIONS,
        quantity::FUNCTIONS,
        semver::FUNCTIONS,
        url::FUNCTIONS,
        network::FUNCTIONS,
        formats::FUNCTIONS,
    ];
    let mut overloads = BTreeMap::<_, Vec<_>>::new();
    for (body, &(signatures, run)) in libraries.into_iter().flatten().chain([&SPECIAL_FORMS]).enumerate() {
        for signature in signatures.split('|').flat_map(Signature::parse) {
            overloads.entry(signature.name).or_default().push(Overload { signature, body, run });
        }
    }
    overloads
});

/// The overloads of the function or operator `name`.
pub fn named(name: &str) -> &'static [Overload] {
    OVERLOADS.get(name).map_or(&[], Vec::as_slice)
}
