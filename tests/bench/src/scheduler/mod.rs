//! The scheduler alone, at two sizes of fleet.
//!
//! A change is timed from the cluster going in until nothing is due: every run that it causes, each edit and status
//! applied and fed back, and the runs that those cause. Only JSON and the network are left out.

pub mod fleet;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_crds::{
    berth::FootprintSpec,
    key::ObjectKey,
    ocm::{ClusterDecision, Placement, PlacementDecision, PlacementDecisionStatus},
};
use berth_scheduler::{Action, Scheduler};
use jiff::Timestamp;
use serde_json::{from_value, json};

use self::fleet::{BEST, Cluster, Desired, FOOTPRINT, Feature, NAMESPACES, REGIONS, draw};
use crate::measure::{Figures, memory, percentile};

const KINDS: [&str; 3] = ["a taint put on or taken off", "a move to another region", "an allocatable update"];

#[derive(clap::Args)]
pub struct Options {
    /// The larger fleet. The smaller has a tenth of it
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1000..))]
    clusters: u32,
    /// How many Placements there are at both sizes. The runs with groups, a brake and a Footprint have a tenth
    #[arg(long, default_value_t = 1000)]
    placements: usize,
    /// How many clusters each kind of change is made to, and then undone
    #[arg(long, default_value_t = 250, value_parser = clap::value_parser!(u32).range(1..))]
    changes: u32,
}

pub fn run(options: &Options, figures: &mut Figures) -> Result<()> {
    let baseline = memory(std::process::id(), "VmRSS")?;
    for feature in [Feature::Nothing, Feature::Groups, Feature::Brake, Feature::Footprint] {
        let small = measure(options.clusters as usize / 10, feature, options, baseline, figures)?;
        let large = measure(options.clusters as usize, feature, options, baseline, figures)?;
        println!("One cluster's change in the larger fleet");
        for (kind, (small, large)) in KINDS.iter().zip(small.into_iter().zip(large)) {
            figures.at_most(&format!("{kind}, mean"), large, 3.0, "ms");
            figures.at_most(&format!("{kind}, against the smaller fleet"), large / small, 3.0, "times");
        }
    }
    Ok(())
}

/// Returns the mean cost of each kind of change, in milliseconds.
fn measure(size: usize, feature: Feature, options: &Options, baseline: f64, figures: &mut Figures) -> Result<Vec<f64>> {
    let placements = if feature == Feature::Nothing { options.placements } else { options.placements / 10 };
    println!("\n{size} clusters, {placements} Placements with the feature: {feature:?}");
    let mut clusters: Vec<_> = (0..size).map(Cluster::new).collect();
    let (scheduler, now) = (Scheduler::new(false).with_status_counts(), Timestamp::from_second(1_900_000_000)?);
    let removal_delay = Duration::from_secs(if feature == Feature::Brake { 3 } else { 0 });
    let mut hub = Hub { scheduler, now, removal_delay, ..Default::default() };
    hub.start(&clusters, placements, feature)?;
    hub.check(&clusters)?;
    figures.at_most("cold start", hub.spent.as_secs_f64(), 8.0, "s");
    if feature == Feature::Nothing {
        figures.note("resident memory", memory(std::process::id(), "VmRSS")? - baseline, "MiB");
    }
    figures.note("cold start, edits", hub.edits as f64, "");
    // The slots that the first decisions hold are given back. Clearing them away belongs to no later change.
    hub.now += Duration::from_hours(1);
    hub.stored.keys().for_each(|key| hub.scheduler.retry(key));
    hub.settle()?;

    let mut means = Vec::new();
    for (index, kind) in KINDS.into_iter().enumerate() {
        let (mut samples, runs, edits) = (Vec::new(), hub.runs, hub.edits);
        for round in 0..options.changes as usize {
            let old = clusters[draw(round, kind, size)];
            let mut new = old;
            match index {
                0 => new.is_tainted = true,
                1 => new.region = (old.region + 1 + draw(round, "move", REGIONS - 1)) % REGIONS,
                _ => new.memory = Cluster::any_memory(size + round),
            }
            for cluster in [new, old] {
                let before = std::mem::replace(&mut clusters[cluster.number], cluster);
                samples.push(hub.change(before, cluster)?);
            }
        }
        hub.check(&clusters)?;
        let count = samples.len() as f64;
        let mean = samples.iter().sum::<Duration>().as_secs_f64() * 1000.0 / count;
        figures.note(&format!("{kind}, mean"), mean, "ms");
        for (name, percent) in [("median", 50), ("99th percentile", 99), ("worst", 100)] {
            figures.note(&format!("  {name}"), percentile(&mut samples, percent), "ms");
        }
        figures.note("  runs", (hub.runs - runs) as f64 / count, "");
        figures.note("  edits", (hub.edits - edits) as f64 / count, "");
        means.push(mean);
    }
    if feature == Feature::Nothing {
        figures.note("a taint on a ranked Placement's pick, mean", hub.taint_picks(&clusters)?, "ms");
    }
    Ok(means)
}

