//! The PlacementDecisions that exist, by Placement, whoever wrote them.
//!
//! The ledger also keeps the fleet's count of how often each cluster is used. A pick counts from the moment that it
//! is made, so Placements that are decided together balance as if each had waited for the one before.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use berth_crds::ocm::{ClusterDecision, GROUP_INDEX_LABEL, GROUP_NAME_LABEL, PlacementDecision};

use crate::fleet::{Fleet, Slot, Slots};
use crate::group::GroupId;
use crate::hold::Hold;
use crate::layout::SLICE_CAPACITY;
use crate::{FastMap, Key, listing};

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

/// A slice's name after its length, which puts `decision-2` before `decision-10`.
type Position = (usize, Arc<str>);

fn position(name: &Arc<str>) -> Position {
    (name.len(), name.clone())
}

impl Slice {
    pub fn position(&self) -> Position {
        position(&self.name)
    }

    pub fn scores(&self) -> impl Iterator<Item = (Slot, Option<i64>)> {
        self.clusters.iter().copied().zip(self.scores.iter().copied().chain(std::iter::repeat(None)))
    }
}

/// The decisions of one Placement.
#[derive(Default)]
pub struct Account {
    /// Each with its number, which is its place in `numbered`.
    slices: BTreeMap<Position, (u32, Slice)>,
    numbered: Vec<Option<Position>>,
    with_room: BTreeSet<Position>,
    listed: Slots,
    /// For each listed cluster, the number of the slice that took it last.
    homes: FastMap<Slot, u32>,
    /// For each cluster that is listed more than once, how often beyond the first.
    repeats: FastMap<Slot, u32>,
    /// Picks whose write has not been seen yet.
    promised: Slots,
}

impl Account {
    pub fn slices(&self) -> impl Iterator<Item = &Slice> {
        self.slices.values().map(|(_, slice)| slice)
    }

    /// Those that are not full, in order.
    pub fn slices_with_room(&self) -> impl Iterator<Item = &Slice> {
        self.with_room.iter().map(|position| &self.slices[position].1)
    }

    /// The first slice that lists the cluster.
    pub fn slice_of(&self, slot: Slot) -> Option<&Slice> {
        let number = self.homes.get(&slot).filter(|_| !self.repeats.contains_key(&slot));
        let home = number.and_then(|&number| self.slices.get(self.numbered[number as usize].as_ref()?));
        home.map(|(_, slice)| slice).into_iter().chain(self.slices()).find(|slice| slice.clusters.contains(&slot))
    }

    /// Whether some cluster is listed twice.
    pub fn overlaps(&self) -> bool {
        !self.repeats.is_empty()
    }

    pub fn listed(&self) -> &Slots {
        &self.listed
    }

    /// Each cluster as often as this Placement adds to its count of uses.
    pub fn uses(&self) -> impl Iterator<Item = Slot> {
        self.slices().flat_map(|slice| slice.clusters.iter().copied()).chain(self.promised.iter())
    }

    /// `went` and `came` tell its entries from those of the slice that it replaces, if any.
    fn store(&mut self, slice: Slice, went: &[Slot], came: &[Slot]) {
        let position = slice.position();
        let number = self.slices.get(&position).map(|(number, _)| *number).unwrap_or_else(|| {
            let free = self.numbered.iter().position(Option::is_none).unwrap_or(self.numbered.len());
            self.numbered.resize(self.numbered.len().max(free + 1), None);
            self.numbered[free] = Some(position.clone());
            free as u32
        });
        self.unlist(went);
        for &slot in came {
            self.homes.insert(slot, number);
            if self.listed.set(slot, true) {
                *self.repeats.entry(slot).or_default() += 1;
            }
        }
        if slice.clusters.len() < SLICE_CAPACITY {
            self.with_room.insert(position.clone());
        } else {
            self.with_room.remove(&position);
        }
        self.slices.insert(position, (number, slice));
    }

    fn unlist(&mut self, clusters: &[Slot]) {
        for &slot in clusters {
            match self.repeats.remove(&slot) {
                Some(repeats) => self.repeats.extend((repeats > 1).then_some((slot, repeats - 1))),
                None => {
                    self.listed.set(slot, false);
                    self.homes.remove(&slot);
                }
            }
        }
    }

    fn take(&mut self, name: &Arc<str>) -> Option<Slice> {
        let (number, slice) = self.slices.remove(&position(name))?;
        self.numbered[number as usize] = None;
        self.with_room.remove(&slice.position());
        self.unlist(&slice.clusters);
        Some(slice)
    }
}

#[derive(Default)]
pub struct Ledger {
    accounts: FastMap<Key, Account>,
    /// The Placement of each PlacementDecision. Its name is empty for one that belongs to none.
    owners: FastMap<Key, Key>,
}

