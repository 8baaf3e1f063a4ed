//! Has Berth's webhook steer the replacement of a case with policies, so that the scheduler is asked about the result.

use anyhow::{Context, Result};
use berth_crds::berth::Mode;
use berth_rules::{Admission, Policy, PolicyId, Snapshot};
use serde_json::from_value;

use crate::generate::Case;

pub fn steered(mut case: Case) -> Result<Case> {
    let Some(given) = &case.policies else { return Ok(case) };
    let cluster_labels = from_value(given.cluster_labels.clone())?;
    let policies = given.specs.iter().enumerate().map(|(number, spec)| {
        let id = PolicyId { namespace: "hub".into(), name: number.to_string(), uid: number.to_string(), generation: 1 };
        Ok(Policy::new(id, &from_value(spec.clone())?, Mode::Enforce)?.in_cluster(Some(&cluster_labels)))
    });
    let policies = &policies.collect::<Result<_>>()?;

    let mut snapshot = Snapshot::default();
    case.objects.iter().try_for_each(|object| snapshot.add(object))?;
    let cluster = &snapshot.finish();
    let namespace = case.template["metadata"]["namespace"].as_str().and_then(|name| cluster.namespaces.get(name));
    let namespace = namespace.context("the replacement has no namespace")?;
    let admission = Admission {
        cluster,
        owners: &cluster.owners,
        policies,
        namespace,
        claim_holders: &[],
        now: Default::default(),
    };
    let patch = admission.patch(&from_value(case.template.clone())?).context("the webhook leaves the pod unchanged")?;
    json_patch::patch(&mut case.template, &patch)?;
    Ok(case)
}
