//! Says which objects a subscriber wants, and builds the requests for them.

use std::time::Duration;

use http::Request as HttpRequest;
use kube::{
    Resource,
    api::{ApiResource, ListParams, WatchParams},
    core::{Request, request::Error},
};

use super::failure::Cause;

/// A page is held whole while it is read, so this sets the peak of memory at a start.
const DEFAULT_PAGE_SIZE: u32 = 125;

#[derive(Clone, Debug)]
pub struct Source {
    pub(super) collection: Collection,
    pub(super) page_size: u32,
    /// The one failure that does not make the subscriber Stale.
    pub(super) tolerated: Option<Cause>,
}

impl Source {
    /// All objects of a kind, in all namespaces.
    pub fn of<K: Resource<DynamicType = ()>>() -> Self {
        Self::dynamic(&ApiResource::erase::<K>(&()))
    }

    pub fn dynamic(resource: &ApiResource) -> Self {
        let ApiResource { group, version, plural, .. } = resource.clone();
        let collection = Collection { group, version, plural, ..Collection::default() };
        Self { collection, page_size: DEFAULT_PAGE_SIZE, tolerated: None }
    }

    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.collection.namespace = Some(namespace.into());
        self
    }

    pub fn labels(mut self, selector: &str) -> Self {
        self.collection.labels = selector.into();
        self
    }

    pub fn fields(mut self, selector: &str) -> Self {
        self.collection.fields = selector.into();
        self
    }

    pub fn named(self, name: &str) -> Self {
        self.fields(&format!("metadata.name={name}"))
    }

    pub fn page_size(self, page_size: u32) -> Self {
        Self { page_size, ..self }
    }

    /// For a kind whose CRD may be absent, come later or go away. While it is absent, the subscriber is Fresh and empty.
    /// With the permission to watch CRDs its arrival is noticed at once, and otherwise within seconds.
    pub fn if_served(self) -> Self {
        Self { tolerated: Some(Cause::NotServed), ..self }
    }

    /// For objects whose Role may be missing. While they are forbidden, what was last read counts as Fresh.
    pub fn if_allowed(self) -> Self {
        Self { tolerated: Some(Cause::Forbidden), ..self }
    }
}

/// How much of each object a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Detail {
    Metadata,
    Whole,
}

/// The objects of one watch. Subscribers with equal collections share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Collection {
    group: String,
    version: String,
    plural: String,
    namespace: Option<String>,
    labels: String,
    fields: String,
}

type Built = Result<HttpRequest<Vec<u8>>, Error>;

impl Collection {
    /// As in `pods` or `nodeplacements.berth.dev`.
    pub fn resource(&self) -> String {
        match &*self.group {
            "" => self.plural.clone(),
            group => format!("{}.{group}", self.plural),
        }
    }

    fn request(&self) -> Request {
        let Self { group, version, plural, .. } = self;
        let api = if group.is_empty() { format!("api/{version}") } else { format!("apis/{group}/{version}") };
        Request::new(match &self.namespace {
            Some(namespace) => format!("/{api}/namespaces/{namespace}/{plural}"),
            None => format!("/{api}/{plural}"),
        })
    }

    fn selectors(&self) -> (Option<String>, Option<String>) {
        let given = |selector: &String| (!selector.is_empty()).then(|| selector.clone());
        (given(&self.labels), given(&self.fields))
    }

    pub fn page(&self, detail: Detail, limit: u32, continue_token: Option<String>) -> Built {
        let (label_selector, field_selector) = self.selectors();
        let params =
            ListParams { label_selector, field_selector, limit: Some(limit), continue_token, ..ListParams::default() };
        match detail {
            Detail::Metadata => self.request().list_metadata(&params),
            Detail::Whole => self.request().list(&params),
        }
    }

    /// The cheapest list that tells the current `resourceVersion`. A selector would make the API server search, but
    /// RBAC may allow only one name.
    pub fn version_probe(&self) -> Built {
        let field_selector = self.selectors().1.filter(|fields| fields.starts_with("metadata.name="));
        self.request().list_metadata(&ListParams { field_selector, limit: Some(1), ..ListParams::default() })
    }

    pub fn watch(&self, detail: Detail, after: u64, timeout: Duration) -> Built {
        let (label_selector, field_selector) = self.selectors();
        let timeout = timeout.as_secs().try_into().ok();
        let params = WatchParams { label_selector, field_selector, timeout, ..WatchParams::default() };
        match detail {
            Detail::Metadata => self.request().watch_metadata(&params, &after.to_string()),
            Detail::Whole => self.request().watch(&params, &after.to_string()),
        }
    }
}
