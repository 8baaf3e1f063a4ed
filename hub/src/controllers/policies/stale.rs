//! Takes back what each policy's status says of compliance, while the hub's cache is stale.

use berth_crds::{
    berth::PolicyStatus,
    condition::{self, Condition, Status},
};
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    fleet::PolicyKey,
    write::{self, FIELD_MANAGER},
};

/// Returns whether it needs no repeating.
///
/// The cached policy may be outdated, so this starts from the stored status. It reads that with an empty patch, which
/// works even if a lost permission to read policies is why the cache is stale.
pub async fn retract(client: &Client, policy: &PolicyKey) -> bool {
    let Some(resource) = policy.resource() else { return true };
    let policies = Api::<DynamicObject>::namespaced_with(client.clone(), &policy.namespace, &resource);
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    let requests = async {
        let stored = policies.patch_status(&policy.name, &params, &Patch::Merge(json!({}))).await?;
        let stored = PolicyStatus::deserialize(&stored.data["status"]).unwrap_or_default();
        let status = without_compliance(stored.clone(), Timestamp::now());
        if status != stored {
            policies.patch_status(&policy.name, &params, &Patch::Merge(json!({"status": status}))).await?;
        }
        Ok(())
    };
    write::attempt(&resource.kind, &policy.name, requests).await
}

/// Every cluster that was compliant becomes unknown. What was found wrong stays.
fn without_compliance(mut status: PolicyStatus, date: Timestamp) -> PolicyStatus {
    status.unknown += std::mem::take(&mut status.compliant);
    if condition::is_true(&status.conditions, "Compliant") {
        let message = "The hub cannot follow its own objects; see its log, and its /readyz for the watch that fails";
        let unknown = condition::new("Compliant", Status::Unknown, "HubCacheStale", message, date);
        let observed_generation = Some(status.observed_generation);
        condition::set(&mut status.conditions, Condition { observed_generation, ..unknown });
    }
    status
}

#[cfg(test)]
mod tests {
    use berth_runtime::fake::{FakeApi, Reply};

    use super::*;
    use crate::fleet::fixtures::policy_key;

    #[tokio::test(start_paused = true)]
    async fn no_cluster_stays_compliant_in_the_stored_status() {
        for (was, compliant, expected) in
            [(Status::True, 10, json!(["Unknown", 0, 10])), (Status::False, 9, json!(["False", 0, 9]))]
        {
            let conditions = vec![condition::new("Compliant", was, "Reason", "", Timestamp::UNIX_EPOCH)];
            let status = PolicyStatus { selected: 10, compliant, conditions, ..PolicyStatus::default() };
            let (mut api, client) = FakeApi::start();
            let retraction = tokio::spawn(async move { retract(&client, &policy_key("p")).await });

            api.next().await.reply(Reply::ok(json!({"metadata": {}, "status": status})));
            let write = api.next().await;
            let status = &write.body["status"];
            assert_eq!(json!([status["conditions"][0]["status"], status["compliant"], status["unknown"]]), expected);
            write.reply(Reply::status(500, "InternalError"));
            assert!(!retraction.await.unwrap(), "a failed write must be repeated");
        }
    }
}
