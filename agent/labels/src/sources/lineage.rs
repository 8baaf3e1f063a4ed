//! Links each Node to its Machine and that Machine's set, or says why a Node that should have one has none.

use std::collections::HashMap;

use berth_crds::kind::Kind;

use crate::kinds;
use crate::object::ObjectSummary;
use crate::snapshot::Snapshot;
use crate::sources::machines::{Link, Machine, MachineIndex, MachineProvider};
use crate::sources::source::Source;
use crate::sources::{cluster_api, machine_api};

pub static MACHINE_APIS: [&dyn MachineProvider; 3] = [
    &machine_api::MachineApi,
    &cluster_api::ClusterApi(kinds::CLUSTER_API_SETS),
    &cluster_api::ClusterApi(kinds::OLD_CLUSTER_API_SETS),
];

/// The Machine and the MachineSet that a Node came from, as far as they are known.
pub struct Lineage<'a> {
    pub machine: Option<&'a ObjectSummary>,
    pub set: Option<Source<'a>>,
    /// Why the Node's set cannot be found, although it seems to have one.
    pub broken: Option<String>,
}

/// The lineage of each Node, by its name. A Node's annotations never link it to a Machine, since a kubelet can write
/// them.
pub fn lineages(snapshot: &Snapshot) -> HashMap<&str, Lineage<'_>> {
    let mut lineages = HashMap::<&str, Lineage<'_>>::new();
    for api in MACHINE_APIS {
        let machines = MachineIndex::of(snapshot, api.machines());
        // Without a MachineSet nothing is declared for any Node, so no missing link matters.
        let has_sets = snapshot.all(api.sets()).next().is_some();
        for ((_, name), node) in snapshot.all(Kind::NODE) {
            if lineages.get(name.as_str()).is_some_and(|known| known.broken.is_none()) {
                continue;
            }
            let lineage = match api.link(name, node, &machines, snapshot) {
                Link::To(machine) => of_machine(snapshot, api, machine),
                Link::Broken(why) if has_sets => Lineage { machine: None, set: None, broken: Some(why) },
                Link::Broken(_) | Link::None => continue,
            };
            lineages.insert(name, Lineage { broken: lineage.broken.filter(|_| has_sets), ..lineage });
        }
    }
    lineages
}

fn of_machine<'a>(snapshot: &'a Snapshot, api: &dyn MachineProvider, machine: Machine<'a>) -> Lineage<'a> {
    let Machine { object_key: (namespace, _), summary } = machine;
    let owner = summary.owner.strip_prefix("MachineSet/");
    let set = owner.and_then(|name| snapshot.get(api.sets(), namespace, name));
    let missing = owner.filter(|_| set.is_none() && !summary.terminating);
    Lineage {
        machine: Some(summary),
        set: set.map(|set| Source {
            name: summary.owner.clone(),
            labels: &set.labels,
            offered_labels: api.offered_labels(set),
        }),
        broken: missing.map(|name| format!("its {machine} belongs to the MachineSet {name}, which is not found")),
    }
}
