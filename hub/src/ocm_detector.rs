//! Notices Open Cluster Management's (OCM's) controllers by their Leases, and leaves to them what they control.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use berth_crds::{key::ObjectKey, manifest, ocm::ManagedCluster};
use berth_runtime::cache::{Cache, Change, Changes, Source, State};
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::{Api, Client, CustomResourceExt, api::ListParams};
use tokio::time::timeout;

use crate::options::{Controller, Options};

/// Each of Berth's controllers that OCM has too, and the Lease by which OCM's replicas elect their leader.
const LOCKS: [(Controller, &str); 2] =
    [(Controller::Placement, "placement-lock"), (Controller::Registration, "registration-controller-lock")];
/// The holder that an administrator writes into a Lease to hand its controller over.
const HANDED_OVER: &str = "berth";
/// How long OCM's leader may go on after its last renewal: its renew deadline and one retry, on single-node OpenShift.
const STEP_DOWN: SignedDuration = SignedDuration::from_secs(240 + 60);
/// How long a standby of OCM's may take to pick up a Lease that its leader has freed.
const HANDOVER: SignedDuration = SignedDuration::from_secs(60);
/// Where OCM's operator runs the controllers, except in hosted mode.
const NAMESPACE: &str = "open-cluster-management-hub";
const RECHECK: Duration = Duration::from_secs(1);

pub struct OcmDetector {
    changes: Changes<Lease>,
    locks: BTreeMap<ObjectKey, LeaseSpec>,
    /// Whether another product has installed the CRD of ManagedClusters.
    has_crds: bool,
}

impl OcmDetector {
    /// Returns once every Lease has been read.
    pub async fn find(client: &Client, cache: &Cache, options: &Options) -> anyhow::Result<Self> {
        let name = ManagedCluster::crd_name();
        let crd = Api::<Crd>::all(client.clone())
            .get_opt(name)
            .await
            .with_context(|| format!("cannot read the CRD {name}"))?;
        let has_crds = crd.is_some_and(|crd| !manifest::is_owned(&crd));
        let wanted = LOCKS.into_iter().filter(|(controller, _)| options.runs(*controller));
        let (mut locks, mut watches) = (BTreeMap::new(), Vec::new());
        for (_, name) in wanted {
            let named = format!("metadata.name={name}");
            if has_crds {
                let listed =
                    Api::<Lease>::all(client.clone()).list_metadata(&ListParams::default().fields(&named)).await;
                listed.with_context(|| {
                    format!(
                        "cannot tell whether Open Cluster Management runs here; let the hub list and watch the Lease \
                         {name} in all namespaces, as its chart does"
                    )
                })?;
            }
            let mut changes = cache.subscribe(Source::of::<Lease>().named(name).if_allowed());
            while let Some(change) =
                changes.next().await.filter(|change| !matches!(change, Change::State(State::Fresh)))
            {
                apply(&mut locks, change);
            }
            watches.push(changes);
        }
        Ok(Self { changes: Box::pin(stream::select_all(watches).chain(stream::pending())), locks, has_crds })
    }

    /// `asked`, without the controllers that are OCM's. It logs those.
    pub fn without_ocms_controllers(&self, asked: &Options) -> Options {
        let mut share = asked.with_controllers(self.controllers(asked));
        if share.controllers() != asked.controllers() {
            // OCM's operator would write its CRDs back.
            share.adopt_crds = false;
            let leases = Vec::from_iter(self.locks.keys().map(ObjectKey::to_string)).join(", ");
            tracing::warn!(
                leases,
                controllers = ?share.controllers(),
                "Open Cluster Management or ACM is on this hub, so Berth runs only these controllers. To take over \
                 Placements on purpose, hand the Lease placement-lock to Berth as docs/ocm.md says"
            );
        }
        share
    }

    fn controllers(&self, asked: &Options) -> Vec<Controller> {
        allowed_controllers(asked, &trusted(&self.locks, self.has_crds), Timestamp::now())
    }

    /// Returns when Berth may run other controllers than those of `running`.
    pub async fn changed(&mut self, asked: &Options, running: &Options) {
        while self.controllers(asked) == running.controllers() {
            if let Ok(Some(change)) = timeout(RECHECK, self.changes.next()).await {
                apply(&mut self.locks, change);
            }
        }
    }
}

fn apply(locks: &mut BTreeMap<ObjectKey, LeaseSpec>, change: Change<Lease>) {
    match change {
        Change::Upsert(lease) => _ = locks.insert(ObjectKey::of(&lease.metadata), lease.spec.unwrap_or_default()),
        Change::Remove(key) => _ = locks.remove(&key),
        Change::State(_) | Change::Unreadable(_) => {}
    }
}

