//! Reads a cluster as far as the user's permissions go, and remembers what they have hidden.
//!
//! An application team may read one namespace. So a kind that is forbidden in the whole cluster is read in that
//! namespace, and one that is forbidden there too is left out. The answer then says what it could not see.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, bail};
use berth_crds::{kind::Kind, names};
use kube::{Client, api::ListParams};
use serde::Serialize;

use crate::{
    connection::{self, Forbidden, failed, resource},
    input::{Document, Sieve},
    output::Tone,
};

const OTHER_NAMESPACES: &str = "other namespaces";

/// The resources that the user may not read, and `other namespaces` if some could be read in only one.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Unseen(BTreeSet<&'static str>);

impl Unseen {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn hides(&self, kind: &Kind) -> bool {
        self.0.contains(kind.plural)
    }

    pub fn hides_other_namespaces(&self) -> bool {
        self.0.contains(OTHER_NAMESPACES)
    }

    /// The part that matters to an answer which reads only these kinds.
    pub fn among(&self, kinds: &[Kind]) -> Self {
        let matters = |name: &&str| *name == OTHER_NAMESPACES || kinds.iter().any(|kind| kind.plural == *name);
        Self(self.0.iter().copied().filter(matters).collect())
    }

    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(ToString::to_string).collect()
    }

    /// The last paragraph of an answer. It has no lines if nothing is hidden.
    pub fn lines(&self) -> Vec<String> {
        let sentence = format!("You may not read these, so they are left out: {}.", self.names().join(", "));
        if self.is_empty() { Vec::new() } else { vec![String::new(), Tone::Faint.paint(&sentence)] }
    }
}

/// Where the objects of a kind can be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Also for a kind that is not served. `has_objects` is then false.
    Everywhere {
        has_objects: bool,
    },
    Namespace(String),
    Nowhere,
}

/// Its clones share what is hidden.
#[derive(Clone)]
pub struct Reader {
    pub client: Client,
    /// Without it, a kind that is forbidden is an error.
    fallback: Option<String>,
    /// The refusal that each hidden resource got.
    hidden: Arc<Mutex<BTreeMap<&'static str, Forbidden>>>,
    /// The kinds that are forbidden in the whole cluster.
    narrowed: Arc<Mutex<BTreeSet<Kind>>>,
}

impl Reader {
    pub fn new(client: Client, fallback: Option<&str>) -> Self {
        Self { client, fallback: fallback.map(String::from), hidden: Arc::default(), narrowed: Arc::default() }
    }

    /// Falls back to `namespace`, or else to the context's.
    pub fn near(client: Client, namespace: Option<&str>) -> Self {
        let fallback = namespace.unwrap_or(client.default_namespace()).to_owned();
        Self::new(client, Some(&fallback))
    }

    /// The namespace that it falls back to.
    pub fn namespace(&self) -> &str {
        self.fallback.as_deref().unwrap_or_default()
    }

    pub fn unseen(&self) -> Unseen {
        Unseen(self.hidden().keys().copied().collect())
    }

    /// Fails if a kind has turned out to be hidden, without which there is no answer at all.
    pub fn require(&self, kind: &Kind) -> Result<()> {
        self.hidden().get(kind.plural).map_or(Ok(()), |refusal| Err(refusal.clone().into()))
    }

    /// Fails if anything has turned out to be hidden.
    pub fn require_all(&self) -> Result<()> {
        self.hidden().values().next().map_or(Ok(()), |refusal| Err(refusal.clone().into()))
    }

    /// Whether the kind could be read in one namespace at most.
    pub fn has_narrowed(&self, kind: &Kind) -> bool {
        self.narrowed.lock().unwrap_or_else(PoisonError::into_inner).contains(kind)
    }

    /// Notes that a resource is left out, if `error` says that it is forbidden. Any other error is returned.
    pub fn do_without(&self, resource: &'static str, error: anyhow::Error) -> Result<()> {
        self.hidden().insert(resource, error.downcast()?);
        Ok(())
    }

    /// The objects that match the kind's selectors, as far as they may be read. `None` if it is not served.
    pub async fn list(&self, kind: &Kind) -> Result<Option<Vec<Document>>> {
        self.sift(kind, &Some).await
    }

