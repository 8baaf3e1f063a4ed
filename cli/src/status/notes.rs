//! The sentences that several views print between their tables.

use std::collections::BTreeSet;

use berth_crds::berth::Finding;
use berth_views::{findings::is_fault, qualified_name, warnings::Warning};

use super::text::{Limit, Section, headline, titled};

/// Explains each reason once, by the first fault that has it.
pub fn reasons<'a>(findings: impl IntoIterator<Item = &'a Finding>, limit: Limit) -> Section {
    let mut seen = BTreeSet::new();
    let examples = findings.into_iter().filter(|finding| is_fault(&finding.type_) && seen.insert(&finding.reason));
    limit.notes(examples.map(|Finding { reason, namespace, name, message, remedy, .. }| {
        (format!("{reason}, as for {}: {message}", qualified_name(namespace, name)), remedy.clone())
    }))
}

pub fn warnings(warnings: &[Warning], limit: Limit) -> Section {
    let notes = warnings.iter().map(|Warning { cluster, reason, message }| {
        let cluster = if cluster.is_empty() { "every cluster" } else { cluster };
        (format!("{reason}, for {cluster}: {message}"), String::new())
    });
    titled(headline("Warnings", warnings.len(), []), limit.notes(notes))
}
