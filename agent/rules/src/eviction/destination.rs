//! Finds a node for a replacement, allowing for the moves that are in progress.

use berth_crds::berth::{Move, MovePhase};

use crate::findings::cause::{Cause, NoFitContext};
use crate::fit::occupancy::Occupancy;
use crate::fit::platform;
use crate::model::cluster::Cluster;
use crate::model::constraints::Constraints;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::policy::intent::Intent;

/// What the cluster's pods use on each node, including the replacements of the moves in progress.
pub(crate) fn occupancy<'a>(cluster: &'a Cluster, moves: &'a [Move]) -> Occupancy<'a> {
    let mut occupancy = Occupancy::of(cluster);
    for record in moves.iter().filter(|record| record.phase == MovePhase::Moving) {
        occupancy.reserve_for_move(record);
    }
    occupancy
}

/// A node on which the replacement would be scheduled and could start.
///
/// `replacement.node` is the node of the pod that it replaces.
pub(crate) fn find_destination<'a>(
    cluster: &'a Cluster,
    occupancy: &Occupancy<'a>,
    intent: &'a Intent,
    replacement: &'a Pod,
    constraints: &Constraints,
) -> Result<&'a Node, Cause<'a>> {
    if let Some(scheduler) = &replacement.scheduler {
        return Err(Cause::OtherScheduler(scheduler));
    }
    if replacement.gated {
        return Err(Cause::Gated);
    }
    if occupancy.has_several_platforms()
        && let Some(change) = platform::change(cluster, replacement, constraints)
    {
        return Err(Cause::OtherPlatform(change));
    }
    occupancy
        .fit(replacement, constraints)
        .map_err(|no_fit| Cause::NoNodeFits(NoFitContext { no_fit, cluster, pod: replacement, intent }))
}