/// Stands for a set of clusters: how many they are, and the sum of their numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Digest(isize, isize);

impl Digest {
    fn of(numbers: impl Iterator<Item = usize>) -> Self {
        numbers.fold(Self::default(), |sum, number| Self(sum.0 + 1, sum.1 + number as isize))
    }

    fn exchange(&mut self, old: Self, new: Self) {
        *self = Self(self.0 - old.0 + new.0, self.1 - old.1 + new.1);
    }
}

struct Stored {
    placement: Placement,
    desired: Desired,
    /// Their entries are kept as numbers, or they would outweigh the scheduler's own memory.
    decisions: HashMap<Arc<str>, (PlacementDecision, Vec<u32>)>,
    listed: Digest,
    expected: Digest,
    /// The clusters of the slice that was written last. For `Desired::Best` there is no other.
    last: Vec<usize>,
}

/// A scheduler, and the objects that an API server would keep for it.
#[derive(Default)]
struct Hub {
    scheduler: Scheduler,
    stored: HashMap<ObjectKey, Stored>,
    now: Timestamp,
    /// How long the brake waits for further removals. That much time passes after a change that can cause one.
    removal_delay: Duration,
    spent: Duration,
    runs: usize,
    edits: usize,
}

/// Adds the time that `work` takes to `spent`.
fn timed<T>(spent: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *spent += start.elapsed();
    result
}

impl Hub {
    fn start(&mut self, clusters: &[Cluster], placements: usize, feature: Feature) -> Result<()> {
        self.scheduler.put_set(&from_value(json!({"metadata": {"name": "fleet"}, "spec": {}}))?);
        (0..NAMESPACES).for_each(|team| self.scheduler.put_binding(&ObjectKey::new(&format!("team-{team}"), "fleet")));
        for cluster in clusters {
            let object = cluster.object()?;
            timed(&mut self.spent, || self.scheduler.put_cluster(&object));
        }
        if feature == Feature::Footprint {
            self.count_slots(clusters)?;
        }
        for number in 0..placements {
            let (mut placement, desired) = (fleet::placement(number)?, Desired::of(number));
            if !matches!(desired, Desired::Best) {
                feature.add_to(&mut placement)?;
            }
            timed(&mut self.spent, || self.scheduler.put_placement(&placement));
            let expected =
                Digest::of(clusters.iter().filter(|&&cluster| desired.takes(cluster)).map(|cluster| cluster.number));
            let (decisions, listed, last) = Default::default();
            let key = ObjectKey::of(&placement.metadata);
            self.stored.insert(key, Stored { placement, desired, decisions, listed, expected, last });
        }
        self.settle()
    }

    /// Each namespace gets a Footprint, for which every cluster has more slots than there are Placements.
    fn count_slots(&mut self, clusters: &[Cluster]) -> Result<()> {
        let (spec, mut reports) =
            (FootprintSpec::parse(&json!({"replicas": 3, "requests": {"cpu": "1"}}))?, Vec::new());
        for namespace in (0..NAMESPACES).map(|team| format!("team-{team}")) {
            self.scheduler.put_footprint(&ObjectKey::new(&namespace, FOOTPRINT), "", 1, Ok(spec.clone()));
            reports
                .push(from_value(json!({"namespace": namespace, "name": FOOTPRINT, "generation": 1, "slots": 1000}))?);
        }
        for name in clusters.iter().map(|cluster| Cluster::name(cluster.number)) {
            timed(&mut self.spent, || self.scheduler.put_capacity(&name, &reports));
        }
        Ok(())
    }

