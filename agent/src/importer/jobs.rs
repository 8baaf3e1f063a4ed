//! Decides which sources are imported, and under which policy.

use std::collections::{BTreeMap, HashMap, HashSet};

use berth_crds::{
    berth::{ImportOutcome, MAX_SOURCES, Mode, SourceKind},
    key::ObjectKey,
};

use super::source::{SecretEntry, Source};
use crate::policies::ImportPolicy;

/// The labels of one source travel in a message of limited size.
const MAX_LABEL_BYTES: usize = 8 * 1024;

pub type GuestKey = (SourceKind, ObjectKey);

/// All that one guest's task needs to know. It starts a new round whenever this changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub policy: ImportPolicy,
    pub source: ObjectKey,
    pub source_uid: String,
    pub kubeconfig: Result<SecretEntry, &'static str>,
    /// Those that the policy copies.
    pub labels: BTreeMap<String, String>,
    pub has_unique_name: bool,
    /// Whether it only asks what would happen.
    pub is_dry_run: bool,
}

/// One source that a policy selects.
pub struct Selected {
    pub source: ObjectKey,
    pub cluster: String,
    /// Its job, or why it has none.
    pub job: Result<Job, ImportOutcome>,
}

/// The hosting cluster.
pub struct Host<'a> {
    pub name: &'a str,
    pub max_mode: Mode,
    pub import_namespaces: &'a [String],
}

/// What each policy selects. A policy whose sources are not known is left out.
///
/// Of several policies that select a source, the one in `holders` imports it, or else the first in the mode Enforce. Past the
/// limit, the oldest sources go first.
pub fn select<'a>(
    host: &Host,
    policies: &'a [ImportPolicy],
    sources_of: impl Fn(SourceKind) -> Option<&'a BTreeMap<ObjectKey, Source>>,
    holders: impl IntoIterator<Item = (&'a GuestKey, &'a str)>,
) -> Vec<(&'a ImportPolicy, Vec<Selected>)> {
    let mut policies = Vec::from_iter(policies);
    policies.sort_by_key(|policy| {
        (Mode::from(policy.rule.mode) == Mode::Audit, &policy.report.namespace, &policy.report.name)
    });
    let mut taken = HashMap::<(SourceKind, &ObjectKey), &ImportPolicy>::new();
    for ((kind, key), holder) in holders {
        let is_holder = |policy: &&&ImportPolicy| {
            format!("{}/{}", policy.report.namespace, policy.report.name) == holder
                && policy.rule.source == *kind
                && sources_of(*kind).and_then(|all| all.get(key)).is_some_and(|one| policy.rule.selects()(&one.labels))
        };
        taken.extend(policies.iter().find(is_holder).map(|policy| ((*kind, key), *policy)));
    }
    let mut jobs = 0;
    let mut all = Vec::new();
    for policy in policies {
        let rule = &policy.rule;
        let Some(sources) = sources_of(rule.source) else { continue };
        let (mut names, mut shared_names) = (HashSet::new(), HashSet::new());
        for name in sources.keys().map(|key| rule.cluster_name(host.name, key)) {
            shared_names.extend(names.replace(name));
        }
        let selects = rule.selects();
        let mut matching = Vec::from_iter(sources.values().filter(|source| selects(&source.labels)));
        matching.sort_by_key(|source| source.created);

        let mut selected = Vec::new();
        for source in matching {
            let cluster = rule.cluster_name(host.name, &source.key);
            let labels = rule.copied_labels(&source.labels);
            let holder = taken.get(&(rule.source, &source.key)).copied().filter(|holder| *holder != policy);
            let job = match refusal(host, source, &labels, holder, jobs) {
                Some(refusal) => Err(refusal),
                None => {
                    taken.insert((rule.source, &source.key), policy);
                    jobs += 1;
                    Ok(Job {
                        policy: policy.clone(),
                        source: source.key.clone(),
                        source_uid: source.uid.clone(),
                        kubeconfig: source.kubeconfig.clone(),
                        labels,
                        has_unique_name: !shared_names.contains(&cluster),
                        is_dry_run: Mode::from(rule.mode).min(host.max_mode) == Mode::Audit,
                    })
                }
            };
            selected.push(Selected { source: source.key.clone(), cluster, job });
        }
        selected.sort_by(|a, b| a.source.cmp(&b.source));
        all.push((policy, selected));
    }
    all
}

