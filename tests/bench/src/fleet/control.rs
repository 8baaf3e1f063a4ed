//! The phases in which an operator stops the fleet, and in which its moves fill the history.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_sandbox::wait_for;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    FLEET_TIMEOUT, Fleet,
    agent::{Hub, MAX_MOVING, MoveRound},
    changing,
    seed::POLICY_NAMESPACE,
    usage::Phase,
};
use crate::measure::Figures;

const DAYS: usize = 30;

impl Fleet {
    pub(super) async fn pause(&mut self, figures: &mut Figures) -> Result<()> {
        // Events about the restart may still be on their way.
        sleep(Duration::from_secs(3)).await;
        let phase = Phase::begin("A Pause is made, and every agent confirms it", &self.plane, &self.hub).await?;
        let began = phase.began;
        self.plane
            .apply("{apiVersion: berth.dev/v1alpha1, kind: Pause, metadata: {name: all}, spec: {reason: test}}")
            .await?;
        let delivered = self.delivered_with(0..self.clusters, |held| held.is_restricted).await? - began;
        wait_for("every cluster to confirm the Pause", FLEET_TIMEOUT, async || {
            let confirmed = self.plane.get("Pause", "all").await?["status"]["confirmed"].take();
            ensure!(confirmed == self.clusters, "{confirmed} have");
            Ok(())
        })
        .await?;
        let confirmed = began.elapsed();
        // A write for each cluster would go on after the last confirmation.
        sleep(Duration::from_secs(5)).await;
        let usage = phase.end(&self.plane, figures).await?;
        figures.at_most("Pause until at every agent", delivered.as_secs_f64(), 2.0, "s");
        figures.note("Pause until its status has every confirmation", confirmed.as_secs_f64(), "s");
        figures.at_most("Pause, writes other than of Leases", usage.writes, 50.0, "");
        self.plane.delete("Pause", "all").await?;
        self.delivered_with(0..self.clusters, |held| !held.is_restricted).await.map(drop)
    }

    pub(super) async fn stricter_edit(&mut self, figures: &mut Figures) -> Result<()> {
        let groups = json!({"decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": "10%"}}});
        self.plane.patch("Placement", &format!("{POLICY_NAMESPACE}/production"), json!({"spec": groups})).await?;
        self.plane.patch("NodePlacement", &changing(), json!({"spec": {"mode": "Evict"}})).await?;
        self.delivered_with(0..self.selected, |held| held.may_evict).await?;
        self.confirmed().await?;

        let phase = Phase::begin("A progressive edit lowers the mode to Audit", &self.plane, &self.hub).await?;
        let (began, rollout) = (phase.began, json!({"type": "ProgressivePerGroup", "minSuccessTime": "1h"}));
        self.catch_up();
        self.plane.patch("NodePlacement", &changing(), json!({"spec": {"mode": "Audit", "rollout": rollout}})).await?;
        let stopped = self.delivered_with(0..self.selected, |held| !held.may_evict).await? - began;
        let reached = wait_for("the first group to confirm", FLEET_TIMEOUT, async || {
            let updated = self.plane.get("NodePlacement", &changing()).await?["status"]["rollout"]["updated"].take();
            let compliant = self.compliant().await?;
            ensure!(compliant > 0 && updated == compliant, "{compliant} of {updated} have");
            Ok(compliant)
        })
        .await?;
        phase.end(&self.plane, figures).await?;
        figures.at_most("Clusters that have the edit itself", reached as f64, self.selected as f64 / 5.0, "");
        figures.at_most("Stricter edit until no agent may evict", stopped.as_secs_f64(), 2.0, "s");
        Ok(())
    }

    /// Each day's moves are under way all at once, in as many clusters.
    pub async fn history(&mut self, hub: &Hub, clusters: usize, figures: &mut Figures) -> Result<()> {
        let daily = clusters.min(MAX_MOVING);
        let title = format!("{daily} moves are reported {DAYS} times");
        let phase = Phase::begin(&title, &self.plane, &self.hub).await?;
        for (day, has_ended) in (0..DAYS).flat_map(|day| [(day, false), (day, true)]) {
            hub.moves.send_replace(MoveRound { agents: daily, day, has_ended });
            timeout(FLEET_TIMEOUT, hub.recorded.acquire_many(daily as u32)).await??.forget();
        }
        phase.end(&self.plane, figures).await?;
        let pages = self.plane.list("HistoryPage", "").await?;
        let entries = pages.iter().filter_map(|page| page["entries"].as_array()).flatten();
        let moved = entries.filter(|entry| entry["result"] == "Moved").count();
        ensure!(moved == DAYS * daily, "the history has {moved} moves");
        let bytes: usize = pages.iter().map(|page| page.to_string().len()).sum();
        figures.note("History, pages", pages.len() as f64, "");
        figures.at_most("History, as JSON", bytes as f64 / f64::from(1 << 20), 20.0, "MiB");
        Ok(())
    }
}
