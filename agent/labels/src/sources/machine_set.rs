//! The MachineSets of Machine API and Cluster API.
//!
//! It links each Node to its Machine and that Machine's set, or says why a Node that should have one has none.

use std::borrow::Cow;
use std::collections::HashMap;

use berth_crds::berth::{LabelSource, LabelTarget};
use berth_crds::kind::Kind;

use crate::field::Field;
use crate::kinds::{CLUSTER_API_SETS, MACHINE_API_SETS, OLD_CLUSTER_API_SETS, machines};
use crate::object::ObjectSummary;
use crate::snapshot::Snapshot;
use crate::sources::machines::{Link, Machine, MachineIndex, MachineProvider};
use crate::sources::source::{CompetingWriter, Find, MissingSource, Source, SourceKind, Sources, Subject};
use crate::sources::{cluster_api, machine_api};

pub static SOURCE: SourceKind = SourceKind {
    from: LabelSource::MachineSet,
    kinds: &[
        MACHINE_API_SETS,
        machines(MACHINE_API_SETS),
        CLUSTER_API_SETS,
        machines(CLUSTER_API_SETS),
        OLD_CLUSTER_API_SETS,
        machines(OLD_CLUSTER_API_SETS),
    ],
    find: Find::InCluster(|snapshot| Box::new(lineages(snapshot))),
};

static MACHINE_APIS: [&dyn MachineProvider; 3] = [
    &machine_api::MachineApi,
    &cluster_api::ClusterApi(CLUSTER_API_SETS),
    &cluster_api::ClusterApi(OLD_CLUSTER_API_SETS),
];

impl Sources for HashMap<&str, Lineage<'_>> {
    fn of<'s>(&'s self, node: &Subject<'s>) -> Result<Option<&'s Source<'s>>, MissingSource<'s>> {
        let Some(Lineage { set, broken, .. }) = self.get(node.name) else { return Ok(None) };
        broken.as_deref().map_or(Ok(set.as_ref()), |why| Err(MissingSource::Unlinked(why)))
    }

    fn competing_writer<'s>(&'s self, node: &Subject<'s>, field: Field, key: &str) -> Option<CompetingWriter<'s>> {
        if node.kind != LabelTarget::Node {
            return None;
        }
        let machine = self.get(node.name).and_then(|lineage| lineage.machine);
        MACHINE_APIS.iter().find_map(|api| api.competing_writer(field, key, node.summary, machine))
    }
}

/// The Machine and the MachineSet that a Node came from, as far as they are known.
struct Lineage<'a> {
    machine: Option<&'a ObjectSummary>,
    set: Option<Source<'a>>,
    /// Why the Node's set cannot be found, although it seems to have one.
    broken: Option<String>,
}

/// The lineage of each Node, by its name. A Node's annotations never link it to a Machine, since a kubelet can write
/// them.
fn lineages(snapshot: &Snapshot) -> HashMap<&str, Lineage<'_>> {
    let mut lineages = HashMap::<&str, Lineage<'_>>::new();
    for api in MACHINE_APIS {
        let machines = MachineIndex::of(snapshot, api.machines());
        // Without a MachineSet nothing is declared for any Node, so no missing link matters.
        let has_sets = snapshot.all(api.sets()).next().is_some();
        for ((_, name), node) in snapshot.all(Kind::NODE) {
            if lineages.get(name).is_some_and(|known| known.broken.is_none()) {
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
        set: set.map(|set| {
            let mut source = Source {
                name: summary.owner.clone(),
                labels: Cow::Borrowed(&set.labels),
                offered_labels: api.offered_labels(set),
                offered_taints: api.offered_taints(set),
                stale: Vec::new(),
                is_adopted_from: false,
            };
            let mut stale = api.kept_by(summary);
            stale.retain(|(field, key, _)| !source.offers(*field).contains_key(*key));
            source.stale = stale;
            source
        }),
        broken: missing.map(|name| format!("its {machine} belongs to the MachineSet {name}, which is not found")),
    }
}
