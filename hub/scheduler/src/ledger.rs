//! The PlacementDecisions that exist, by Placement, whoever wrote them.
//!
//! The ledger also keeps the fleet's count of how often each cluster is used. A pick counts from the moment that it
//! is made, so Placements that are decided together balance as if each had waited for the one before.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use berth_crds::ocm::{GROUP_INDEX_LABEL, GROUP_NAME_LABEL, PlacementDecision};

use crate::fleet::{Fleet, Slot, Slots};
use crate::group::GroupId;
use crate::hold::Hold;
use crate::{Key, listing};

/// One PlacementDecision.
pub struct Slice {
    pub name: Arc<str>,
    pub version: Arc<str>,
    /// Absent if a label is missing or malformed.
    pub group: Option<GroupId>,
    pub clusters: Vec<Slot>,
    /// In the order of `clusters`, or empty if no entry has one.
    scores: Box<[Option<i64>]>,
    /// Whether the entries are in order and give no reason.
    pub is_tidy: bool,
    pub is_terminating: bool,
    /// Whether it is called `<placement>-decision-<number>`.
    pub is_well_named: bool,
    pub holds: Vec<Hold>,
}

impl Slice {
    pub fn scores(&self) -> impl Iterator<Item = (Slot, Option<i64>)> {
        self.clusters.iter().copied().zip(self.scores.iter().copied().chain(std::iter::repeat(None)))
    }
}

/// The decisions of one Placement.
#[derive(Default)]
pub struct Account {
    /// Keyed by length first, which puts `decision-2` before `decision-10`.
    slices: BTreeMap<(usize, Arc<str>), Slice>,
    listed: Slots,
    /// Whether some cluster may be listed twice.
    overlaps: bool,
    /// Picks whose write has not been seen yet.
    promised: Slots,
}

impl Account {
    pub fn slices(&self) -> impl Iterator<Item = &Slice> {
        self.slices.values()
    }

    pub fn listed(&self) -> &Slots {
        &self.listed
    }

    /// Each cluster as often as this Placement adds to its count of uses.
    pub fn uses(&self) -> impl Iterator<Item = Slot> {
        self.slices().flat_map(|slice| slice.clusters.iter().copied()).chain(self.promised.iter())
    }

    fn list(&mut self, clusters: &[Slot]) {
        for &slot in clusters {
            self.overlaps |= self.listed.set(slot, true);
        }
    }

    fn take(&mut self, name: &Arc<str>) -> Option<Slice> {
        let slice = self.slices.remove(&(name.len(), name.clone()))?;
        for &slot in &slice.clusters {
            self.listed.set(slot, false);
        }
        if std::mem::take(&mut self.overlaps) {
            self.listed = Slots::default();
            self.list(&self.slices().flat_map(|slice| slice.clusters.iter().copied()).collect::<Vec<_>>());
        }
        Some(slice)
    }
}

#[derive(Default)]
pub struct Ledger {
    accounts: HashMap<Key, Account>,
    /// The Placement of each PlacementDecision. Its name is empty for one that belongs to none.
    owners: HashMap<Key, Key>,
}

impl Ledger {
    pub fn account(&self, placement: &Key) -> &Account {
        static EMPTY: LazyLock<Account> = LazyLock::new(Account::default);
        self.accounts.get(placement).unwrap_or(&EMPTY)
    }

    pub fn slice(&self, decision: &Key) -> Option<&Slice> {
        self.account(self.owners.get(decision)?).slices.get(&(decision.name.len(), decision.name.clone()))
    }

    pub fn owner(&self, decision: &Key) -> Option<&Key> {
        self.owners.get(decision)
    }

    /// Stores a PlacementDecision, and returns the Placement that it belongs to.
    pub fn put(&mut self, decision: &PlacementDecision, fleet: &mut Fleet) -> Key {
        let (key, metadata) = (Key::of(&decision.metadata), &decision.metadata);
        let mut controllers = metadata.owner_references.iter().flatten().filter(|owner| owner.controller == Some(true));
        let controller = controllers.find(|owner| owner.kind == "Placement").map(|owner| owner.name.as_str());
        let owner = key.sibling(decision.placement().or(controller).unwrap_or_default());

        let clusters: Vec<_> = decision.clusters().map(|name| fleet.slot(name)).collect();
        clusters.iter().for_each(|&slot| fleet.add_use(slot));
        self.remove(&key, fleet);
        let account = self.accounts.entry(owner.clone()).or_default();
        account.list(&clusters);
        clusters.iter().filter(|&&slot| account.promised.set(slot, false)).for_each(|&slot| fleet.drop_use(slot));

        let entries = decision.status.as_ref().map_or(&[][..], |status| &status.decisions);
        let has_scores = entries.iter().any(|entry| entry.score.is_some());
        let number = key.name.strip_prefix(&*owner.name).and_then(|rest| rest.strip_prefix("-decision-"));
        let slice = Slice {
            name: key.name.clone(),
            version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            group: group_of(decision),
            clusters,
            scores: entries.iter().filter(|_| has_scores).map(|entry| entry.score).collect(),
            is_tidy: entries.iter().map(listing::order).is_sorted() && entries.iter().all(|it| it.reason.is_empty()),
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_well_named: number.is_some_and(|number| number.parse::<u32>().is_ok()),
            holds: Hold::read(decision),
        };
        account.slices.insert((key.name.len(), key.name.clone()), slice);
        self.owners.insert(key, owner.clone());
        owner
    }

    pub fn remove(&mut self, decision: &Key, fleet: &mut Fleet) {
        let Some(owner) = self.owners.remove(decision) else { return };
        let slice = self.accounts.get_mut(&owner).and_then(|account| account.take(&decision.name));
        slice.iter().flat_map(|slice| &slice.clusters).for_each(|&slot| fleet.drop_use(slot));
        self.close_if_empty(&owner);
    }

    /// Counts `picks` as used by `placement` until they are listed, in place of what it promised before.
    pub fn promise(&mut self, placement: &Key, picks: &Slots, fleet: &mut Fleet) {
        let account = self.accounts.entry(placement.clone()).or_default();
        let promised: Slots = picks.not_in(&account.listed).collect();
        promised.iter().for_each(|slot| fleet.add_use(slot));
        std::mem::replace(&mut account.promised, promised).iter().for_each(|slot| fleet.drop_use(slot));
        self.close_if_empty(placement);
    }

    fn close_if_empty(&mut self, placement: &Key) {
        let account = self.account(placement);
        if account.slices.is_empty() && account.promised.count() == 0 {
            self.accounts.remove(placement);
        }
    }
}

fn group_of(decision: &PlacementDecision) -> Option<GroupId> {
    let labels = decision.placement().and(decision.metadata.labels.as_ref())?;
    let index = labels.get(GROUP_INDEX_LABEL)?.parse().ok()?;
    Some(GroupId { index, name: labels.get(GROUP_NAME_LABEL)?.as_str().into() })
}
