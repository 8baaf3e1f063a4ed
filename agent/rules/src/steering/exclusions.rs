//! Keeps the exclusions that a cloud adds to every webhook, as AKS and GKE Autopilot do for their own namespaces.
//!
//! The agent gives its probe webhook no namespace selector, so any selector that is stored there comes from another
//! controller. The agent copies it into each new webhook configuration. If the agent removed it, the two controllers
//! would keep overwriting each other, and pods would be steered only part of the time.

use berth_crds::selector::Selector;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

pub const PROBE_WEBHOOK: &str = "probe.agent.berth.dev";

fn expressions(webhook: &MutatingWebhook) -> &[LabelSelectorRequirement] {
    webhook.namespace_selector.as_ref().and_then(|selector| selector.match_expressions.as_deref()).unwrap_or_default()
}

/// Adds the exclusions of the `stored` configuration to each of the `webhooks`.
pub fn carry(stored: &MutatingWebhookConfiguration, webhooks: &mut [MutatingWebhook]) {
    let probes = stored.webhooks.iter().flatten().filter(|webhook| webhook.name == PROBE_WEBHOOK);
    for exclusion in probes.flat_map(expressions) {
        for webhook in webhooks.iter_mut().filter(|webhook| !expressions(webhook).contains(exclusion)) {
            let selector = webhook.namespace_selector.get_or_insert_default();
            selector.match_expressions.get_or_insert_default().push(exclusion.clone());
        }
    }
}

/// A selector for the namespaces that no other controller has excluded. `own` are the pod webhooks as the agent wrote
/// them, if they are known.
pub fn steerable(stored: &MutatingWebhookConfiguration, own: &[MutatingWebhook]) -> Selector {
    let mut added = Vec::new();
    for webhook in stored.webhooks.iter().flatten() {
        let made = match own.iter().find(|made| made.name == webhook.name) {
            Some(made) => expressions(made),
            None if webhook.name == PROBE_WEBHOOK => &[],
            None => continue,
        };
        for expression in expressions(webhook) {
            if !made.contains(expression) && !added.contains(expression) {
                added.push(expression.clone());
            }
        }
    }
    let selector = LabelSelector { match_expressions: Some(added), match_labels: None };
    // The API server stores only valid selectors.
    Selector::compile(&selector).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn webhook(name: &str, absent: &[&str]) -> MutatingWebhook {
        let expressions = Vec::from_iter(absent.iter().map(|key| json!({"key": key, "operator": "DoesNotExist"})));
        let selector = (!absent.is_empty()).then(|| json!({"matchExpressions": expressions}));
        serde_json::from_value(json!({"name": name, "namespaceSelector": selector})).unwrap()
    }

    #[test]
    fn what_is_added_to_every_webhook_stays_and_whatever_is_added_counts() {
        // The stored keys of the pod webhook and of the probe, those that are written next, and those that exclude.
        type Keys = &'static [&'static str];
        let cases: [(&str, Keys, Keys, Keys, Keys); 4] = [
            ("untouched", &["own"], &[], &["own"], &[]),
            ("added to all", &["own", "aks"], &["aks"], &["own", "aks"], &["aks"]),
            ("added to one", &["own", "stray"], &[], &["own"], &["stray"]),
            ("the agent's own too", &["own"], &["own"], &["own"], &["own"]),
        ];
        for (case, of_pods, of_probe, written, excluding) in cases {
            let webhooks = Some(vec![webhook("pods", of_pods), webhook(PROBE_WEBHOOK, of_probe)]);
            let stored = MutatingWebhookConfiguration { webhooks, ..Default::default() };
            let mut next = [webhook("pods", &["own"]), webhook(PROBE_WEBHOOK, &[])];
            let steerable = steerable(&stored, &next[..1]);
            assert_eq!(
                Vec::from_iter(steerable.requirements().iter().map(|requirement| &*requirement.key)),
                excluding,
                "{case}"
            );
            carry(&stored, &mut next);
            assert_eq!(next, [webhook("pods", written), webhook(PROBE_WEBHOOK, of_probe)], "{case}");
        }
    }
}