impl Ledger {
    pub fn account(&self, placement: &Key) -> &Account {
        static EMPTY: LazyLock<Account> = LazyLock::new(Account::default);
        self.accounts.get(placement).unwrap_or(&EMPTY)
    }

    pub fn slice(&self, decision: &Key) -> Option<&Slice> {
        self.account(self.owners.get(decision)?).slices.get(&position(&decision.name)).map(|(_, slice)| slice)
    }

    pub fn owner(&self, decision: &Key) -> Option<&Key> {
        self.owners.get(decision)
    }

    /// Stores a PlacementDecision, and returns the Placement that it belongs to. If that had it before, it also
    /// returns the clusters that have entered or left it, and perhaps some others.
    pub fn put(&mut self, decision: &PlacementDecision, fleet: &mut Fleet) -> (Key, Option<Vec<Slot>>) {
        let (key, metadata) = (Key::of(&decision.metadata), &decision.metadata);
        let mut controllers = metadata.owner_references.iter().flatten().filter(|owner| owner.controller == Some(true));
        let controller = controllers.find(|owner| owner.kind == "Placement").map(|owner| owner.name.as_str());
        let owner = key.sibling(decision.placement().or(controller).unwrap_or_default());

        let entries = decision.status.as_ref().map_or(&[][..], |status| &status.decisions);
        let old = self.account(&owner).slices.get(&position(&key.name)).map(|(_, slice)| slice);
        let is_known = old.is_some();
        let (clusters, went, came) = compare(old.map_or(&[], |slice| &slice.clusters), entries, fleet);
        came.iter().for_each(|&slot| fleet.add_use(slot));
        went.iter().for_each(|&slot| fleet.drop_use(slot));
        if !is_known {
            self.remove(&key, fleet);
            self.owners.insert(key.clone(), owner.clone());
        }
        let account = self.accounts.entry(owner.clone()).or_default();
        came.iter().filter(|&&slot| account.promised.set(slot, false)).for_each(|&slot| fleet.drop_use(slot));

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
        account.store(slice, &went, &came);
        (owner, is_known.then(|| [went, came].concat()))
    }

    pub fn remove(&mut self, decision: &Key, fleet: &mut Fleet) {
        let Some(owner) = self.owners.remove(decision) else { return };
        let slice = self.accounts.get_mut(&owner).and_then(|account| account.take(&decision.name));
        slice.iter().flat_map(|slice| &slice.clusters).for_each(|&slot| fleet.drop_use(slot));
        self.close_if_empty(&owner);
    }

    /// Counts `picks` as used by `placement` until they are listed, in place of what it promised before.
    pub fn promise(&mut self, placement: &Key, picks: impl Iterator<Item = Slot>, fleet: &mut Fleet) {
        let account = self.accounts.entry(placement.clone()).or_default();
        let former: Vec<_> = account.promised.iter().collect();
        for &slot in &former {
            account.promised.set(slot, false);
        }
        let unlisted = picks.filter(|&slot| !account.listed.contains(slot));
        unlisted.filter(|&slot| !account.promised.set(slot, true)).for_each(|slot| fleet.add_use(slot));
        former.into_iter().for_each(|slot| fleet.drop_use(slot));
        self.close_if_empty(placement);
    }

    fn close_if_empty(&mut self, placement: &Key) {
        let account = self.account(placement);
        if account.slices.is_empty() && account.promised.count() == 0 {
            self.accounts.remove(placement);
        }
    }
}

/// The slots of `entries`. Then, between the beginning and the end that they share with `old`: its part and theirs.
fn compare(old: &[Slot], entries: &[ClusterDecision], fleet: &mut Fleet) -> (Vec<Slot>, Vec<Slot>, Vec<Slot>) {
    let is_same = |&(&slot, entry): &(&Slot, &ClusterDecision)| **fleet.name(slot) == *entry.cluster_name;
    let head = old.iter().zip(entries).take_while(is_same).count();
    let tail = old[head..].iter().rev().zip(entries[head..].iter().rev()).take_while(is_same).count();
    let came: Vec<_> = entries[head..entries.len() - tail].iter().map(|it| fleet.slot(&it.cluster_name)).collect();
    let end = old.len() - tail;
    ([&old[..head], &came, &old[end..]].concat(), old[head..end].to_vec(), came)
}

fn group_of(decision: &PlacementDecision) -> Option<GroupId> {
    let labels = decision.placement().and(decision.metadata.labels.as_ref())?;
    let index = labels.get(GROUP_INDEX_LABEL)?.parse().ok()?;
    Some(GroupId { index, name: labels.get(GROUP_NAME_LABEL)?.as_str().into() })
}
