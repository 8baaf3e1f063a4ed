//! Says why an audit checked nothing, and what to do. An audit that checked nothing has not passed.

use berth_crds::berth::{FindingType, LABEL_PROPAGATION, PolicyReport};
use berth_labels::Coverage;

use super::{policies::Policies, snapshot::ClusterSnapshot};

const OWNER_KINDS: [&str; 6] =
    ["HostedCluster", "TenantControlPlane", "Subscription", "CatalogSource", "ClusterExtension", "MachineSet"];

/// Fails the report of each given policy that checked nothing. `coverage` is in the order of the label reports.
pub fn fail_idle_policies(
    reports: &mut [PolicyReport],
    coverage: &[Coverage],
    policies: &Policies,
    audited: &ClusterSnapshot,
) {
    let mut coverage = coverage.iter();
    for report in reports {
        let cause = match report.kind.as_str() {
            LABEL_PROPAGATION => coverage.next().and_then(|coverage| of_labels(*coverage)),
            _ => of_pods(report, policies, audited),
        };
        // A policy that is not compliant has findings or an error already.
        if let Some(cause) = cause.filter(|_| report.compliant) {
            let source = if audited.is_dump { "and that the files hold those objects" } else { "and --context" };
            fail(report, &format!("{cause}, {source}"));
        }
    }
}

fn fail(report: &mut PolicyReport, cause: &str) {
    (report.compliant, report.error) = (false, format!("nothing was checked: {cause}"));
}

fn of_labels(coverage: Coverage) -> Option<&'static str> {
    Some(match coverage {
        Coverage::NoTarget => "no object matches a rule's `to` and targetSelector; check those fields",
        Coverage::NoSource => "no target has a source of the kind in a rule's `from`; check that field",
        Coverage::SourceNotSelected => "no target's source matches a rule's selector; check that field",
        Coverage::Protected => "all its targets are in namespaces that are never touched; check its selectors",
        Coverage::NoKey => "no source has a label or a taint that a rule's keys ask for; check their spelling",
        Coverage::Compared => return None,
    })
}

fn of_pods(report: &PolicyReport, policies: &Policies, audited: &ClusterSnapshot) -> Option<&'static str> {
    let policy = policies
        .nodes
        .iter()
        .find(|policy| policy.id.namespace == report.namespace && policy.id.name == report.name)?;
    let cluster = &audited.cluster;
    if report.checked > report.exempt {
        return None;
    }
    Some(if report.counts.contains_key(&FindingType::Overridden.to_string()) {
        "another policy governs every pod that it could steer; check its priority and its targets"
    } else if report.exempt > 0 {
        "all its pods are exempt, as a DaemonSet's or a protected namespace's are; check its targets"
    } else if cluster.namespaces.values().any(|namespace| policy.looks_in(namespace, &cluster.owners)) {
        "its namespaces hold no pod that it asks anything of; check its podSelector and what the owners declare"
    } else {
        "its targets match no namespace or owner; check their names and selectors"
    })
}

/// Explains an audit of declared intent that checked nothing.
///
/// Where nothing is declared, nothing is broken, so this only returns a warning. But a dump that holds an owner
/// without its pods or nodes is incomplete, so there the first report fails.
pub fn explain_declared_intent(reports: &mut [PolicyReport], audited: &ClusterSnapshot) -> Option<String> {
    if reports.iter().any(|report| report.checked > 0 || !report.findings.is_empty() || !report.error.is_empty()) {
        return None;
    }
    let cause = match (OWNER_KINDS.iter().any(|kind| audited.contents.has(kind)), audited.is_dump) {
        (_, false) if audited.unseen.hides_other_namespaces() => {
            "nothing that you may read declares intent; give a policy with -f, or ask about one pod with `berth explain pod`"
        }
        (false, false) => {
            "this cluster has no HostedCluster, Subscription, MachineSet or other object that declares intent; give a \
             policy with -f"
        }
        (false, true) => {
            "the files hold no HostedCluster, Subscription, MachineSet or other object that declares intent; add \
             these kinds to the dump, or give a policy with -f"
        }
        (true, false) => {
            "no owner or MachineSet here declares anything for a pod or a node that exists; give a policy with -f"
        }
        (true, true) => {
            let cause = "no owner or MachineSet declares anything for a pod or a node in the files; dump their \
                         Namespaces, Pods, Deployments, ClusterServiceVersions and Machines too, or give a policy with -f";
            fail(reports.first_mut()?, cause);
            return None;
        }
    };
    Some(format!("nothing was checked: {cause}"))
}

/// Fails the reports if `-n` names no namespace, since that would hide every finding.
pub fn fail_unknown_namespace(reports: &mut [PolicyReport], namespace: &str, audited: &ClusterSnapshot) {
    if !audited.contents.namespaces.contains(namespace) {
        let cause = format!("no object that was read is in the namespace {namespace:?}; check -n");
        reports.iter_mut().filter(|report| report.error.is_empty()).for_each(|report| fail(report, &cause));
    }
}
