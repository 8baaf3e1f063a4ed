//! Every function and operator that an expression can call: its signatures for the checker, and its body.
//!
//! A call pays for reading its arguments before it runs. A body that does more than that pays for the rest itself.

/// Lists functions as `"signatures", [patterns for the arguments] => result;`. See [`Signature::parse`].
macro_rules! functions {
    ($budget:ident => $($signatures:literal, $arguments:pat $(if $guard:expr)? => $result:expr;)*) => {
        pub const FUNCTIONS: &[super::Function] = &[$(($signatures, |arguments, $budget| {
            let _ = &$budget;
            Ok(match arguments {
                $arguments $(if $guard)? => Some($result),
                _ => None,
            })
        })),*];
    };
}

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

pub use self::formats::Format;
pub use self::network::Cidr;
pub use self::quantity::Quantity;
pub use self::regex::Pattern;
pub use self::semver::Semver;
pub use self::template::check_template;
pub use self::url::Url;
use crate::Budget;
use crate::types::Signature;
use crate::value::{Outcome, Value};

/// Gives nothing if the arguments are not of its types.
type Body = fn(&[Value], &mut Budget) -> Outcome<Option<Value>>;
/// Signatures, separated by `|`, and the body that serves them.
type Function = (&'static str, Body);

pub struct Overload {
    pub signature: Signature,
    /// The same for the overloads that share a body.
    pub body: usize,
    run: Body,
}

impl Overload {
    pub fn call(&self, arguments: &[Value], budget: &mut Budget) -> Outcome<Option<Value>> {
        let read = match (self.signature.name, arguments) {
            ("size", [Value::List(_) | Value::Map(_)]) | ("hasValue" | "value" | "first" | "last" | "dyn", _) => &[],
            ("in", [_, Value::Map(_)]) => &arguments[..1],
            _ => arguments,
        };
        read.iter().try_for_each(|argument| budget.charge(argument.weight()))?;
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

pub fn named(name: &str) -> &'static [Overload] {
    OVERLOADS.get(name).map_or(&[], Vec::as_slice)
}

/// Parses digits alone, without the sign that Rust's own parsers allow.
fn digits<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// Like [`digits`], but refuses leading zeros.
fn plain_number<T: std::str::FromStr>(text: &str) -> Option<T> {
    digits(text).filter(|_| text == "0" || !text.starts_with('0'))
}
