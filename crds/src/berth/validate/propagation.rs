//! Checks of a LabelPropagation.

use super::{Faults, FieldError, at, each, first, labels, optional, require, selector};
use crate::{
    berth::{InlineValues, LabelRule, LabelSource, LabelTarget, NodeTaint, Route},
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
    let Route { from, to, .. } = route;
    let targets = Vec::from_iter(from.targets().iter().map(ToString::to_string)).join(" or ");
    let problem = format_args!("labels do not go from {from} to {to}; use {targets}");
    [
        require(from.targets().contains(to), &format!("{field}.to"), problem),
        if *from == LabelSource::Inline { inline_route(field, route) } else { copying_route(field, route) },
        selector(&format!("{field}.targetSelector"), route.target_selector.as_ref()),
    ]
    .concat()
}

fn copying_route(field: &str, route: &Route) -> Faults {
    let Route { from, keys, taint_keys, .. } = route;
    let patterns = |name: &str, patterns: &[String], least: usize| {
        let field = format!("{field}.{name}");
        let count = format_args!("has {} keys; give 1 to {MAX_KEYS} (\"*\" matches all)", patterns.len());
        let is_in_range = (least..=MAX_KEYS).contains(&patterns.len());
        [require(is_in_range, &field, count), each(&field, patterns, |field, key| at(field, key_pattern(key)))].concat()
    };
    let has_taints = matches!(from, LabelSource::MachineSet | LabelSource::NodePool);
    let no_taints = format_args!("taints come from a MachineSet or a NodePool, and not from a {from}; remove it");
    [
        patterns("keys", keys, usize::from(taint_keys.is_empty())),
        patterns("taintKeys", taint_keys, 0),
        require(has_taints || taint_keys.is_empty(), &format!("{field}.taintKeys"), no_taints),
        require(route.inline.is_none(), &format!("{field}.inline"), "needs from: Inline; give it a rule of its own"),
        selector(&format!("{field}.selector"), route.selector.as_ref()),
    ]
    .concat()
}

fn inline_route(field: &str, route: &Route) -> Faults {
    let unused = "does not go with from: Inline, which writes all of inline; remove it";
    let has_values = route.inline.as_ref().is_some_and(|inline| *inline != InlineValues::default());
    let values = |field: &str, InlineValues { labels: own, taints }: &InlineValues| {
        let one_taint = |field: &str, one: &NodeTaint| {
            let twins = taints.iter().filter(|other| (&other.key, &other.effect) == (&one.key, &one.effect)).count();
            [at(field, taint(one)), require(twins == 1, field, "has the key and effect of another; keep one")].concat()
        };
        let may_taint = taints.is_empty() || route.to == LabelTarget::Node;
        [
            labels(&format!("{field}.labels"), own),
            each(&format!("{field}.taints"), taints, one_taint),
            require(may_taint, &format!("{field}.taints"), "only Nodes have taints; remove them, or use to: Node"),
        ]
        .concat()
    };
    [
        require(has_values, &format!("{field}.inline"), "is empty; give it labels or taints"),
        optional(&format!("{field}.inline"), route.inline.as_ref(), values),
        require(route.keys.is_empty(), &format!("{field}.keys"), unused),
        require(route.taint_keys.is_empty(), &format!("{field}.taintKeys"), unused),
        require(
            route.selector.is_none(),
            &format!("{field}.selector"),
            "selects sources, and Inline has none; use targetSelector",
        ),
    ]
    .concat()
}

/// Checks that a Node could have this taint.
pub fn taint(NodeTaint { key, value, effect }: &NodeTaint) -> Result<(), String> {
    names::label_key(key).and(names::label_value(value)).map_err(|error| error.to_string())?;
    if NodeTaint::EFFECTS.contains(&effect.as_str()) {
        return Ok(());
    }
    Err(format!("the effect {:?} is unknown; use NoSchedule or PreferNoSchedule", names::clip(effect, 80)))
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
        let taint = json!({"key": "k", "effect": "NoSchedule"});
        let inline = |values| json!({"from": "Inline", "keys": [], "inline": values});
        let of_taints = [
            (json!({"keys": [], "taintKeys": ["*"]}), ""),
            (json!({"from": "NodePool", "taintKeys": ["a=b"]}), "spec.rules[0].taintKeys[0]"),
            (json!({"from": "ManagedCluster", "taintKeys": ["*"]}), "taints come from a MachineSet or a NodePool"),
            (json!({"from": "Node", "to": "Pod"}), ""),
            (json!({"inline": {"labels": {"a": "b"}}}), "spec.rules[0].inline: needs from: Inline"),
            (inline(json!({"labels": {"a": "b"}, "taints": [taint]})), ""),
            (inline(json!({"taints": [{"key": "k", "effect": "NoExecute"}]})), ""),
            (inline(json!({})), "spec.rules[0].inline: is empty"),
            (inline(json!({"labels": {"a": "b c"}})), "spec.rules[0].inline.labels"),
            (inline(json!({"taints": [{"key": "k", "effect": "noschedule"}]})), "taints[0]: the effect"),
            (inline(json!({"taints": [taint, taint]})), "has the key and effect of another"),
            (json!({"from": "Inline", "inline": {"taints": [taint]}}), "spec.rules[0].keys: does not go with"),
            (json!({"from": "Inline", "to": "Pod", "keys": [], "inline": {"taints": [taint]}}), "only Nodes have"),
        ];
        for (changes, expected) in cases.into_iter().chain(of_taints) {
            let mut route = json!({"from": "MachineSet", "to": "Node", "keys": ["*"]});
            route.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            let error = Rule::parse(LABEL_PROPAGATION, &json!({"rules": [route]})).err().map(|error| error.to_string());
            assert_eq!(error.is_some(), !expected.is_empty(), "{changes}: {error:?}");
            assert!(error.iter().all(|error| error.contains(expected)), "{changes}: {error:?}");
        }
    }
}
