//! A policy's spec in plain words.

use std::collections::BTreeMap;

use berth_crds::{
    berth::{
        Combine, EvictionLimits, FailurePolicy, ImportRule, LabelRule, Mode, NamespaceMatch, NodeRule, OnSourceDeleted,
        OwnerMatch, Rollout, Route, Rule, Strategy, Target, WhenUnsatisfiable, Window, WriteMode, agent_spec,
    },
    selector::Selector,
};
use berth_views::policy::PolicyRow;
use serde::Serialize;
use serde_json::json;

/// One sentence for each part of the spec.
pub fn describe(policy: &PolicyRow) -> Vec<String> {
    let mut sentences = match Rule::parse(&policy.kind, &agent_spec(&policy.spec)) {
        Ok(Rule::Node(rule)) => node_placement(&rule),
        Ok(Rule::Label(rule)) => label_propagation(&rule),
        Ok(Rule::Import(rule)) => cluster_import(&rule),
        Err(error) => return vec![format!("The spec is not valid: {error}.")],
    };
    let is_progressive = matches!(Rollout::parse(&policy.spec), Ok(Some(_)));
    let pace = if is_progressive { "one decision group at a time" } else { "all of them at once" };
    sentences
        .push(format!("It applies in the clusters of the Placement {}. A change reaches {pace}.", policy.placement));
    sentences
}

/// The manifest, without its status and without what the cluster has added.
pub fn manifest(policy: &PolicyRow) -> String {
    let metadata = json!({"name": policy.name, "namespace": policy.namespace});
    let manifest =
        json!({"apiVersion": "berth.dev/v1alpha1", "kind": policy.kind, "metadata": metadata, "spec": policy.spec});
    serde_saphyr::to_string(&manifest).unwrap_or_default()
}

fn selector(selector: &impl Serialize) -> String {
    let compiled = serde_json::from_value(json!(selector)).ok().and_then(|selector| Selector::compile(&selector).ok());
    compiled.map(|selector| selector.to_string()).filter(|text| !text.is_empty()).unwrap_or("any labels".into())
}

fn pairs(labels: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    labels.iter().map(|(key, value)| if value.is_empty() { key.clone() } else { format!("{key}={value}") })
}

fn joined(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(items).join(separator)
}

fn namespaces(NamespaceMatch { names, selector: labels }: &NamespaceMatch) -> String {
    let named = if names.is_empty() { String::new() } else { format!(" {}", names.join(", ")) };
    let labelled = labels.as_ref().map(|labels| format!(" with {}", selector(labels))).unwrap_or_default();
    format!(
        "the {}{named}{labelled}",
        if names.len() == 1 && !names[0].ends_with('*') { "namespace" } else { "namespaces" }
    )
}

fn owners(key: &str, OwnerMatch { names, selector: labels, namespaces: within }: &OwnerMatch) -> String {
    let kinds = key[..1].to_uppercase() + &key[1..];
    let mut text = if names.is_empty() { format!("all {kinds}") } else { format!("the {kinds} {}", names.join(", ")) };
    text.extend(labels.iter().map(|labels| format!(" with {}", selector(labels))));
    text.extend(within.iter().map(|within| format!(" in {}", namespaces(within))));
    text
}

fn target(target: &Target) -> String {
    let mut text = String::from("the pods");
    text.extend(target.namespaces.iter().map(|within| format!(" in {}", namespaces(within))));
    text.extend(target.owners().map(|(key, matched)| format!(" of {}", owners(key, &matched))));
    if target.hosted_clusters.as_ref().is_some_and(|hosted| hosted.include_klusterlet == Some(true)) {
        text += " and of their klusterlets";
    }
    let conditions = [
        target.pod_selector.as_ref().map(|labels| format!("have {}", selector(labels))),
        (!target.resources.is_empty()).then(|| format!("request {}", target.resources.join(" or "))),
        (!target.owner_kinds.is_empty()).then(|| format!("belong to a {}", target.owner_kinds.join(" or "))),
    ];
    match joined(conditions.into_iter().flatten(), " and ") {
        conditions if conditions.is_empty() => text,
        conditions => format!("{text}, if they {conditions}"),
    }
}

