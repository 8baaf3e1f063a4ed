//! An API server in memory for the unit tests. It serves lists, watches and the agent's writes under paused time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use berth_crds::berth::Mode;
use berth_runtime::{
    cache::Cache,
    fake::{FakeApi, Reply, Request},
    health::Health,
};
use http::Method;
use kube::Client;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};

use crate::{
    cache::{AssignmentCache, follow_assignments},
    channels::Channels,
    policies::ConfirmedGenerations,
};

pub const ASSIGNMENTS: &str = "assignments.berth.dev";
const TICK: Duration = Duration::from_millis(100);

/// What a request is about. `resource` is as in `pods` or `replicasets.apps`.
#[derive(Clone, Default)]
struct Target {
    resource: String,
    namespace: String,
    name: String,
    subresource: String,
}

impl Target {
    fn parse(path: &str) -> Self {
        let parts: Vec<_> = path.split('/').skip(1).collect();
        let (group, rest) =
            if parts[0] == "api" { (String::new(), &parts[2..]) } else { (format!(".{}", parts[1]), &parts[3..]) };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        Self { resource: part(0) + &group, namespace: namespace.into(), name: part(1), subresource: part(2) }
    }

    fn covers(&self, other: &Self) -> bool {
        self.resource == other.resource && (self.namespace.is_empty() || self.namespace == other.namespace)
    }

    fn key(&self) -> [String; 3] {
        [self.resource.clone(), self.namespace.clone(), self.name.clone()]
    }
}

struct OpenWatch {
    path: String,
    target: Target,
    /// The `resourceVersion` up to which events have been sent.
    sent: usize,
    ends_at: Instant,
    lines: mpsc::UnboundedSender<Value>,
}

/// By resource, namespace and name.
type Objects = BTreeMap<[String; 3], Value>;

#[derive(Default)]
pub struct Server {
    objects: Objects,
    /// An event's `resourceVersion` is its index plus one.
    history: Vec<(Target, Value)>,
    watches: Vec<OpenWatch>,
    held: Vec<Request>,
    /// Resources whose lists and watches are refused.
    pub broken: BTreeSet<String>,
    /// Names whose writes are refused.
    pub refused: BTreeSet<String>,
    /// Watches send nothing while this is set.
    pub is_lagging: bool,
    /// Writes whose path has this in it get no answer for now.
    pub holding: Option<&'static str>,
    /// Each write but dry runs, as in `POST pods/eviction web-1`.
    pub writes: Vec<String>,
}

impl Server {
    pub fn put(&mut self, resource: &str, object: Value) {
        let text = |key: &str| object["metadata"][key].as_str().unwrap_or_default().to_owned();
        let target =
            Target { resource: resource.into(), namespace: text("namespace"), name: text("name"), ..Target::default() };
        self.store(target, "MODIFIED", object);
    }

    pub fn get(&self, resource: &str, namespace: &str, name: &str) -> Value {
        self.objects.get(&[resource.into(), namespace.into(), name.into()]).cloned().unwrap_or_default()
    }

    pub fn back_up(&self) -> Objects {
        self.objects.clone()
    }

    /// As after a restore of etcd, no event tells of it.
    pub fn restore(&mut self, backup: Objects) {
        self.objects = backup;
    }

    pub fn is_holding_a_write(&self) -> bool {
        !self.held.is_empty()
    }

    /// The paths of the open watches of a resource.
    pub fn watches_of(&self, resource: &str) -> Vec<String> {
        let open = self.watches.iter().filter(|watch| watch.target.resource == resource);
        open.map(|watch| watch.path.clone()).collect()
    }

    pub fn watched_resources(&self) -> Vec<String> {
        self.watches.iter().map(|watch| watch.target.resource.clone()).collect()
    }

    fn store(&mut self, target: Target, event: &str, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = json!((self.history.len() + 1).to_string());
        match event {
            "DELETED" => self.objects.remove(&target.key()),
            _ => self.objects.insert(target.key(), object.clone()),
        };
        self.history.push((target, json!({"type": event, "object": object})));
        object
    }

    fn tick(&mut self) {
        for request in std::mem::take(&mut self.held) {
            self.handle(request);
        }
        self.watches.retain(|watch| {
            !watch.lines.is_closed() && Instant::now() < watch.ends_at && !self.broken.contains(&watch.target.resource)
        });
        for watch in self.watches.iter_mut().filter(|_| !self.is_lagging) {
            for (_, event) in self.history[watch.sent..].iter().filter(|(target, _)| watch.target.covers(target)) {
                let _ = watch.lines.send(event.clone());
            }
            watch.sent = self.history.len();
        }
    }

