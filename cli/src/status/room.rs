//! Each Footprint's slots and holds. The hub's scheduler counts them, for a Placement that only names the Footprint.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_crds::{berth::FOOTPRINT_ANNOTATION, ocm};
use berth_scheduler::{Key, RoomExplanation};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Shows,
    rows::Health,
    text::{Limit, Section, bad_if, headline, or_dash, path},
    world::World,
};
use crate::{
    input::{Document, Origin},
    preview::{Preview, fresh_answers},
};

#[derive(Serialize)]
pub struct Footprint {
    namespace: String,
    name: String,
    /// Why it is not counted, if so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The Placements that wait for it.
    waiting: Vec<String>,
    /// The clusters that its namespace is bound to, the one with the most free slots first.
    clusters: Vec<Room>,
}

#[derive(Serialize)]
struct Room {
    name: String,
    #[serde(flatten)]
    room: RoomExplanation,
    /// Why it has no free slot, if so.
    reason: String,
}

/// Those with a fault first, then those that the most Placements wait for, then the fullest.
pub fn footprints(world: &World, shows: Shows, now: Timestamp) -> Vec<Footprint> {
    let shown = world
        .objects
        .iter()
        .filter(|((group, kind, key), _)| group == "berth.dev" && kind == "Footprint" && shows(&key.namespace));
    let mut preview = None;
    let mut footprints = Vec::from_iter(shown.map(|((_, _, key), object)| {
        let (namespace, name) = (key.namespace.clone(), key.name.clone());
        let problem = berth_crds::berth::FootprintSpec::parse(&object["spec"]).err().map(|it| it.to_string());
        let waiting = world.placements.values().filter(|it| it.namespace == namespace && it.waits_for(&name));
        let waiting = waiting.map(|it| it.name.clone()).collect();
        let clusters = count(preview.get_or_insert_with(|| scheduler(world)), world, &namespace, &name, now);
        Footprint { namespace, name, problem, waiting, clusters }
    }));
    footprints.sort_by_cached_key(|it| (it.problem.is_none(), Reverse(it.waiting.len()), it.sum(|room| room.free)));
    footprints
}

fn scheduler(world: &World) -> Preview {
    let document = |object: Value| Document { object, origin: Origin::named("the hub") };
    let clusters = world.clusters.values().map(|it| {
        let metadata = json!({"name": it.name, "labels": it.labels});
        json!({"apiVersion": format!("{}/v1", ocm::GROUP), "kind": "ManagedCluster", "metadata": metadata})
    });
    let objects = world.objects.values().cloned().chain(clusters).chain(world.decisions.values().map(|it| json!(it)));
    let mut preview = Preview::of_hub(&Vec::from_iter(objects.map(document)), false);
    for (name, report) in &world.reports {
        let is_lost = world.clusters.get(name).is_none_or(|it| it.state != Health::Available);
        preview.scheduler.put_room(name, fresh_answers(report, is_lost));
    }
    preview
}

fn count(preview: &mut Preview, world: &World, namespace: &str, footprint: &str, now: Timestamp) -> Vec<Room> {
    let (key, mut probe) = (Key::new(namespace, "probe"), ocm::Placement::new("probe", Default::default()));
    probe.metadata.namespace = Some(namespace.into());
    probe.metadata.annotations = Some(BTreeMap::from([(FOOTPRINT_ANNOTATION.into(), footprint.into())]));
    preview.scheduler.put_placement(&probe);
    let clusters = preview.scheduler.explain(&key, now).into_iter().flat_map(|it| it.clusters);
    let mut rooms = Vec::from_iter(clusters.filter_map(|cluster| {
        let (room, answers) = (cluster.room?, world.reports.get(&cluster.name).map_or(&[][..], |it| &it.footprints));
        let answer = answers.iter().find(|it| it.namespace == namespace && it.name == footprint);
        let reason = match (room.slots, room.free) {
            (None, _) => "no fresh answer from its agent",
            (Some(0), _) => answer.map_or("", |it| &it.reason),
            (_, 0) => "its slots are held",
            _ => "",
        };
        Some(Room { name: cluster.name, room, reason: reason.into() })
    }));
    preview.scheduler.remove_placement(&key);
    rooms.sort_by(|a, b| (b.room.free, b.room.slots, &a.name).cmp(&(a.room.free, a.room.slots, &b.name)));
    rooms
}

impl Footprint {
    fn sum(&self, part: fn(&RoomExplanation) -> u32) -> u64 {
        self.clusters.iter().map(|it| u64::from(part(&it.room))).sum()
    }

    /// The same for one cluster, if it is asked about this Footprint.
    pub fn only(mut self, cluster: &str) -> Option<Self> {
        self.clusters.retain(|it| it.name == cluster);
        (!self.clusters.is_empty()).then_some(self)
    }
}

/// The sums of each Footprint.
pub fn totals(footprints: &[Footprint], limit: Limit) -> Section {
    let table = limit.table(["FOOTPRINT", "SLOTS", "HELD", "FREE", "WAITING"], footprints, |it| {
        let parts: [fn(&RoomExplanation) -> u32; 3] = [|it| it.slots.unwrap_or(0), |it| it.held, |it| it.free];
        let [slots, held, free] = parts.map(|part| it.sum(part).to_string());
        let last = it.problem.as_ref().map_or_else(|| limit.names(&it.waiting), |fault| format!("Invalid: {fault}"));
        (
            bad_if(it.problem.is_some() || !it.waiting.is_empty()),
            [path(&it.namespace, &it.name), slots, held, free, last],
        )
    });
    if table.is_empty() { table } else { [vec![headline("Footprints", footprints.len(), [])], table].concat() }
}

/// A row for each Footprint and cluster.
pub fn rooms(footprints: &[Footprint], limit: Limit) -> Section {
    let rooms = footprints.iter().flat_map(|footprint| footprint.clusters.iter().map(move |it| (footprint, it)));
    limit.table(["FOOTPRINT", "CLUSTER", "SLOTS", "HELD", "FREE", "WHY"], rooms, |(footprint, it)| {
        let [slots, held, free] = crate::preview::room_cells(Some(&it.room));
        let cells =
            [path(&footprint.namespace, &footprint.name), it.name.clone(), slots, held, free, or_dash(&it.reason)];
        (bad_if(it.room.free == 0 && !footprint.waiting.is_empty()), cells)
    })
}
