//! What the brake holds for one Placement or for many, as `berth approve` shows and releases it.

use anyhow::Context;
use berth_crds::{condition, key::ObjectKey, ocm::Placement};
use berth_scheduler::{APPROVAL_ANNOTATION, REMOVALS_HELD, approval, approval_of_message};
use berth_views::placement::holds_removals;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    access::Unseen,
    input::Document,
    output::{Tone, print_warning, table},
    simulation::{Removal, Simulation},
};

#[derive(Serialize)]
pub struct Listing {
    pub namespace: String,
    pub name: String,
    /// How many clusters the decisions list, the held ones too.
    selected: usize,
    pub removals: Vec<Removal>,
    /// What the hub says is held, for a user who may not read the clusters. `removals` is then empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Unseen::is_empty")]
    unseen: Unseen,
    pub digest: Option<String>,
    pub approved: bool,
    /// The merge patch that releases them.
    #[serde(skip)]
    pub patch: Value,
}

/// The Placements that hold removals, in order.
#[derive(Serialize)]
pub struct Review {
    pub placements: Vec<Listing>,
    /// Absent if nothing is held.
    pub digest: Option<String>,
}

impl Listing {
    pub fn of(simulation: &mut Simulation, key: &ObjectKey, selected: usize) -> anyhow::Result<Self> {
        let placement: Placement = simulation.placements[key].read()?;
        let held = simulation.scheduler.held_removals(key, Timestamp::now());
        if held.is_empty() && placement.status.as_ref().is_some_and(holds_removals) {
            let causes = "it has yet to act on a change or an approval, or it runs with another --strict-ocm";
            print_warning(&format!("the hub still says {REMOVALS_HELD} of {key}: {causes}"));
        }
        let release = if held.is_empty() {
            None
        } else {
            Some(approval(&placement, &held).with_context(|| {
                format!("the hub has not said yet that it holds removals of {key}; check that it runs, and try again")
            })?)
        };
        Ok(Self { removals: held.into_iter().map(Removal::from).collect(), ..Self::new(&placement, selected, release) })
    }

    /// For a user who may not read what the scheduler reads. It releases what the status describes now, or nothing.
    pub fn from_status(placement: &Document, selected: usize, unseen: &Unseen) -> anyhow::Result<Self> {
        let placement: Placement = placement.read()?;
        let release = approval_of_message(&placement);
        let held = placement.status.as_ref().and_then(|status| condition::find(&status.conditions, REMOVALS_HELD));
        let message = held.filter(|_| release.is_some()).map(|held| held.message.clone());
        Ok(Self { message, unseen: unseen.clone(), ..Self::new(&placement, selected, release) })
    }

    fn new(placement: &Placement, selected: usize, release: Option<String>) -> Self {
        let key = ObjectKey::of(&placement.metadata);
        Self {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            selected,
            removals: Vec::new(),
            message: None,
            unseen: Unseen::default(),
            digest: release.as_deref().map(digest),
            approved: false,
            patch: json!({"metadata": {"uid": placement.metadata.uid, "annotations": {APPROVAL_ANNOTATION: release}}}),
        }
    }

    /// Never shortened, since what is not shown must not be released.
    fn describe(&self) -> Vec<String> {
        let Self { namespace, name, selected, removals, .. } = self;
        if let Some(message) = &self.message {
            let title = Tone::Bold.paint(&format!("Placement {namespace}/{name} holds removals. The hub says:"));
            return [vec![title, Tone::Plain.paint(message)], self.unseen.lines(), vec![String::new()]].concat();
        }
        let title =
            format!("Placement {namespace}/{name} holds the removal of {} of {selected} clusters", removals.len());
        let rows = removals.iter().map(|removal| (Tone::Plain, [removal.name.clone(), removal.reason.clone()]));
        [Tone::Bold.paint(&title), String::new()]
            .into_iter()
            .chain(table(&["CLUSTER", "WHY"], rows))
            .chain([String::new()])
            .collect()
    }
}

impl Review {
    pub fn new(placements: Vec<Listing>) -> Self {
        let digests = Vec::from_iter(placements.iter().filter_map(|listing| listing.digest.clone()));
        let digest = if digests.len() > 1 { Some(digest(&digests.concat())) } else { digests.into_iter().next() };
        Self { placements, digest }
    }

    pub fn removals(&self) -> usize {
        self.placements.iter().map(|listing| listing.removals.len()).sum()
    }

    /// Each listing, and then the digest.
    pub fn describe(&self) -> Vec<String> {
        let digest = self.digest.iter().map(|digest| format!("Digest: {digest}"));
        self.placements.iter().flat_map(Listing::describe).chain(digest).collect()
    }
}

/// An approval names the Placement, the hold and each cluster, so its digest does too.
fn digest(approval: &str) -> String {
    berth_runtime::pki::sha256_hex(approval.as_bytes())[..16].into()
}
