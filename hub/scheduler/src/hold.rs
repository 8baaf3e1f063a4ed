//! The room that a pick holds, as its PlacementDecision records it.
//!
//! A hold carries its own requests, so it means the same after its Footprint is edited or deleted.

use std::collections::{BTreeMap, BTreeSet};

use berth_crds::ocm::PlacementDecision;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::fleet::{Fleet, Slot};
use crate::layout::Target;
use crate::run::Scene;

/// On a PlacementDecision: a JSON list of [`Hold`]s.
pub const HOLDS_ANNOTATION: &str = "berth.dev/holds";

/// Room for one copy of a Footprint in one cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub cluster: String,
    /// The Footprint's name, in the namespace of the PlacementDecision.
    pub footprint: String,
    pub until: Timestamp,
    pub replicas: u32,
    pub topology_key: String,
    /// What each replica requests, in thousandths.
    pub milli_requests: BTreeMap<String, u64>,
}

impl Hold {
    /// The holds that a decision records, expired ones too. While a cluster moves between two slices, both have its
    /// hold. An annotation that cannot be read holds nothing.
    pub fn read(decision: &PlacementDecision) -> Vec<Self> {
        let text = decision.metadata.annotations.as_ref().and_then(|all| all.get(HOLDS_ANNOTATION));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        now < self.until
    }
}

/// The live holds of one Placement's picks, old and new.
pub struct Holding<'a> {
    by_cluster: BTreeMap<&'a str, &'a Hold>,
    fleet: &'a Fleet,
    now: Timestamp,
}

/// How a slice's holds change. Each is absent if it needs no write.
#[derive(Default)]
pub struct Rewrite {
    /// Before the entries are written, so that no pick is ever listed without its hold.
    pub before: Option<Vec<Hold>>,
    /// Once the clusters that leave are out.
    pub after: Option<Vec<Hold>>,
}

impl<'a> Holding<'a> {
    pub fn new(&Scene { account, fleet, now, .. }: &Scene<'a>, new: &'a [Hold]) -> Self {
        let mut written: Vec<_> = account.slices().flat_map(|slice| &slice.holds).collect();
        written.sort_by_key(|hold| hold.until);
        let live = written.into_iter().chain(new).filter(|hold| hold.is_live(now));
        Self { by_cluster: live.map(|hold| (&*hold.cluster, hold)).collect(), fleet, now }
    }

    /// For a Placement whose slices record no hold, and that makes none.
    pub fn none(&Scene { fleet, now, .. }: &Scene<'a>) -> Self {
        Self { by_cluster: BTreeMap::new(), fleet, now }
    }

    /// A hold is in the slice that lists its cluster. Expiry alone causes no write.
    pub fn rewrite(&self, target: &Target) -> Rewrite {
        if self.by_cluster.is_empty() || target.group.is_none() {
            return Rewrite::default();
        }
        let of = |slots: &[&[Slot]]| {
            let names: BTreeSet<&str> = slots.concat().into_iter().map(|slot| &**self.fleet.name(slot)).collect();
            names.into_iter().filter_map(|name| Some((*self.by_cluster.get(name)?).clone())).collect::<Vec<_>>()
        };
        let (listed, written) = target.current.map_or((&[][..], &[][..]), |slice| (&slice.clusters, &slice.holds));
        let written: Vec<_> = written.iter().filter(|hold| hold.is_live(self.now)).cloned().collect();
        let wanted = of(&[&target.clusters]);
        let before = wanted.iter().any(|hold| !written.contains(hold)).then(|| of(&[&target.clusters, listed]));
        Rewrite { after: Some(wanted).filter(|wanted| wanted != before.as_ref().unwrap_or(&written)), before }
    }
}
