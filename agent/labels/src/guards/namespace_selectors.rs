//! Finds the label keys that network policies and admission rules select namespaces by.
//!
//! Such a label decides who may connect to whom, or which checks apply. Whoever labels a source must not get to set it
//! through a glob.

use std::collections::HashMap;

use crate::kinds;
use crate::selector_terms::{Effect, Term};
use crate::snapshot::{SelectingObject, Snapshot};

/// What a label on a namespace does, compared with its absence.
#[derive(Default)]
pub struct Consequences<'a> {
    /// An object that allows the namespace more traffic, or skips a check for it, because it has the label.
    pub opens: Option<SelectingObject<'a>>,
    /// An object that would allow the namespace more traffic, or skip a check for it, if the label were removed.
    pub protects: Option<SelectingObject<'a>>,
}

/// The distinct requirements of a cluster's namespace selectors, by label key, each with the first object that has it.
#[derive(Default)]
pub struct NamespaceSelectors<'a>(HashMap<&'a str, Vec<(&'a Term, SelectingObject<'a>)>>);

impl<'a> NamespaceSelectors<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let mut index = Self::default();
        let mut seen = std::collections::HashSet::new();
        for kind in kinds::NAMESPACE_SELECTORS {
            for (object_key, summary) in snapshot.all(kind) {
                for term in summary.selects.namespaces.iter().filter(|term| seen.insert(*term)) {
                    let selecting = SelectingObject { kind: kind.kind, object_key };
                    index.0.entry(&term.requirement.key).or_default().push((term, selecting));
                }
            }
        }
        index
    }

    /// An object that selects namespaces by this key.
    pub fn using(&self, key: &str) -> Option<SelectingObject<'a>> {
        Some(self.0.get(key)?.first()?.1)
    }

    pub fn consequences(&self, key: &str, value: &str) -> Consequences<'a> {
        let mut consequences = Consequences::default();
        for (Term { requirement, effect }, selecting) in self.0.get(key).into_iter().flatten() {
            let matches = requirement.accepts(Some(value));
            if matches == requirement.accepts(None) {
                continue;
            }
            match (effect, matches) {
                (Effect::Allows, true) | (Effect::Restricts, false) => consequences.opens.get_or_insert(*selecting),
                _ => consequences.protects.get_or_insert(*selecting),
            };
        }
        consequences
    }
}
