//! What the parts of one agent's stream share.

use std::{
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError, atomic::AtomicBool},
};

use berth_crds::berth::Link;
use berth_runtime::pki::AgentIdentity;
use jiff::Timestamp;
use tokio::sync::watch;
use tonic::Status;

use super::{admit, confirmations::Stop, context::Gateway};
use crate::fleet::{Affected, PauseId, cluster_hash};

pub struct Session {
    pub gateway: Arc<Gateway>,
    pub identity: AgentIdentity,
    pub address: Option<IpAddr>,
    /// Changes whenever anything arrives from the agent.
    pub heard: watch::Receiver<()>,
    /// The stream as its ClusterReport describes it, without any failure and without `capabilities`. It does not change.
    pub link: Link,
    pub capabilities: Arc<[String]>,
    pub wants_report_answers: bool,
    /// Whether the ClusterReport is known to have named this stream.
    pub has_claimed_report: AtomicBool,
    /// The serial of the last restrictions that were sent, and the Pauses in them that the agent has yet to confirm.
    pub unconfirmed: Mutex<(u64, Vec<PauseId>)>,
}

impl Session {
    /// Notes that restrictions with these Pauses are about to be sent, and returns their serial.
    pub fn await_confirmation(&self, pauses: Vec<PauseId>) -> u64 {
        let mut unconfirmed = self.unconfirmed.lock().unwrap_or_else(PoisonError::into_inner);
        *unconfirmed = (unconfirmed.0 + 1, pauses);
        unconfirmed.0
    }

    /// An earlier serial counts for nothing, since the agent goes on to confirm the last.
    pub fn confirm(&self, serial: u64) {
        let mut unconfirmed = self.unconfirmed.lock().unwrap_or_else(PoisonError::into_inner);
        if unconfirmed.0 == serial {
            self.note_stop(&std::mem::take(&mut unconfirmed.1), Stop::Confirmed);
        }
    }

    pub fn note_stop(&self, pauses: &[PauseId], stop: Stop) {
        let cluster = cluster_hash::of_name(&self.identity.cluster, &self.identity.uid);
        self.gateway.confirmations.add(pauses, cluster, stop);
    }

    /// Fails if the agent may no longer hold this stream.
    pub fn check(&self) -> Result<(), Status> {
        let AgentIdentity { cluster, uid, key, expires } = &self.identity;
        self.gateway.ensure_observing()?;
        if admit::key(&self.gateway.fleet.read(), cluster, key)? != *uid {
            return Err(Status::unauthenticated(format!(
                "the certificate is for a former cluster {cluster}; renew it"
            )));
        }
        if Timestamp::now() >= *expires {
            return Err(Status::unauthenticated("the certificate has expired; renew it"));
        }
        Ok(())
    }
}

/// While this is held, the cluster does not count as lost, although its report does not name the stream yet.
pub struct Arrival<'a>(&'a Session);

impl<'a> Arrival<'a> {
    pub fn new(session: &'a Session) -> Self {
        session.gateway.fleet.read().arrivals.begin(&session.identity.cluster);
        session.gateway.fleet.notify(Affected::CONTROLLERS_ONLY);
        Self(session)
    }
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        let fleet = &self.0.gateway.fleet;
        fleet.read().arrivals.end(&self.0.identity.cluster);
        fleet.notify(Affected::CONTROLLERS_ONLY);
    }
}
