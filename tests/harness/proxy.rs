//! A loopback TCP proxy that stands in for a load balancer or a Service, and for a network that fails.

use std::net::SocketAddr;

use anyhow::Result;
use berth_sandbox::Port;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Open,
    /// Connections stay open, and their bytes wait.
    Stalled,
    /// Connections are closed, and so are new ones.
    Cut,
}

pub struct Proxy {
    pub port: Port,
    flow: watch::Sender<Flow>,
    backends: watch::Sender<Vec<SocketAddr>>,
    _task: JoinSet<()>,
}

impl Proxy {
    /// Connections go to the backends in turn, past any that refuses.
    pub async fn start(backends: impl IntoIterator<Item = SocketAddr>) -> Result<Self> {
        let port = Port::reserve()?;
        let listener = TcpListener::bind(port.address()).await?;
        let (flow, backends) = (watch::Sender::new(Flow::Open), watch::Sender::new(Vec::from_iter(backends)));
        let (flows, routes, mut task) = (flow.subscribe(), backends.subscribe(), JoinSet::new());
        task.spawn(async move {
            let mut relays = JoinSet::new();
            for turn in 0.. {
                let (client, _) = listener.accept().await.unwrap();
                relays.spawn(relay(client, turn, flows.clone(), routes.clone()));
                while relays.try_join_next().is_some() {}
            }
        });
        Ok(Self { port, flow, backends, _task: task })
    }

    pub fn set(&self, flow: Flow) {
        self.flow.send_replace(flow);
    }

    /// Replaces the backends, and closes the connections to any other.
    pub fn route(&self, backends: impl IntoIterator<Item = SocketAddr>) {
        self.backends.send_replace(Vec::from_iter(backends));
    }
}

async fn relay(
    mut client: TcpStream,
    turn: usize,
    mut flow: watch::Receiver<Flow>,
    mut backends: watch::Receiver<Vec<SocketAddr>>,
) -> Result<()> {
    let choices = backends.borrow().clone();
    for backend in choices.iter().cycle().skip(turn).take(choices.len()) {
        let Ok(mut server) = TcpStream::connect(backend).await else { continue };
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let mut copy = std::pin::pin!(copy_bidirectional(&mut client, &mut server));
        loop {
            let now = *flow.borrow_and_update();
            if now == Flow::Cut || !backends.borrow_and_update().contains(backend) {
                return Ok(());
            }
            tokio::select! {
                _ = &mut copy, if now == Flow::Open => return Ok(()),
                changed = flow.changed() => changed?,
                changed = backends.changed() => changed?,
            }
        }
    }
    Ok(())
}
