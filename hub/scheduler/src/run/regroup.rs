//! Finds the decision group of each dirty cluster, and the other clusters that this pushes into a neighbouring group.
//!
//! The clusters under one group name are cut into groups of `clustersPerDecisionGroup`, in name order. So one more
//! cluster moves every later cut, and only the clusters next to a cut have to be read.

use std::collections::BTreeMap;

use crate::cycle_state::CycleState;
use crate::decisions::group::max_size;
use crate::index::{ClusterId, GroupId, GroupSlices};
use crate::score::Selection;
use crate::spec::Rules;

/// The group that a cluster is to be listed in, if any.
pub type Destination<'a> = (ClusterId, Option<&'a GroupId>);

/// An existing group.
struct Chunk<'a> {
    id: &'a GroupId,
    slices: &'a GroupSlices,
    /// How many of its clusters are not dirty.
    settled: usize,
}

struct Regrouping<'s, 'a> {
    state: &'s CycleState<'a>,
    /// Sorted by id.
    dirty: &'s [ClusterId],
}

/// The destination of each `dirty` cluster, which are sorted by id, and of each other one that must move. Returns `None`
/// if a group would appear or vanish, or if too many move.
pub fn destinations<'a>(
    state: &CycleState<'a>,
    rules: &'a Rules,
    selection: &Selection,
    dirty: &[ClusterId],
) -> Option<Vec<Destination<'a>>> {
    let mut chunks =
        Vec::from_iter(state.slices.groups().iter().map(|(id, slices)| Chunk { id, slices, settled: slices.clusters }));
    let mut destinations = Vec::new();
    let mut by_name = BTreeMap::<&str, Vec<ClusterId>>::new();
    for &id in dirty {
        let current = state.slices.group_of(id);
        if let Some(current) = current {
            chunks.get_mut(current.index as usize)?.settled -= 1;
        }
        if selection.kept.contains(id) {
            by_name.entry(&current?.name).or_default().push(id);
        } else if selection.selected.contains(id) {
            let cluster = state.fleet.cluster(id)?;
            let named = rules.named_groups.iter().find(|(_, matcher)| matcher.matches(cluster));
            by_name.entry(named.map_or("", |(name, _)| name)).or_default().push(id);
        } else {
            destinations.push((id, None));
        }
    }
    let size = max_size(rules.group_size, selection.selected.count() + selection.kept.count());
    for chunks in chunks.chunk_by(|left, right| left.id.name == right.id.name) {
        let loose = by_name.remove(&*chunks[0].id.name).unwrap_or_default();
        destinations.extend(Regrouping { state, dirty }.cut(chunks, loose, size)?);
    }
    by_name.is_empty().then_some(destinations)
}

impl<'a> Regrouping<'_, 'a> {
    fn name(&self, id: ClusterId) -> &'a str {
        self.state.fleet.name(id)
    }

    /// Divides the settled clusters of `chunks` and the `loose` ones among those groups.
    fn cut(&self, chunks: &[Chunk<'a>], mut loose: Vec<ClusterId>, size: usize) -> Option<Vec<Destination<'a>>> {
        let settled: usize = chunks.iter().map(|chunk| chunk.settled).sum();
        if (settled + loose.len()).div_ceil(size) != chunks.len() {
            return None;
        }
        self.state.fleet.sort_by_name(&mut loose);
        // The first name of each group but the first.
        let mut cuts = Vec::new();
        let mut pushed = Vec::new();
        let mut settled_before = 0;
        for (position, pair) in chunks.windows(2).enumerate() {
            settled_before += pair[0].settled;
            let wanted_before = (position + 1) * size;
            let width = settled_before.abs_diff(wanted_before) + loose.len() + 1;
            let (tail, head) = (self.edge(&pair[0], width, true), self.edge(&pair[1], width, false));
            let (unread_before, unread_after) = (settled_before - tail.len(), settled - settled_before - head.len());
            let mut window = Vec::from_iter(tail.iter().rev().chain(&head).chain(&loose).map(|&id| self.name(id)));
            window.sort();
            let cut = *window.get(wanted_before.checked_sub(unread_before)?)?;
            // Otherwise a cluster that was not read may lie on either side of the cut.
            let is_certain = (unread_before == 0 || tail.last().is_some_and(|&id| self.name(id) <= cut))
                && (unread_after == 0 || head.last().is_some_and(|&id| cut <= self.name(id)));
            if !is_certain {
                return None;
            }
            pushed.extend(tail.into_iter().filter(|&id| self.name(id) >= cut));
            pushed.extend(head.into_iter().filter(|&id| self.name(id) < cut));
            cuts.push(cut);
        }
        let destination = |id| (id, Some(chunks[cuts.partition_point(|cut| *cut <= self.name(id))].id));
        Some(loose.into_iter().chain(pushed).map(destination).collect())
    }

    /// The group's first `count` settled clusters by name, or its last. The outermost comes first.
    fn edge(&self, chunk: &Chunk, count: usize, is_end: bool) -> Vec<ClusterId> {
        let order = |left: &str, right: &str| if is_end { right.cmp(left) } else { left.cmp(right) };
        let (mut forwards, mut backwards) = (chunk.slices.by_first.iter(), chunk.slices.by_last.iter().rev());
        let mut found = Vec::new();
        while let Some((outermost, position)) = if is_end { backwards.next() } else { forwards.next() } {
            if found.len() == count && order(self.name(found[count - 1]), outermost).is_lt() {
                break;
            }
            let Some(slice) = self.state.slices.get(position) else { continue };
            let settled = slice.clusters.iter().copied().filter(|id| self.dirty.binary_search(id).is_err());
            if is_end {
                found.extend(settled.rev().take(count))
            } else {
                found.extend(settled.take(count))
            }
            found.sort_by(|&left, &right| order(self.name(left), self.name(right)));
            found.truncate(count);
        }
        found
    }
}
