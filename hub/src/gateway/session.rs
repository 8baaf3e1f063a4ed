//! What the parts of one agent's stream share.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::AtomicBool},
};

use berth_crds::berth::Link;
use berth_runtime::pki::AgentIdentity;
use jiff::Timestamp;
use tokio::sync::watch;
use tonic::Status;

use super::{admit, context::Gateway};
use crate::fleet::Affected;

pub struct Session {
    pub gateway: Arc<Gateway>,
    pub identity: AgentIdentity,
    pub address: Option<IpAddr>,
    /// Changes whenever anything arrives from the agent.
    pub heard: watch::Receiver<()>,
    /// The stream as its ClusterReport describes it, without any failure. It does not change.
    pub link: Link,
    /// Whether the ClusterReport is known to have named this stream.
    pub has_claimed_report: AtomicBool,
}

impl Session {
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
