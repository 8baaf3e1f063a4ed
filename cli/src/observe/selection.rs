//! Which kinds each view reads and where, and whether a cluster or a dump is a hub's.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use berth_crds::kind::Kind;
use futures::future::try_join_all;

use crate::{
    access::{Reach, Reader},
    audit::ASSIGNMENT,
    hub_kinds::{BINDING, CLUSTER, DECISION, FLEET, FOOTPRINT, IMPORT, PAUSE, PLACEMENT, REPORT, SET},
    input::Document,
};

/// Each kind, with the only namespace in which the user may read it, if there is such a limit.
#[derive(Default)]
pub struct KindsToRead(pub BTreeMap<Kind, Option<String>>);

impl KindsToRead {
    /// The kinds that count the slots of Footprints are left out while none exists, unless `follows` asks for later
    /// changes too.
    pub async fn of_hub(reader: &Reader, further: &[Kind], follows: bool) -> Result<Self> {
        let mut kinds = Self::default();
        kinds.add(reader, FLEET.iter().chain(further)).await?;
        reader.require(&PLACEMENT)?;
        kinds.add_optional(reader, &[IMPORT, PAUSE]).await?;

        let has_footprints = optional(reader, &FOOTPRINT).await? != Reach::Everywhere { has_objects: false };
        if follows || has_footprints {
            let needed = [FOOTPRINT, SET, BINDING, DECISION];
            kinds.add_optional(reader, &needed).await?;
            // Slots that were counted from a part of these would be wrong.
            if !needed.iter().chain(&[CLUSTER, REPORT]).all(|kind| kinds.0.get(kind) == Some(&None)) {
                kinds.0.remove(&FOOTPRINT);
            }
        }
        Ok(kinds)
    }

    pub async fn of_managed_cluster(reader: &Reader) -> Result<Self> {
        let mut kinds = Self::default();
        kinds.add(reader, berth_rules::snapshot_kinds().chain([&ASSIGNMENT])).await?;
        reader.require(&Kind::POD)?;
        kinds.add_optional(reader, berth_rules::owner_kinds()).await?;
        Ok(kinds)
    }

    async fn add(&mut self, reader: &Reader, kinds: impl IntoIterator<Item = &Kind>) -> Result<()> {
        let found = kinds.into_iter().map(async |kind| anyhow::Ok((*kind, reader.reach(kind).await?)));
        self.keep(try_join_all(found).await?);
        Ok(())
    }

    /// A kind that is forbidden is left out, also for a reader that has no namespace to fall back to.
    pub async fn add_optional(&mut self, reader: &Reader, kinds: impl IntoIterator<Item = &Kind>) -> Result<()> {
        let new = kinds.into_iter().filter(|kind| !self.0.contains_key(kind));
        let found = try_join_all(new.map(async |kind| anyhow::Ok((*kind, optional(reader, kind).await?)))).await?;
        self.keep(found);
        Ok(())
    }

    fn keep(&mut self, found: Vec<(Kind, Reach)>) {
        self.0.extend(found.into_iter().filter_map(|(kind, reach)| match reach {
            Reach::Everywhere { .. } => Some((kind, None)),
            Reach::Namespace(namespace) => Some((kind, Some(namespace))),
            Reach::Nowhere => None,
        }));
    }

    /// A kind that is not served counts as empty. The documents are [packed](Document::packed).
    pub async fn fetch(&self, reader: &Reader) -> Result<Vec<Document>> {
        let lists = self.0.keys().map(|kind| reader.sift(kind, &|document| Some(document.packed())));
        Ok(try_join_all(lists).await?.into_iter().flatten().flatten().collect())
    }
}

async fn optional(reader: &Reader, kind: &Kind) -> Result<Reach> {
    reader.reach(kind).await.or_else(|error| reader.do_without(kind.plural, error).map(|()| Reach::Nowhere))
}

/// False for a managed cluster, and an error for one that is neither.
pub async fn is_hub(reader: &Reader) -> Result<bool> {
    if reader.serves(&CLUSTER).await? {
        Ok(true)
    } else if reader.serves(&ASSIGNMENT).await? {
        Ok(false)
    } else {
        bail!("this cluster is not a hub and has no agent; choose another with --context, or map it with --nodes")
    }
}

pub fn is_dump_of_hub(documents: &[Document], wants_nodes: bool) -> Result<bool> {
    let holds = |kind: &Kind| documents.iter().any(|document| kind.describes(&document.object));
    let has_nodes = documents.iter().any(|document| document.kind() == "Node");
    if wants_nodes || (has_nodes && !holds(&CLUSTER)) {
        ensure!(has_nodes, "the files hold no Node; add `kubectl get nodes -o yaml` to the dump");
        return Ok(false);
    }
    ensure!(FLEET.iter().any(holds), "the files hold no ManagedCluster, Placement, policy or Node; dump one of these");
    Ok(true)
}
