//! The phases in which a hub replica is killed.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail, ensure};
use berth_crds::{berth::ClusterReport, condition, ocm::ManagedCluster};
use berth_runtime::cache::{Cache, Change, Source, State};
use berth_runtime::health::Health;
use berth_sandbox::{Server, wait_for};
use futures::StreamExt;
use kube::{Api, ResourceExt, api::ListParams};

use super::{AVAILABLE, FLEET_TIMEOUT, Fleet, agent, leads, usage::Phase};
use crate::measure::Figures;

impl Fleet {
    /// The leader has the agents with even numbers. They all move to the other replica.
    pub(super) async fn lose_leader(
        &mut self,
        standby: Server,
        target: &agent::Hub,
        figures: &mut Figures,
    ) -> Result<()> {
        let replace = |hub: &mut Server| {
            hub.kill();
            target.addresses.send_replace(vec![standby.port.to_string()]);
            *hub = standby;
            Ok(())
        };
        self.recover("The leader is lost, and the other replica takes over", 2, replace, figures).await
    }

    /// For a fleet that one replica cannot hold. Returns the former leader, which runs again and has its agents back.
    pub(super) async fn restart_leader(&mut self, mut other: Server, figures: &mut Figures) -> Result<Server> {
        let swap = |hub: &mut Server| {
            hub.kill();
            // The other replica has then seen the Lease's last version first, and so is the first to take it.
            std::thread::sleep(Duration::from_secs(3));
            hub.start()?;
            std::mem::swap(hub, &mut other);
            Ok(())
        };
        self.recover("The leader is killed and started again, and the other replica leads", 2, swap, figures).await?;
        Ok(other)
    }

    pub(super) async fn restart(&mut self, figures: &mut Figures) -> Result<()> {
        self.recover("The only replica is killed and started again", 1, |hub| hub.start(), figures).await
    }

    /// `kill` ends the leader and leaves another in its place. That breaks the stream of every `nth` agent.
    async fn recover(
        &mut self,
        title: &str,
        nth: usize,
        kill: impl FnOnce(&mut Server) -> Result<()>,
        figures: &mut Figures,
    ) -> Result<()> {
        let reports = Api::<ClusterReport>::all(self.plane.client());
        let killed_replica = reports.get(&agent::name(0)).await?.spec.link.replica;
        let cache = Cache::new(self.plane.client(), &Health::default());
        let mut events = cache.subscribe::<ManagedCluster>(Source::of::<ManagedCluster>());
        while !matches!(events.next().await, Some(Change::State(State::Fresh))) {}
        let (mut unknown, mut tainted) = (BTreeSet::new(), BTreeSet::new());
        let observe = async {
            while let Some(change) = events.next().await {
                if let Change::Upsert(cluster) = change {
                    unknown.extend((!is_available(&cluster)).then(|| cluster.name_any()));
                    tainted.extend((!cluster.spec.taints.is_empty()).then(|| cluster.name_any()));
                }
            }
        };
        let recover = async {
            self.catch_up();
            let mut phase = Phase::begin(title, &self.plane, &self.hub).await?;
            let killed = phase.began;
            kill(&mut self.hub)?;
            phase.follow(&self.hub)?;
            self.hub.wait_ready().await?;
            let connected = self.delivered((0..self.clusters).step_by(nth)).await? - killed;
            self.available().await?;
            // A replica counts another's reports as live for some seconds after its death.
            wait_for("every report to name a hub that runs", FLEET_TIMEOUT, async || {
                let listed = reports.list(&ListParams::default()).await?;
                let links = listed.iter().map(|report| &report.spec.link);
                let live = links.filter(|link| link.connected && link.replica != killed_replica);
                ensure!(live.count() == self.clusters, "some do not");
                Ok(())
            })
            .await?;
            let recorded = killed.elapsed();
            phase.end(&self.plane, figures).await?;
            // A replica that does not lead yet could not have tainted anything.
            leads(&self.hub).await?;
            self.confirmed().await?;
            anyhow::Ok([connected, recorded].map(|time| time.as_secs_f64()))
        };
        let [connected, recorded] = tokio::select! {
            times = recover => times?,
            () = observe => bail!("the watch of clusters has ended"),
        };
        figures.at_most("Kill until every agent has its snapshot", connected, 60.0, "s");
        figures.at_most("Kill until the hub has every cluster's report again", recorded, 60.0, "s");
        figures.at_most("Clusters that went Unknown", unknown.len() as f64, 0.0, "");
        figures.at_most("Clusters that were tainted", tainted.len() as f64, 0.0, "");
        Ok(())
    }
}

fn is_available(cluster: &ManagedCluster) -> bool {
    cluster.status.as_ref().is_some_and(|status| condition::is_true(&status.conditions, AVAILABLE))
}
