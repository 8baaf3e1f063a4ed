//! The map as text: the worst nodes with their workloads, then the worst workloads with their nodes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use berth_views::{
    count::{by_frequency, tally},
    findings::{Severity, is_fault},
    qualified_name,
};

use super::map::{Map, Node, Pod};
use crate::{
    output::Tone,
    status::{
        notes,
        text::{Limit, Section, bad_if, headline, or_dash},
    },
};

const WORKLOADS_PER_NODE: usize = 4;

impl Map {
    pub fn sections(&self, limit: Limit) -> Vec<Section> {
        vec![
            self.summary(limit),
            self.nodes(limit),
            self.workloads(limit),
            self.others(limit),
            notes::reasons(&self.findings, limit),
        ]
    }

    fn summary(&self, limit: Limit) -> Section {
        let nodes = Vec::from_iter(self.nodes.iter().filter(|node| !node.name.is_empty()));
        let roles = by_frequency(nodes.iter().filter(|node| !node.roles.is_empty()).map(|node| node.roles.join("+")));
        let roles =
            (!roles.is_empty()).then(|| limit.names(roles.iter().map(|(role, count)| format!("{count} {role}"))));
        let pods = || self.nodes.iter().flat_map(|node| &node.pods);
        let found = tally(pods().filter_map(|pod| pod.finding.as_ref()).map(|type_| (Severity::of(type_), type_)));
        let mut lines = vec![
            headline("Nodes", nodes.len(), roles),
            headline("Pods", pods().count(), found.iter().map(|((_, type_), count)| format!("{count} {type_}"))),
            Tone::Plain.paint(&format!("Judged by: {}", limit.names(&self.policies))),
        ];
        if !self.withdrawn.is_empty() {
            let names = limit.names(&self.withdrawn);
            lines.push(Tone::Bad.paint(&format!("Withdrawn, but applied until the agent's --settle is over: {names}")));
        }
        [lines, limit.notes(self.errors.iter().map(|error| (error.clone(), String::new())))].concat()
    }

    fn nodes(&self, limit: Limit) -> Section {
        limit.grouped_table(["NODE", "ROLES", "PODS", "  WORKLOADS"], &self.nodes, |node| {
            let closed = if node.schedulable || node.name.is_empty() { "" } else { " (closed)" };
            // Only the first row of a node has these cells.
            let mut lead =
                [format!("{}{closed}", name(node)), or_dash(&node.roles.join("+")), node.pods.len().to_string()];
            let rows = contents(node, limit).into_iter().map(|(tone, content)| {
                let [name, roles, pods] = std::mem::take(&mut lead);
                (tone, [name, roles, pods, content])
            });
            rows.collect()
        })
    }

    /// The workloads that have faulty pods, the one with the most first.
    fn workloads(&self, limit: Limit) -> Section {
        #[derive(Default)]
        struct Workload<'a> {
            pods: usize,
            faulty: Vec<(&'a Node, &'a Pod)>,
        }
        let mut workloads = BTreeMap::<_, Workload>::new();
        for node in &self.nodes {
            for pod in &node.pods {
                let workload = workloads.entry((&pod.namespace, &pod.workload)).or_default();
                workload.pods += 1;
                if pod.is_faulty() {
                    workload.faulty.push((node, pod));
                }
            }
        }
        let mut workloads = Vec::from_iter(workloads.into_iter().filter(|(_, workload)| !workload.faulty.is_empty()));
        workloads.sort_by_key(|(_, workload)| Reverse(workload.faulty.len()));
        limit.table(["WORKLOAD", "AT FAULT", "REASON", "ON"], workloads, |((namespace, workload_name), workload)| {
            let Workload { pods, faulty } = workload;
            let reasons = limit.names(BTreeSet::from_iter(faulty.iter().filter_map(|(_, pod)| pod.reason.as_ref())));
            let nodes = limit.names(BTreeSet::from_iter(faulty.iter().map(|(node, _)| name(node))));
            let at_fault = format!("{} of {pods}", faulty.len());
            (Tone::Bad, [qualified_name(namespace, workload_name), at_fault, reasons, nodes])
        })
    }

    /// Faults of objects other than pods.
    fn others(&self, limit: Limit) -> Section {
        let others = self.findings.iter().filter(|finding| finding.kind != "Pod" && is_fault(&finding.type_));
        limit.table(["FINDING", "OBJECT", "REASON"], others, |finding| {
            let object = format!("{} {}", finding.kind, qualified_name(&finding.namespace, &finding.name));
            (Tone::Bad, [finding.type_.clone(), object, finding.reason.clone()])
        })
    }
}

fn name(node: &Node) -> &str {
    if node.name.is_empty() { "(no node)" } else { &node.name }
}

/// A line for each workload on the node, faults first. Pods that are never moved are only counted.
fn contents(node: &Node, limit: Limit) -> Vec<(Tone, String)> {
    let shown = node.pods.iter().filter(|pod| limit.shows_all || !pod.exempt);
    // This key sorts faults first, then other findings, then by name.
    let groups = tally(shown.map(|pod: &Pod| {
        (!pod.is_faulty(), pod.finding.is_none(), qualified_name(&pod.namespace, &pod.workload), pod.finding.as_deref())
    }));
    let mut lines = Vec::new();
    let mut rest = node.pods.len();
    for ((is_fine, _, workload, finding), count) in groups.into_iter().take(limit.of(WORKLOADS_PER_NODE)) {
        let mark = if is_fine { ' ' } else { '✗' };
        let finding = finding.map(|type_| format!(" {type_}")).unwrap_or_default();
        lines.push((bad_if(!is_fine), format!("{mark} {workload} ×{count}{finding}")));
        rest -= count;
    }
    match (lines.is_empty(), rest) {
        (true, 0) => lines.push((Tone::Plain, "  -".into())),
        (true, _) => lines.push((Tone::Plain, "  only pods that never move".into())),
        (false, 0) => {}
        (false, _) => lines.push((Tone::Faint, format!("  and {rest} more"))),
    }
    lines
}
