//! Takes back the condition `Compliant` of every policy while the hub's cache is stale.
//!
//! The cached policy may be the outdated object, so the patch does not name its version. It tests the stored condition
//! instead, and changes nothing unless that is True.

use berth_crds::condition::{self, Status};
use berth_runtime::api;
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    fleet::{Policy, PolicyKey},
    write::FIELD_MANAGER,
};

/// Where the hub puts `Compliant` in a status that has no conditions yet.
const USUAL_POSITION: usize = 2;

pub struct Retraction {
    pub policy: PolicyKey,
    patch: Value,
}

impl Retraction {
    pub fn of(key: &PolicyKey, policy: &Policy, date: Timestamp) -> Self {
        let position = policy.status.conditions.iter().position(|condition| condition.type_ == "Compliant");
        let path = |field: &str| format!("/status/conditions/{}/{field}", position.unwrap_or(USUAL_POSITION));
        let message = "The hub cannot follow its own objects; see its log, and its /readyz for the watch that fails";
        let unknown = json!(condition::new("Compliant", Status::Unknown, "HubCacheStale", message, date));
        let mut patch = vec![
            json!({"op": "test", "path": path("type"), "value": "Compliant"}),
            json!({"op": "test", "path": path("status"), "value": "True"}),
            json!({"op": "copy", "from": "/status/selected", "path": "/status/unknown"}),
            json!({"op": "add", "path": "/status/compliant", "value": 0}),
        ];
        for field in ["status", "reason", "message", "lastTransitionTime"] {
            patch.push(json!({"op": "add", "path": path(field), "value": unknown[field]}));
        }
        Self { policy: key.clone(), patch: patch.into() }
    }

    /// Whether the request needs no repeating.
    pub async fn send(&self, client: &Client) -> bool {
        let (Some(resource), Ok(patch)) = (self.policy.resource(), serde_json::from_value(self.patch.clone())) else {
            return true;
        };
        let policies = Api::<DynamicObject>::namespaced_with(client.clone(), &self.policy.namespace, &resource);
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        match api::with_timeout(policies.patch_status(&self.policy.name, &params, &Patch::<()>::Json(patch))).await {
            Ok(_) => true,
            // 422 is the answer to a test that fails.
            Err(error) => matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 422)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::fleet::fixtures::{fleet, node_placement, policy_key};

    #[test]
    fn a_stored_compliant_is_taken_back_even_if_the_cache_has_never_seen_it() {
        let mut index = fleet(Instant::now());
        node_placement(&mut index, "p", 1, json!({}));
        let retraction = Retraction::of(&policy_key("p"), &index.policies[&policy_key("p")], Timestamp::UNIX_EPOCH);
        let patch: json_patch::Patch = serde_json::from_value(retraction.patch).unwrap();
        for (stored, expected) in
            [("True", json!(["Unknown", "HubCacheStale", 0, 3])), ("False", json!(["False", null, 3, 0]))]
        {
            let conditions =
                json!([{"type": "Accepted"}, {"type": "RolledOut"}, {"type": "Compliant", "status": stored}]);
            let mut policy = json!({"status": {"selected": 3, "compliant": 3, "unknown": 0, "conditions": conditions}});
            let _ = json_patch::patch(&mut policy, &patch);
            let (status, compliant) = (&policy["status"], &policy["status"]["conditions"][USUAL_POSITION]);
            assert_eq!(
                json!([compliant["status"], compliant["reason"], status["compliant"], status["unknown"]]),
                expected
            );
        }
    }
}