    fn handle(&mut self, request: Request) {
        let uri = request.uri.clone();
        let (path, query) = uri.split_once('?').unwrap_or((&uri, ""));
        let parameter = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let target = Target::parse(path);
        let reply = if request.method != Method::GET {
            if parameter("dryRun").is_some() {
                Reply::ok(if target.subresource.is_empty() { request.body.clone() } else { json!({}) })
            } else if self.holding.is_some_and(|part| path.contains(part)) {
                return self.held.push(request);
            } else {
                self.write(&request, target)
            }
        } else if !target.name.is_empty() {
            self.objects.get(&target.key()).cloned().map_or(Reply::status(404, "NotFound"), Reply::ok)
        } else if self.broken.contains(&target.resource) {
            Reply::status(403, "Forbidden")
        } else if parameter("watch").is_some() {
            let sent = parameter("resourceVersion").unwrap().parse().unwrap();
            let ends_at = Instant::now() + Duration::from_secs(parameter("timeoutSeconds").unwrap().parse().unwrap());
            return self.watches.push(OpenWatch { path: path.into(), target, sent, ends_at, lines: request.stream() });
        } else {
            let name = parameter("fieldSelector").and_then(|fields| fields.strip_prefix("metadata.name%3D"));
            let listed = self.objects.iter().filter(|([resource, namespace, own_name], _)| {
                let object = Target { resource: resource.clone(), namespace: namespace.clone(), ..Target::default() };
                target.covers(&object) && name.is_none_or(|name| name == own_name)
            });
            let items = Vec::from_iter(listed.map(|(_, object)| object));
            Reply::ok(json!({"metadata": {"resourceVersion": self.history.len().to_string()}, "items": items}))
        };
        request.reply(reply);
    }

    fn write(&mut self, request: &Request, mut target: Target) -> Reply {
        if target.name.is_empty() {
            target.name = request.body["metadata"]["name"].as_str().unwrap().into();
        }
        let resource = format!("{}/{}", target.resource, target.subresource);
        self.writes.push(format!("{} {} {}", request.method, resource.trim_end_matches('/'), target.name));
        if self.refused.contains(&target.name) {
            return Reply::status(403, "Forbidden");
        }
        match (request.method.as_str(), self.objects.get(&target.key()).cloned()) {
            ("POST", Some(_)) if target.subresource == "eviction" => Reply::ok(json!({})),
            ("POST", Some(_)) => Reply::status(409, "AlreadyExists"),
            ("POST", None) => Reply::ok(self.store(target, "ADDED", request.body.clone())),
            ("PATCH", None) if target.resource == "configmaps" => {
                Reply::ok(self.store(target, "ADDED", request.body.clone()))
            }
            ("PATCH", Some(mut object)) => {
                match serde_json::from_value::<json_patch::Patch>(request.body.clone()) {
                    Ok(steps) => json_patch::patch(&mut object, &steps).unwrap(),
                    Err(_) => json_patch::merge(&mut object, &request.body),
                }
                Reply::ok(self.store(target, "MODIFIED", object))
            }
            ("DELETE", Some(object)) => Reply::ok(self.store(target, "DELETED", object)),
            _ => Reply::status(404, "NotFound"),
        }
    }
}

pub struct FakeCluster {
    server: Arc<Mutex<Server>>,
    pub client: Client,
    pub health: Health,
    pub cache: Cache,
    /// Those of a replica that leads, without a hub.
    pub channels: Channels,
}

impl FakeCluster {
    pub fn start() -> Self {
        let (mut api, client) = FakeApi::start();
        let server = Arc::<Mutex<Server>>::default();
        let serving = server.clone();
        tokio::spawn(async move {
            loop {
                if let Some(request) = api.next_within(TICK).await {
                    serving.lock().unwrap().handle(request);
                }
                serving.lock().unwrap().tick();
            }
        });
        let health = Health::default();
        let channels = Channels::default();
        channels.leading.send_replace(true);
        Self { server, cache: Cache::new(client.clone(), &health), client, health, channels }
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.server.lock().unwrap()
    }

    pub fn follow_assignments(&self) -> watch::Receiver<AssignmentCache> {
        let (parsed, assignments) = watch::channel(AssignmentCache::default());
        tokio::spawn(follow_assignments(self.cache.clone(), Mode::Evict, parsed));
        assignments
    }

    /// Stores an Assignment with one policy, whose name and UID are `name`.
    pub fn assign(&self, name: &str, kind: &str, spec: Value) {
        let policy = json!({"kind": kind, "name": name, "uid": name, "generation": 1, "spec": spec});
        let spec = json!({"placement": {"namespace": "n", "name": name}, "policies": [policy]});
        self.server().put(ASSIGNMENTS, json!({"metadata": {"name": format!("n.{name}")}, "spec": spec}));
    }

    /// Has the hub confirm the policies of these names.
    pub fn confirm(&self, names: &[&str]) {
        let generations = names.iter().map(|name| (name.to_string(), 1)).collect();
        let confirmed = ConfirmedGenerations { generations, ..ConfirmedGenerations::default() };
        self.channels.confirmation.send_replace(Some(Arc::new(confirmed)));
    }
}

/// Panics unless the condition comes true within 20 s of paused time.
pub async fn eventually(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        sleep(TICK).await;
    }
}

/// Lets 20 s of paused time pass, in which the agent does all that it would.
pub async fn let_time_pass() {
    sleep(Duration::from_secs(20)).await;
}
