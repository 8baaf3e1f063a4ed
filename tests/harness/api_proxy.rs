//! A loopback proxy between a server and its API server. It knows each open watch, and can make those of one resource fail
//! or its writes wait.

use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, Uri, header::HOST};
use axum::response::{IntoResponse, Response};
use berth_sandbox::{Objects, Port, Server};
use futures::StreamExt;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch {
    /// As in `pods` or `nodeplacements.berth.dev`.
    pub resource: String,
    pub namespace: Option<String>,
    /// Its label and field selectors.
    pub selectors: Vec<String>,
}

impl Watch {
    fn of(uri: &Uri) -> Option<Self> {
        let parameters = Vec::from_iter(uri.query()?.split('&'));
        if !parameters.contains(&"watch=true") {
            return None;
        }
        let (group, rest) = match Vec::from_iter(uri.path().split('/')).as_slice() {
            ["", "api", _, rest @ ..] => (String::new(), rest.to_vec()),
            ["", "apis", group, _, rest @ ..] => (format!(".{group}"), rest.to_vec()),
            _ => return None,
        };
        Some(Self {
            resource: format!("{}{group}", rest.last()?),
            namespace: (rest.len() == 3).then(|| rest[1].to_owned()),
            selectors: parameters.into_iter().filter(|pair| pair.contains("Selector=")).map(String::from).collect(),
        })
    }

    /// Whether it gets every event that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.resource == other.resource
            && (self.namespace.is_none() || self.namespace == other.namespace)
            && self.selectors.iter().all(|selector| other.selectors.contains(selector))
    }
}

struct Shared {
    upstream: kube::Client,
    failing: watch::Sender<Option<String>>,
    held: watch::Sender<Option<String>>,
    watches: Mutex<Vec<Weak<Watch>>>,
    writes: Mutex<Vec<String>>,
}

pub struct ApiProxy {
    shared: Arc<Shared>,
    _port: Port,
    _task: JoinSet<()>,
}

impl ApiProxy {
    /// Passes requests on with the credentials that `server` has. It uses the proxy from its next start.
    pub async fn insert(server: &mut Server) -> Result<Self> {
        server.authorize().await?;
        let direct = Path::new(server.flags().value("--kubeconfig").unwrap()).to_owned();
        let upstream = Objects::connect(&direct).await?.client();
        let shared = Arc::new(Shared {
            upstream,
            failing: watch::Sender::default(),
            held: watch::Sender::default(),
            watches: Mutex::default(),
            writes: Mutex::default(),
        });

        let port = Port::reserve()?;
        let listener = TcpListener::bind(port.address()).await?;
        let router = axum::Router::new().fallback(forward).with_state(shared.clone());
        let listener = axum::serve::ListenerExt::tap_io(listener, |socket| _ = socket.set_nodelay(true));
        let mut task = JoinSet::new();
        task.spawn(async move { axum::serve(listener, router).await.unwrap() });

        let kubeconfig = direct.with_extension(format!("{}.kubeconfig", port.address().port()));
        let config = json!({
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{port}")}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
        });
        std::fs::write(&kubeconfig, config.to_string())?;
        server.set_flags(&[format!("--kubeconfig={}", kubeconfig.display())]);
        Ok(Self { shared, _port: port, _task: task })
    }

    /// Ends the watches of this resource, and refuses new ones until this is called again. Other requests still work.
    pub fn fail_watches(&self, resource: Option<&str>) {
        self.shared.failing.send_replace(resource.map(String::from));
    }

    /// Keeps the writes to this resource waiting, until this is called again.
    pub fn hold_writes(&self, plural: Option<&str>) {
        self.shared.held.send_replace(plural.map(|plural| format!("/{plural}")));
    }

    /// The paths that have been written to since the last call.
    pub fn take_writes(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.writes.lock().unwrap())
    }

    pub fn open_watches(&self) -> Vec<Watch> {
        let mut watches = self.shared.watches.lock().unwrap();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.iter().filter_map(Weak::upgrade).map(Arc::unwrap_or_clone).collect()
    }
}

async fn forward(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let watch = Watch::of(&head.uri).map(Arc::new);
    let mut failing = shared.failing.subscribe();
    if watch.as_ref().is_some_and(|watch| failing.borrow().as_ref() == Some(&watch.resource)) {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    if !head.method.is_safe() {
        shared.writes.lock().unwrap().push(head.uri.path().into());
        let may_pass = |held: &Option<String>| held.as_ref().is_none_or(|held| !head.uri.path().contains(held));
        drop(shared.held.subscribe().wait_for(may_pass).await);
    }
    head.headers.remove(HOST);
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    let Ok(response) = shared.upstream.send(Request::from_parts(head, body.into())).await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    let Some(watch) = watch.filter(|_| response.status().is_success()) else { return response.map(Body::new) };
    shared.watches.lock().unwrap().push(Arc::downgrade(&watch));
    let failure = async move { drop(failing.wait_for(|failing| failing.as_ref() == Some(&watch.resource)).await) };
    response.map(|body| Body::from_stream(Body::new(body).into_data_stream().take_until(failure)))
}
