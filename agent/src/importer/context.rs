//! What all of the importer's tasks share.

use berth_crds::berth::Mode;
use kube::Client;

use super::{hub::HubLink, options::Options, upgrades::Upgrades};

pub struct Context {
    /// For the hosting cluster.
    pub client: Client,
    pub options: Options,
    /// The hosting cluster's own.
    pub max_mode: Mode,
    pub hub: HubLink,
    pub upgrades: Upgrades,
}