fn node_placement(rule: &NodeRule) -> Vec<String> {
    let from_cluster = rule
        .node_selector_from
        .iter()
        .map(|from| format!("{} as in the cluster's label {}", from.key, from.cluster_label));
    let wanted = joined(pairs(&rule.node_selector).chain(from_cluster), " and ");
    let tolerated = rule.tolerations.iter().map(|toleration| toleration.key.clone().unwrap_or("every taint".into()));
    let tolerated = joined(tolerated, ", ");
    let has_owners = rule.targets.iter().any(|target| target.owners().next().is_some());
    let mode = match (rule.mode, rule.restore == Some(true)) {
        (Mode::Evict, true) => {
            "It steers no more, and moves the pods that it has steered back under their own constraints."
        }
        (_, true) => "It steers no more, and reports the pods that it has steered.",
        (Mode::Audit, _) => "It only reports.",
        (Mode::Enforce, _) => "It steers new pods, and moves no running one.",
        (Mode::Evict, _) => "It steers new pods, and moves running ones when that is safe.",
    };
    let strategy = match rule.strategy {
        Strategy::Merge => None,
        Strategy::Replace => Some("A pod loses its own node selector, except for its platform and hostname."),
        Strategy::ReplaceAll => {
            Some("A pod loses its own node selector and node affinity, except for its platform and hostname.")
        }
    };
    let sentences = [
        Some(format!("It is for {}.", joined(rule.targets.iter().map(target), "; and for "))),
        has_owners.then(|| "They must run where their owners declare.".into()),
        (!wanted.is_empty()).then(|| format!("They must run on nodes with {wanted}.")),
        rule.avoid_nodes.as_ref().map(|labels| format!("They must keep off nodes with {}.", selector(labels))),
        rule.node_affinity.as_ref().map(|_| "They get the node affinity in the spec.".into()),
        (!tolerated.is_empty()).then(|| format!("They tolerate {tolerated}.")),
        strategy.map(Into::into),
        (rule.when_unsatisfiable == WhenUnsatisfiable::Pend)
            .then(|| "A pod for which no node fits waits for one.".into()),
        (rule.failure_policy == Some(FailurePolicy::Fail))
            .then(|| "While no agent answers, new pods are refused.".into()),
        (rule.combine == Some(Combine::Additive)).then(|| "It applies on top of other policies.".into()),
        (rule.priority != 0).then(|| format!("Its priority is {}.", rule.priority)),
        Some(mode.into()),
    ];
    let limits = (rule.mode == Mode::Evict).then(|| eviction(&rule.eviction.clone().unwrap_or_default()));
    sentences.into_iter().flatten().chain(limits.into_iter().flatten()).collect()
}

fn eviction(limits: &EvictionLimits) -> Vec<String> {
    let EvictionLimits { max_unavailable, timeout, allow, scratch_volumes, windows } = limits;
    let sentences = [
        Some(format!(
            "In each cluster it moves {max_unavailable} at a time, and a replacement has {timeout} to become Ready."
        )),
        (!allow.is_empty()).then(|| {
            format!("It accepts these risks: {}.", joined(allow.iter().map(|risk| format!("{risk:?}")), ", "))
        }),
        (!scratch_volumes.is_empty()).then(|| format!("A move may erase the volumes {}.", scratch_volumes.join(", "))),
        windows
            .as_ref()
            .map(|windows| format!("Evictions start only {}.", joined(windows.iter().map(window), "; or "))),
    ];
    sentences.into_iter().flatten().collect()
}

fn window(Window { days, start, duration, time_zone }: &Window) -> String {
    let days = days.as_ref().map_or("every day".into(), |days| joined(days.iter().map(|day| format!("{day:?}")), ", "));
    format!("on {days} from {start} for {duration} ({})", time_zone.as_deref().unwrap_or("the cluster's time zone"))
}

