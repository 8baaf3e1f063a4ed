//! Says in each Preview which clusters will not answer, and deletes those that have expired.

use std::time::{Duration, Instant};

use berth_crds::{
    berth::{PREVIEW_LIFETIME, Preview, PreviewAnswer},
    key::ObjectKey,
};
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams},
};
use serde_json::{Map, json};

use crate::{
    fleet::{Fleet, Index, ThrottledResync, wait_for},
    write::{self, Write},
};

#[derive(Default)]
struct Plan {
    statuses: Vec<Write>,
    expired: Vec<ObjectKey>,
    due: Option<Duration>,
}

pub async fn run(client: &Client, fleet: &Fleet) -> anyhow::Result<()> {
    let mut resync = ThrottledResync::new(fleet, "previews");
    let mut requeue_after = None;
    loop {
        let Plan { statuses, expired, due } =
            resync.next(requeue_after, |index| plan(index, Instant::now(), Timestamp::now())).await;
        let retry_statuses = write::send_all(client, statuses).await;
        let retry_deletion = write::each(expired, |ObjectKey { namespace, name }| async move {
            let previews = Api::<Preview>::namespaced(client.clone(), &namespace);
            write::attempt("Preview", &name, previews.delete(&name, &DeleteParams::default())).await
        })
        .await;
        requeue_after = [retry_statuses, retry_deletion, due].into_iter().flatten().min();
    }
}

fn plan(index: &Index, now: Instant, date: Timestamp) -> Plan {
    let mut plan = Plan::default();
    for (key, preview) in &index.previews {
        let expires = preview.created.saturating_add(PREVIEW_LIFETIME).unwrap_or(date);
        if expires <= date {
            plan.expired.push(key.clone());
            continue;
        }
        plan.due = plan.due.into_iter().chain([wait_for(expires, date)]).min();
        let answers = Map::from_iter(preview.open.keys().filter_map(|cluster| {
            let why = index.why_unanswered(key, preview, cluster, now)?;
            Some((cluster.clone(), json!(PreviewAnswer::unanswered(why))))
        }));
        plan.statuses.extend((!answers.is_empty()).then(|| Write {
            resource: ApiResource::erase::<Preview>(&()),
            namespace: Some(key.namespace.to_string()),
            name: key.name.to_string(),
            patch: json!({"status": {"answers": answers}}),
        }));
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preview_outside_the_policy_namespaces_is_refused_and_any_expires() {
        let (created, mut index) = (Timestamp::UNIX_EPOCH, Index::new("own".into()));
        let object = json!({
            "metadata": {"creationTimestamp": created, "generation": 1},
            "spec": {"policies": [], "clusters": [{"name": "east"}]},
        });
        let key = ObjectKey::new("tenant", "probe");
        let _ = index.put_preview(key.clone(), serde_json::from_value(object).ok(), &["berth-policies".into()]);

        let early = plan(&index, Instant::now(), created + Duration::from_secs(60));
        let answer = &early.statuses[0].patch["status"]["answers"]["east"];
        assert_eq!(answer["unanswered"], "the hub serves policies and Previews only from berth-policies");
        assert_eq!((early.expired.len(), early.due), (0, Some(Duration::from_mins(4))));
        assert_eq!(plan(&index, Instant::now(), created + PREVIEW_LIFETIME).expired, [key]);
    }
}
