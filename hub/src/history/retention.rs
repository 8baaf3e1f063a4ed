//! Deletes the HistoryPages that are past the retention, and the oldest of a topic that has too many.

use std::time::Duration;

use berth_crds::berth::{HistoryPage, TOPIC_LABEL, Topic};
use berth_runtime::api::{self, with_timeout};
use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams},
};
use tokio::time::sleep;

use super::{History, page, recorder::dropped_entry};

const LONGEST_INTERVAL: Duration = Duration::from_mins(10);

/// A full page has 32 KiB, so this keeps etcd's share to about 64 MiB for moves, and 16 MiB for each other topic.
fn max_pages(topic: Topic) -> usize {
    if topic == Topic::Moves { 2000 } else { 500 }
}

pub async fn run(client: &Client, history: &History, retention: Duration) -> anyhow::Result<()> {
    let pages = Api::<HistoryPage>::all(client.clone());
    loop {
        for topic in Topic::ALL {
            if let Err(error) = prune(&pages, history, topic, retention).await {
                tracing::warn!(error = api::describe(&error), "cannot delete old history");
            }
        }
        sleep((retention / 10).clamp(Duration::from_secs(1), LONGEST_INTERVAL)).await;
    }
}

async fn prune(pages: &Api<HistoryPage>, history: &History, topic: Topic, retention: Duration) -> kube::Result<()> {
    let of_topic = ListParams::default().labels(&format!("{TOPIC_LABEL}={}", topic.label()));
    let listed = with_timeout(pages.list_metadata(&of_topic)).await?;
    let ages = listed
        .iter()
        .filter_map(|page| {
            Some((page::begun(&page.name_any()).or(page.creation_timestamp().map(|time| time.0))?, page.name_any()))
        })
        .collect();
    let (expired, surplus) = to_delete(ages, max_pages(topic), retention, Timestamp::now());
    if !surplus.is_empty() {
        let mut count = 0;
        for name in &surplus {
            count += with_timeout(pages.get_opt(name)).await?.map_or(0, |page| page.spec.entries.len() as u32);
        }
        let why = format!("the oldest on {} had to go early, since there were too many", topic.label());
        history.record_and_wait(topic, vec![dropped_entry(count, &why, Timestamp::now())]).await;
    }
    for name in expired.iter().chain(&surplus) {
        api::ignore_not_found(with_timeout(pages.delete(name, &DeleteParams::default())).await)?;
    }
    Ok(())
}

/// Takes each page's time of creation and name. Returns those that have expired, and those that must go early.
fn to_delete(
    mut pages: Vec<(Timestamp, String)>,
    max_pages: usize,
    retention: Duration,
    now: Timestamp,
) -> (Vec<String>, Vec<String>) {
    pages.sort();
    let oldest_kept = now.saturating_sub(retention + page::span(retention)).unwrap_or(Timestamp::MIN);
    let expired = pages.partition_point(|(created, _)| *created < oldest_kept);
    let surplus = (pages.len() - expired).saturating_sub(max_pages);
    let mut names = pages.into_iter().map(|(_, name)| name);
    (names.by_ref().take(expired).collect(), names.take(surplus).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_goes_once_its_newest_entry_may_be_past_the_retention_or_there_are_too_many() {
        let day = |days: u64| Duration::from_hours(24 * days);
        let now = Timestamp::UNIX_EPOCH + day(100);
        let pages = [1, 32, 31, 30, 2].map(|age| (now - day(age), age.to_string())).to_vec();
        assert_eq!(to_delete(pages.clone(), 4, day(30), now), (vec!["32".into()], vec![]));
        assert_eq!(to_delete(pages, 2, day(30), now), (vec!["32".into()], vec!["31".into(), "30".into()]));
    }
}
