//! Searches with regular expressions. Each search is charged for its worst case.

use std::sync::Arc;

use regex_automata::Input;

use super::strings::count_limit;
use crate::value::Value::{self, Bool, Int, Str};
use crate::value::{Outcome, Pattern};
use crate::{Budget, EvalError};

functions! { budget =>
    "matches string string bool | .matches string string bool", [Str(text), pattern]
        => Bool(!find(text, pattern, 1, budget)?.is_empty());
    ".find string string string", [Str(text), pattern]
        => find(text, pattern, 1, budget)?.pop().unwrap_or_else(|| Value::text(""));
    ".findAll string string list<string>", [Str(text), pattern] => Value::list(find(text, pattern, -1, budget)?);
    ".findAll string string int list<string>", [Str(text), pattern, Int(limit)]
        => Value::list(find(text, pattern, *limit, budget)?);
}

/// The first `limit` matches, or all of them if that is negative.
fn find(text: &str, pattern: &Value, limit: i64, budget: &mut Budget) -> Outcome<Vec<Value>> {
    let pattern = match pattern {
        Value::Pattern(pattern) => pattern.clone(),
        Str(source) => Arc::new(Pattern::compile(source, budget)?),
        _ => return Err(EvalError::WrongTypes("a regular expression")),
    };
    let states = pattern.0.get_nfa().states().len() as u64;
    let mut cache = pattern.0.create_cache();
    let mut found = Vec::new();
    let mut start = 0;
    let mut last_end = None;
    budget.charge(5 + states / 8)?;
    while start <= text.len() && found.len() < count_limit(limit) {
        budget.charge(2 + states * (text.len() - start + 1) as u64 / 8)?;
        let Some(hit) = pattern.0.find(&mut cache, Input::new(text).range(start..)) else { break };
        // An empty match right after another match does not count.
        if last_end != Some(hit.end()) {
            found.extend(text.get(hit.range()).map(Value::text));
        }
        last_end = Some(hit.end());
        start = hit.end() + usize::from(hit.is_empty());
    }
    Ok(found)
}
