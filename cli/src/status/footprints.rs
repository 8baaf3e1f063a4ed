//! The tables of Footprints and their slots.

use berth_views::{footprint::FootprintRow, qualified_name};

use super::text::{Limit, Section, bad_if, headline, or_dash, titled};
use crate::simulation::slot_cells;

/// A row for each Footprint, with its sums over all clusters.
pub fn totals(footprints: &[FootprintRow], limit: Limit) -> Section {
    let table = limit.table(["FOOTPRINT", "SLOTS", "HELD", "FREE", "WAITING"], footprints, |footprint| {
        let waiting = match &footprint.problem {
            Some(problem) => format!("Invalid: {problem}"),
            None => limit.names(&footprint.waiting),
        };
        let cells = [
            qualified_name(&footprint.namespace, &footprint.name),
            footprint.total(|counts| counts.slots.unwrap_or(0)).to_string(),
            footprint.total(|counts| counts.held).to_string(),
            footprint.total(|counts| counts.free).to_string(),
            waiting,
        ];
        (bad_if(footprint.problem.is_some() || !footprint.waiting.is_empty()), cells)
    });
    titled(headline("Footprints", footprints.len(), []), table)
}

/// A row for each Footprint and cluster.
pub fn by_cluster(footprints: &[FootprintRow], limit: Limit) -> Section {
    let rows = footprints.iter().flat_map(|footprint| footprint.clusters.iter().map(move |slots| (footprint, slots)));
    limit.table(["FOOTPRINT", "CLUSTER", "SLOTS", "HELD", "FREE", "WHY"], rows, |(footprint, cluster)| {
        let name = qualified_name(&footprint.namespace, &footprint.name);
        let [slots, held, free] = slot_cells(Some(&cluster.counts));
        let cells = [name, cluster.name.clone(), slots, held, free, or_dash(&cluster.reason)];
        (bad_if(cluster.counts.free == 0 && !footprint.waiting.is_empty()), cells)
    })
}