fn refusal(
    host: &Host,
    source: &Source,
    labels: &BTreeMap<String, String>,
    holder: Option<&ImportPolicy>,
    jobs: usize,
) -> Option<ImportOutcome> {
    let namespace = &*source.key.namespace;
    let (reason, message) = if !host.import_namespaces.iter().any(|allowed| allowed == namespace) {
        (
            "NamespaceNotAllowed",
            format!(
                "the importer may not read kubeconfigs in {namespace}; add it to --import-namespaces (the Helm value importNamespaces)"
            ),
        )
    } else if let Some(ImportPolicy { report, .. }) = holder {
        (
            "Overridden",
            format!(
                "the ClusterImport {}/{} selects it too, and has precedence; narrow one of the two",
                report.namespace, report.name
            ),
        )
    } else if labels.iter().map(|(key, value)| key.len() + value.len() + 8).sum::<usize>() > MAX_LABEL_BYTES {
        ("TooManyLabels", format!("its labels to copy exceed {MAX_LABEL_BYTES} bytes; narrow copyLabels"))
    } else if jobs >= MAX_SOURCES {
        (
            "TooManySources",
            format!("this cluster imports {MAX_SOURCES} older sources, which is the limit; narrow the selector"),
        )
    } else {
        return None;
    };
    Some(ImportOutcome::failed(reason, message))
}

#[cfg(test)]
mod tests {
    use berth_crds::berth::PolicyReport;
    use jiff::Timestamp;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn policy(name: &str, mut spec: Value) -> ImportPolicy {
        spec["source"] = "HostedCluster".into();
        ImportPolicy {
            report: PolicyReport { name: name.into(), ..PolicyReport::default() },
            rule: from_value(spec).unwrap(),
        }
    }

    /// Each source is older than the one before it, and has its namespace as the label `in`.
    fn outcomes(max_mode: Mode, policies: &[ImportPolicy], keys: impl IntoIterator<Item = ObjectKey>) -> Vec<String> {
        let sources = BTreeMap::from_iter(keys.into_iter().zip(0..).map(|(key, age)| {
            let (created, labels) =
                (Timestamp::from_second(-age).ok(), [("in".into(), key.namespace.to_string())].into());
            (key.clone(), Source { key, uid: String::new(), created, labels, kubeconfig: Err("") })
        }));
        let host = Host { name: "east", max_mode, import_namespaces: &["a".into(), "b".into()] };
        let describe = |policy: &ImportPolicy, Selected { cluster, job, .. }| match job {
            Ok(Job { is_dry_run, has_unique_name, .. }) => {
                format!("{} {cluster} dry={is_dry_run} unique={has_unique_name}", policy.report.name)
            }
            Err(refusal) => format!("{} {cluster} {}", policy.report.name, refusal.reason),
        };
        let selected = select(&host, policies, |_| Some(&sources), []);
        selected
            .into_iter()
            .flat_map(|(policy, selected)| selected.into_iter().map(move |one| describe(policy, one)))
            .collect()
    }

    #[test]
    fn one_policy_imports_a_source_and_only_from_an_allowed_namespace() {
        let keys = || {
            [("a", "x"), ("b", "x"), ("b", "y"), ("c", "z")].map(|(namespace, name)| ObjectKey::new(namespace, name))
        };
        let enforces = policy("q", json!({"mode": "Enforce", "selector": {"matchLabels": {"in": "b"}}}));
        assert_eq!(
            outcomes(Mode::Enforce, &[policy("p", json!({})), enforces.clone()], keys()),
            [
                "q east-x dry=false unique=false",
                "q east-y dry=false unique=true",
                "p east-x dry=true unique=false",
                "p east-x Overridden",
                "p east-y Overridden",
                "p east-z NamespaceNotAllowed",
            ]
        );
        assert_eq!(outcomes(Mode::Audit, &[enforces], keys())[1], "q east-y dry=true unique=true");
    }

    #[test]
    fn past_the_limit_the_newest_source_is_refused() {
        let keys = (0..=MAX_SOURCES).map(|number| ObjectKey::new("a", &format!("s{number}")));
        let mut refused = outcomes(Mode::Enforce, &[policy("p", json!({}))], keys);
        refused.retain(|outcome| outcome.ends_with("TooManySources"));
        assert_eq!(refused, ["p east-s0 TooManySources"]);
    }
}