fn route(route: &Route) -> String {
    let with = |labels: Option<_>| labels.map(|labels| format!(" with {}", selector(labels))).unwrap_or_default();
    let targets = format!("each {}{}", route.to, with(route.target_selector.as_ref()));
    let (labels, taints) = match &route.inline {
        Some(inline) => {
            let taints = inline.taints.iter().map(|taint| format!("{}={}:{}", taint.key, taint.value, taint.effect));
            (joined(pairs(&inline.labels), ", "), joined(taints, ", "))
        }
        None => (route.keys.join(", "), route.taint_keys.join(", ")),
    };
    let parts = [("labels", labels), ("taints", taints)].into_iter().filter(|(_, keys)| !keys.is_empty());
    let what = joined(parts.map(|(what, keys)| format!("the {what} {keys}")), " and ");
    match route.inline {
        Some(_) => format!("It gives {targets} {what}."),
        None => format!("It copies {what} to {targets}, from its {}{}.", route.from, with(route.selector.as_ref())),
    }
}

fn label_propagation(rule: &LabelRule) -> Vec<String> {
    let mode = match (rule.mode, rule.prune) {
        (WriteMode::Audit, _) => "It only reports.",
        (WriteMode::Enforce, false) => "It writes them, and leaves them when it is deleted.",
        (WriteMode::Enforce, true) => "It writes them, and removes them when it is deleted.",
    };
    let priority = (rule.priority != 0).then(|| format!("Its priority is {}.", rule.priority));
    rule.rules.iter().map(route).chain([mode.into()]).chain(priority).collect()
}

fn cluster_import(rule: &ImportRule) -> Vec<String> {
    let labelled = rule.selector.as_ref().map(|labels| format!(" with {}", selector(labels))).unwrap_or_default();
    let sentences = [
        Some(format!("It imports the cluster of each {} source{labelled}.", rule.source)),
        rule.name_template.as_ref().map(|template| format!("It names them {template}.")),
        rule.cluster_set.as_ref().map(|set| format!("They join the set {set}.")),
        (!rule.copy_labels.is_empty())
            .then(|| format!("They get their source's labels {}.", rule.copy_labels.join(", "))),
        Some(format!("Their agents allow at most the mode {}.", rule.max_mode())),
        (rule.on_source_deleted == Some(OnSourceDeleted::Detach))
            .then(|| "A cluster goes when its source is deleted.".into()),
        (rule.mode == WriteMode::Audit).then(|| "It only lists what it would import.".into()),
    ];
    sentences.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_spec_reads_as_sentences() {
        let cases = [
            (
                "NodePlacement",
                "{mode: Evict, targets: [{namespaces: {names: [shop]}, resources: [nvidia.com/gpu]}, {hostedClusters: {}}], \
                 nodeSelector: {role: infra}, eviction: {windows: [{days: [Sat], start: '02:00', duration: 4h}]}}",
                "It is for the pods in the namespace shop, if they request nvidia.com/gpu; and for the pods of all HostedClusters.|\
                 on nodes with role=infra.|moves running ones|only on Sat from 02:00 for 4h (the cluster's time zone).",
            ),
            (
                "LabelPropagation",
                "{rules: [{from: MachineSet, to: Node, keys: ['*'], taintKeys: [gpu]}, {from: Inline, to: Node, inline: {labels: {a: b}}}]}",
                "It copies the labels * and the taints gpu to each Node, from its MachineSet.|It gives each Node the labels a=b.|only reports",
            ),
            (
                "ClusterImport",
                "{mode: Enforce, source: HostedCluster, clusterSet: guests}",
                "each HostedCluster source.|the set guests.",
            ),
            ("NodePlacement", "{targets: [], newField: 1}", "The spec is not valid: |spec.newField"),
        ];
        for (kind, spec, expected) in cases {
            let policy = json!({"kind": kind, "spec": serde_saphyr::from_str::<serde_json::Value>(spec).unwrap()});
            let text = describe(&PolicyRow::new(berth_views::read::policy(&policy).unwrap())).join(" ");
            assert!(expected.split('|').all(|part| text.contains(part)), "{text}");
        }
    }
}