    fn change(&mut self, old: Cluster, new: Cluster) -> Result<Duration> {
        let object = new.object()?;
        self.spent = Duration::ZERO;
        timed(&mut self.spent, || self.scheduler.put_cluster(&object));
        self.settle()?;
        // Other time would bring on the ranked Placements' periodic runs, which no change causes.
        if (old.is_tainted, old.region) != (new.is_tainted, new.region) {
            self.now += self.removal_delay;
            self.settle()?;
        }
        for (key, Stored { desired, listed, expected, last, .. }) in &mut self.stored {
            let share = |cluster: Cluster| Digest::of(desired.takes(cluster).then_some(cluster.number).into_iter());
            let is_right = match desired {
                Desired::Best => listed.0 == BEST as isize && (!last.contains(&new.number) || Desired::Best.takes(new)),
                _ => {
                    expected.exchange(share(old), share(new));
                    listed == expected
                }
            };
            ensure!(is_right, "{key} lists the wrong clusters after a change to cluster {}", new.number);
        }
        Ok(self.spent)
    }

    /// Few random changes meet a pick, so those are also timed by themselves. Returns their mean in milliseconds.
    fn taint_picks(&mut self, clusters: &[Cluster]) -> Result<f64> {
        let ranked = self.stored.values().filter(|stored| matches!(stored.desired, Desired::Best));
        let picks = BTreeSet::from_iter(ranked.flat_map(|stored| stored.last.clone()));
        let mut samples = Vec::new();
        for old in picks.into_iter().take(20).map(|number| clusters[number]) {
            let mut new = old;
            new.is_tainted = true;
            samples.push(self.change(old, new)?);
            self.change(new, old)?;
        }
        Ok(samples.iter().sum::<Duration>().as_secs_f64() * 1000.0 / samples.len() as f64)
    }

    fn settle(&mut self) -> Result<()> {
        let (scheduler, spent) = (&mut self.scheduler, &mut self.spent);
        let now = self.now;
        let due = |scheduler: &Scheduler| {
            scheduler.queued().next().filter(|(time, _)| *time <= now).map(|(_, key)| key.clone())
        };
        while let Some(key) = timed(spent, || due(scheduler)) {
            let Some(run) = timed(spent, || scheduler.step(&key, now)) else { continue };
            self.runs += 1;
            let stored = self.stored.get_mut(&key).context("a run of an unknown Placement")?;
            for edit in run.waves.iter().flatten() {
                self.edits += 1;
                let (mut before, listed) = stored.decisions.remove(&edit.name).unzip();
                if let Some((decision, numbers)) = before.as_mut().zip(listed.as_ref())
                    && !matches!(edit.actions[..], [Action::List(_), ..])
                {
                    let entry = |&number| ClusterDecision {
                        cluster_name: Cluster::name(number as usize).into(),
                        ..Default::default()
                    };
                    decision.status = Some(PlacementDecisionStatus { decisions: numbers.iter().map(entry).collect() });
                }
                // The hub makes a request for each action, and its watch brings every version.
                let after = edit.actions.iter().fold(before, |before, action| {
                    timed(spent, || {
                        let after = run.apply_action(&edit.name, action, before);
                        match &after {
                            Some(decision) => scheduler.put_decision(decision),
                            None => scheduler.remove_decision(&key.sibling(edit.name.clone())),
                        }
                        after
                    })
                });
                let names = after.iter().flat_map(|decision| decision.clusters());
                stored.last = names.map(Cluster::number_of).collect::<Result<_>>()?;
                let old = Digest::of(listed.iter().flatten().map(|&number| number as usize));
                stored.listed.exchange(old, Digest::of(stored.last.iter().copied()));
                let numbers = stored.last.iter().map(|&number| number as u32).collect();
                let trimmed = after.map(|decision| PlacementDecision { status: None, ..decision });
                stored.decisions.extend(trimmed.map(|decision| (edit.name.clone(), (decision, numbers))));
            }
            timed(spent, || {
                if run.apply_status(&mut stored.placement) {
                    scheduler.put_placement(&stored.placement);
                }
            });
        }
        Ok(())
    }

    fn check(&self, clusters: &[Cluster]) -> Result<()> {
        for (key, Stored { placement, desired, listed, expected, last, .. }) in &self.stored {
            let is_right = match desired {
                Desired::Best => {
                    listed.0 == BEST as isize && last.iter().all(|&number| desired.takes(clusters[number]))
                }
                _ => listed == expected,
            };
            let reported = placement.status.as_ref().map(|status| status.number_of_selected_clusters as isize);
            ensure!(is_right && reported == Some(listed.0), "{key} lists {listed:?} and reports {reported:?}");
        }
        Ok(())
    }
}
