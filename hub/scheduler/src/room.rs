//! The Footprints, and each cluster's answers to them.

use std::collections::HashMap;

use berth_crds::berth::{FootprintReport, FootprintSpec};

use crate::Key;

#[derive(Default)]
pub struct Room {
    pub footprints: HashMap<Key, (String, i64, Result<FootprintSpec, String>)>,
    pub answers: HashMap<String, Vec<FootprintReport>>,
}
