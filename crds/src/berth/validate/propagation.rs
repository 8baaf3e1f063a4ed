//! Checks of a LabelPropagation.

use super::{Faults, FieldError, at, each, first, require, selector};
use crate::{
    berth::{LabelRule, Route},
    names,
};

const MAX_RULES: usize = 32;
const MAX_KEYS: usize = 64;
/// A prefix, a slash and a name.
const LONGEST_KEY: usize = 253 + 1 + 63;

impl LabelRule {
    pub fn validate(&self) -> Result<(), FieldError> {
        first(self.faults())
    }

    pub(super) fn faults(&self) -> Faults {
        let count = format_args!("has {} rules; give 1 to {MAX_RULES}", self.rules.len());
        [
            require((1..=MAX_RULES).contains(&self.rules.len()), "spec.rules", count),
            each("spec.rules", &self.rules, route),
        ]
        .concat()
    }
}

fn route(field: &str, route: &Route) -> Faults {
    let Route { from, to, keys, .. } = route;
    let targets = Vec::from_iter(from.targets().iter().map(ToString::to_string)).join(" or ");
    let problem = format_args!("labels do not go from {from} to {to}; use {targets}");
    let count = format_args!("has {} keys; give 1 to {MAX_KEYS} (\"*\" matches all)", keys.len());
    [
        require(from.targets().contains(to), &format!("{field}.to"), problem),
        require((1..=MAX_KEYS).contains(&keys.len()), &format!("{field}.keys"), count),
        each(&format!("{field}.keys"), keys, |field, key| at(field, key_pattern(key))),
        selector(&format!("{field}.selector"), route.selector.as_ref()),
        selector(&format!("{field}.targetSelector"), route.target_selector.as_ref()),
    ]
    .concat()
}

/// Checks a label key, in which `*` may stand for any text and `?` for one character.
pub fn key_pattern(text: &str) -> Result<(), String> {
    if !text.contains(['*', '?']) {
        return names::label_key(text).map_err(|error| error.to_string());
    }
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./*?".contains(&byte);
    if text.len() <= LONGEST_KEY && text.bytes().all(fits) && text.matches('/').count() <= 1 {
        return Ok(());
    }
    let text = names::clip(text, 80);
    Err(format!("{text:?} matches no label key; use at most {LONGEST_KEY} letters, digits and - _ . * ?, with one /"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::berth::{LABEL_PROPAGATION, Rule};

    #[test]
    fn a_mistake_is_named_with_its_field() {
        let cases = [
            (json!({}), ""),
            (json!({"keys": ["example.com/*", "tier-?", "team"]}), ""),
            (json!({"to": "Pod"}), "spec.rules[0].to: labels do not go from MachineSet to Pod; use Node"),
            (json!({"from": "Secret"}), "cannot be read"),
            (json!({"keys": []}), "spec.rules[0].keys: has 0 keys"),
            (json!({"keys": vec!["a"; 65]}), "has 65 keys"),
            (json!({"keys": ["a", "team=x"]}), "spec.rules[0].keys[1]: \"team=x\" is not a valid label key"),
            (json!({"keys": ["[ab]*"]}), "matches no label key"),
            (json!({"keys": ["a/b/*"]}), "matches no label key"),
            (json!({"keys": ["*".repeat(318)]}), "matches no label key"),
            (json!({"selector": {"matchLabels": {"a b": ""}}}), "spec.rules[0].selector"),
            (json!({"targetSelector": {"matchLabels": {"a b": ""}}}), "spec.rules[0].targetSelector"),
            (json!({"except": ["a"]}), "does not know the field spec.rules.0.except"),
        ];
        for (changes, expected) in cases {
            let mut route = json!({"from": "MachineSet", "to": "Node", "keys": ["*"]});
            route.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            let error = Rule::parse(LABEL_PROPAGATION, &json!({"rules": [route]})).err().map(|error| error.to_string());
            assert_eq!(error.is_some(), !expected.is_empty(), "{changes}: {error:?}");
            assert!(error.iter().all(|error| error.contains(expected)), "{changes}: {error:?}");
        }
    }
}