/// Any tenant can make a Lease. So one outside OCM's namespace counts only if OCM is installed and has none there.
fn trusted(locks: &BTreeMap<ObjectKey, LeaseSpec>, has_crds: bool) -> BTreeMap<ObjectKey, LeaseSpec> {
    let may_be_hosted = has_crds && locks.keys().all(|key| &*key.namespace != NAMESPACE);
    let trusted = locks.iter().filter(|(key, _)| may_be_hosted || &*key.namespace == NAMESPACE);
    trusted.map(|(key, lock)| (key.clone(), lock.clone())).collect()
}

/// The controllers that Berth may run.
fn allowed_controllers(asked: &Options, locks: &BTreeMap<ObjectKey, LeaseSpec>, now: Timestamp) -> Vec<Controller> {
    // With flags that ask for a takeover, Berth yields only while OCM leads. Otherwise it also yields through OCM's
    // restarts, upgrades and outages.
    let is_deliberate = asked.adopt_crds || !asked.runs(Controller::Registration);
    let is_ocms = |lock: &LeaseSpec| {
        let within = |time| lock.renew_time.as_ref().is_some_and(|renewed| now.duration_since(renewed.0) < time);
        match lock.holder_identity.as_deref().unwrap_or_default() {
            HANDED_OVER => within(STEP_DOWN),
            "" => within(HANDOVER) || !is_deliberate,
            _ => within(STEP_DOWN) || !is_deliberate,
        }
    };
    let is_taken = |controller: Controller| match LOCKS.iter().find(|(own, _)| *own == controller) {
        Some((_, name)) => locks.iter().any(|(key, lock)| *key.name == **name && is_ocms(lock)),
        // It would add a version to CRDs that OCM's operator keeps.
        None => controller == Controller::V1alpha1 && !is_deliberate && locks.values().any(is_ocms),
    };
    asked.controllers().iter().copied().filter(|controller| !is_taken(*controller)).collect()
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;

    #[test]
    fn a_tenants_lease_stops_nothing() {
        let cases = [
            (&["shop"][..], false, &[][..]),
            (&[NAMESPACE, "shop"], true, &[NAMESPACE]),
            (&["hosted"], true, &["hosted"]),
        ];
        for (namespaces, has_crds, expected) in cases {
            let lock = |namespace: &&str| (ObjectKey::new(namespace, LOCKS[0].1), LeaseSpec::default());
            let trusted = trusted(&namespaces.iter().map(lock).collect(), has_crds);
            assert_eq!(Vec::from_iter(trusted.keys().map(|key| &*key.namespace)), expected);
        }
    }

    #[test]
    fn berth_runs_what_ocm_neither_leads_nor_may_come_back_to() {
        // The holder of each Lease and the seconds since its renewal, for placement and for registration.
        let (all, alone, adopt) = ("--grace=30s", "--controllers=placement", "--adopt-crds");
        let cases = [
            ("no OCM", all, [None, None], "Placement V1alpha1 Registration Policies"),
            ("OCM runs", all, [Some(("pod", 20)), Some(("pod", 20))], "Policies"),
            ("it restarts", all, [Some(("", 5)), Some(("", 5))], "Policies"),
            ("it is down", all, [Some(("pod", 9999)), Some(("pod", 9999))], "Policies"),
            ("only its scheduler runs", all, [Some(("pod", 20)), None], "Registration Policies"),
            ("its leader is stepping down", all, [Some(("berth", 299)), Some(("pod", 1))], "Policies"),
            ("it has handed over", all, [Some(("berth", 300)), Some(("pod", 1))], "Placement Policies"),
            ("a takeover while it leads", alone, [Some(("pod", 20)), None], ""),
            ("a takeover while it changes leaders", alone, [Some(("", 59)), None], ""),
            ("a takeover after it was stopped", alone, [Some(("", 60)), None], "Placement"),
            ("a takeover after it was killed", alone, [Some(("pod", 300)), None], "Placement"),
            (
                "all of it is stopped",
                adopt,
                [Some(("", 60)), Some(("", 60))],
                "Placement V1alpha1 Registration Policies",
            ),
            ("its registration runs on", adopt, [Some(("", 60)), Some(("pod", 1))], "Placement V1alpha1 Policies"),
        ];
        let now = Timestamp::UNIX_EPOCH;
        for (case, flag, leases, expected) in cases {
            let locks = LOCKS.iter().zip(leases).filter_map(|((_, name), lease)| {
                let (holder, age) = lease?;
                let renew_time = Some(MicroTime(now - SignedDuration::from_secs(age)));
                let key = ObjectKey::new(NAMESPACE, name);
                Some((key, LeaseSpec { holder_identity: Some(holder.into()), renew_time, ..LeaseSpec::default() }))
            });
            let running = allowed_controllers(&Options::parse_from(["berth-hub", flag]), &locks.collect(), now);
            assert_eq!(
                Vec::from_iter(running.iter().map(|controller| format!("{controller:?}"))).join(" "),
                expected,
                "{case}"
            );
        }
    }
}
