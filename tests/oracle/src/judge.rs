//! Asks Berth about a case, and holds its answer against the scheduler's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result};
use berth_rules::fit::{NodeObstacle, Occupancy, eventual_fit};
use berth_rules::{Snapshot, Summariser};
use serde_json::{Value, json};

use crate::coverage::{Coverage, Filter};
use crate::generate::{EVICTED, merge};
use crate::load::StoredCase;
use crate::scheduler::Accepted;

/// In fewer than this share of all cases may the scheduler find a node and Berth none.
const MOST_TOO_CAREFUL_PERCENT: f64 = 5.0;

/// What Berth says of one case.
#[derive(Debug, PartialEq)]
pub struct Answer {
    /// The node that the fit check picks.
    pub picked: Option<String>,
    /// The filters that rule out each node.
    pub filters: BTreeMap<String, BTreeSet<Filter>>,
    /// Whether the webhook would give the pod up for another reason than a missing driver.
    gives_up: bool,
}

impl Answer {
    /// Asks as the agent does: the cluster holds the evicted pod, whose name and node the replacement borrows.
    pub fn of(objects: &[Value], evicted: &Value, replacement: &Value) -> Result<Self> {
        let identity = json!({
            "metadata": {"name": EVICTED, "uid": EVICTED}, "spec": {"nodeName": evicted["spec"]["nodeName"]},
        });
        let [evicted, replacement] = [evicted, replacement].map(|pod| {
            let mut pod = pod.clone();
            merge(&mut pod, identity.clone());
            pod
        });
        let mut snapshot = Snapshot::default();
        for object in objects.iter().chain([&evicted]) {
            snapshot.add(object).with_context(|| format!("Berth cannot read {object}"))?;
        }
        let mut cluster = snapshot.finish();
        cluster.storage.complete = true;
        let pod = Summariser::default().summarise(&serde_json::from_value(replacement)?);
        let pod = pod.context("the replacement has no summary")?;

        let occupancy = Occupancy::of(&cluster);
        let mut filters = BTreeMap::new();
        for (node, obstacles) in occupancy.obstacles(&pod, &pod.constraints) {
            filters.insert(node.name.clone(), obstacles.iter().map(Filter::of).collect());
        }
        let gives_up = eventual_fit(&cluster, &pod, &pod.constraints)
            .is_err_and(|no_fit| !no_fit.0.keys().any(|obstacle| matches!(obstacle, NodeObstacle::MissingDriver(_))));
        let picked = occupancy.fit(&pod, &pod.constraints).ok().map(|node| node.name.clone());
        Ok(Self { picked, filters, gives_up })
    }

    /// The nodes that exactly these filters rule out.
    fn nodes_with(&self, wanted: &[Filter]) -> impl Iterator<Item = &String> {
        self.filters.iter().filter(move |(_, filters)| filters.iter().eq(wanted)).map(|(node, _)| node)
    }

    /// A node on which Berth says that the pod fits, and that the scheduler refuses.
    pub fn false_fit(&self, accepted: &Accepted) -> Option<&String> {
        if let Some(node) = self.nodes_with(&[]).find(|node| !accepted.contains(*node)) {
            return Some(node);
        }
        // By picking a contested node, Berth says only that Pending pods will leave one of the contested nodes.
        let picked = self.picked.as_ref()?;
        let contested = Vec::from_iter(self.nodes_with(&[Filter::Contested]));
        let is_one_left = contested.contains(&picked) && contested.iter().any(|node| accepted.contains(*node));
        if accepted.contains(picked) || is_one_left { None } else { Some(picked) }
    }
}

#[derive(Default)]
pub struct Report {
    /// Each of these is a fault in Berth, however few the cases.
    pub wrong_answers: Vec<String>,
    cases: usize,
    nodes: usize,
    /// The cases whose replacement was steered by policies.
    steered: usize,
    /// The cases in which the scheduler accepts some node.
    schedulable: usize,
    /// Of those, the ones in which Berth finds none, by what it has against the first such node.
    too_careful: BTreeMap<Filter, Vec<u64>>,
    coverage: Coverage,
}

impl Report {
    pub fn judge(&mut self, stored: &StoredCase, accepted: &Accepted) -> Result<()> {
        let StoredCase { case, objects, replacement } = stored;
        let answer = Answer::of(objects, &case.evicted, &case.template)?;
        let mut wrong = |what: String| {
            self.wrong_answers.push(format!("case {} ({}): {what}", case.number, case.themes.join(", ")));
        };
        if let Some(node) = answer.false_fit(accepted) {
            wrong(format!("Berth says that the pod fits on {node}, but the scheduler accepts only {accepted:?}"));
        }
        if answer.nodes_with(&[]).next().is_some_and(|first| answer.picked.as_ref() != Some(first)) {
            wrong(format!("the node that Berth picks is not the first without obstacles: {answer:?}"));
        }
        if answer.gives_up && !accepted.is_empty() {
            wrong(format!("the webhook would not steer the pod, but the scheduler accepts {accepted:?}: {answer:?}"));
        }
        if let Some(policies) = case.policies.as_ref().filter(|policies| policies.allowed != *accepted) {
            wrong(format!("the policies allow {:?}, but the scheduler accepts {accepted:?}", policies.allowed));
        }
        let for_stored_pod = Answer::of(objects, &case.evicted, replacement)?;
        if for_stored_pod != answer {
            wrong(format!("for the template Berth says {answer:?}, but for the stored pod {for_stored_pod:?}"));
        }

        self.cases += 1;
        self.steered += usize::from(case.policies.is_some());
        self.nodes += answer.filters.len();
        self.schedulable += usize::from(!accepted.is_empty());
        if let (None, Some(node)) = (&answer.picked, accepted.first()) {
            let filter = answer.filters.get(node).and_then(BTreeSet::first);
            let filter = filter.with_context(|| format!("case {} has no obstacle for {node}", case.number))?;
            self.too_careful.entry(*filter).or_default().push(case.number);
        }
        self.coverage.note(stored, &answer, accepted)
    }

    /// What is wrong with the run as a whole: too much caution, or a rule that no case needed.
    pub fn shortcomings(&self) -> Vec<String> {
        let mut shortcomings = self.coverage.gaps();
        let share = percent(self.too_careful_cases(), self.cases);
        if share >= MOST_TOO_CAREFUL_PERCENT {
            shortcomings.push(format!("Berth is too careful in {share:.1}% of all cases"));
        }
        shortcomings
    }

    fn too_careful_cases(&self) -> usize {
        self.too_careful.values().map(Vec::len).sum()
    }
}

fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cases, nodes, schedulable, .. } = *self;
        let careful = self.too_careful_cases();
        writeln!(f, "{cases} cases with {nodes} nodes. The scheduler finds a node in {schedulable} of them.")?;
        writeln!(f, "Steered by policies: {}", self.steered)?;
        writeln!(f, "Wrong answers: {}", self.wrong_answers.len())?;
        let (of_all, of_schedulable) = (percent(careful, cases), percent(careful, schedulable));
        writeln!(f, "Too careful: {careful}, which is {of_schedulable:.1}% of those and {of_all:.1}% of all cases")?;
        for (filter, numbers) in &self.too_careful {
            writeln!(f, "  {:4} by {filter:?}, such as case {}", numbers.len(), numbers[0])?;
        }
        write!(f, "\n{}", self.coverage)
    }
}