    /// The same, without the objects that `sieve` takes.
    pub async fn sift(&self, kind: &Kind, sieve: Sieve<'_>) -> Result<Option<Vec<Document>>> {
        let refusal = match connection::list_kind_in(&self.client, kind, None, sieve).await {
            Err(error) => error.downcast()?,
            listed => return listed,
        };
        if *kind == Kind::NAMESPACE
            && let Some(own) = self.own_namespace().await
        {
            self.hidden().insert(OTHER_NAMESPACES, refusal);
            return Ok(Some(vec![own]));
        }
        match self.narrow(kind, refusal).await? {
            Reach::Namespace(namespace) => connection::list_kind_in(&self.client, kind, Some(&namespace), sieve).await,
            Reach::Nowhere => Ok(Some(Vec::new())),
            Reach::Everywhere { .. } => Ok(None),
        }
    }

    /// Finds that out without listing the objects.
    pub async fn reach(&self, kind: &Kind) -> Result<Reach> {
        match self.has_objects(kind, None).await {
            Ok(found) => Ok(Reach::Everywhere { has_objects: found == Some(true) }),
            Err(error) => self.narrow(kind, error.downcast()?).await,
        }
    }

    /// It needs no permission for the kind.
    pub async fn serves(&self, kind: &Kind) -> Result<bool> {
        match self.has_objects(kind, None).await {
            Err(error) if error.is::<Forbidden>() => Ok(self.is_namespaced(kind).await?.is_some()),
            found => Ok(found?.is_some()),
        }
    }

    fn hidden(&self) -> MutexGuard<'_, BTreeMap<&'static str, Forbidden>> {
        self.hidden.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a kind that is forbidden in the whole cluster.
    async fn narrow(&self, kind: &Kind, refusal: Forbidden) -> Result<Reach> {
        // The API server checks permissions first, so it may forbid a kind that it does not even serve.
        let Some(is_namespaced) = self.is_namespaced(kind).await? else {
            return Ok(Reach::Everywhere { has_objects: false });
        };
        let Some(namespace) = &self.fallback else {
            bail!(Forbidden(format!("{}; name your own namespace with -n", refusal.0)));
        };
        names::dns_label(namespace).context("--namespace")?;
        self.narrowed.lock().unwrap_or_else(PoisonError::into_inner).insert(*kind);
        let found =
            if is_namespaced { self.has_objects(kind, Some(namespace)).await } else { Err(refusal.clone().into()) };
        match found {
            Ok(_) => {
                self.hidden().insert(OTHER_NAMESPACES, refusal);
                Ok(Reach::Namespace(namespace.clone()))
            }
            Err(error) => self.do_without(kind.plural, error).map(|()| Reach::Nowhere),
        }
    }

    /// A RoleBinding can let a user get its own Namespace, but not list any.
    async fn own_namespace(&self) -> Option<Document> {
        let resource = resource(&Kind::NAMESPACE);
        let own = connection::api(&self.client, &resource, None).get(self.fallback.as_ref()?).await;
        connection::document(&resource, own.ok()?).ok()
    }

    /// `None` if the kind is not served.
    async fn has_objects(&self, kind: &Kind, namespace: Option<&str>) -> Result<Option<bool>> {
        let api = connection::api(&self.client, &resource(kind), namespace);
        match api.list_metadata(&ListParams::default().limit(1)).await {
            Ok(first) => Ok(Some(!first.items.is_empty())),
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            Err(error) => Err(failed(&format!("list {}", kind.plural), error)),
        }
    }

    /// From the API server's discovery, which every user may read. `None` if the kind is not served.
    async fn is_namespaced(&self, kind: &Kind) -> Result<Option<bool>> {
        let served = match kind.group {
            "" => self.client.list_core_api_resources(kind.version).await,
            _ => self.client.list_api_group_resources(&kind.api_version()).await,
        };
        match served {
            Ok(served) => {
                Ok(served.resources.iter().find(|known| known.name == kind.plural).map(|known| known.namespaced))
            }
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            Err(error) => Err(failed(&format!("list {}", kind.plural), error)),
        }
    }
}
