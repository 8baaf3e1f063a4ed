//! TLS for the gateway and the webhooks: serving with certificates that change, and dialling a pinned authority.

mod mounted;
mod pinned;
mod proxy;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use arc_swap::ArcSwap;
use jiff::Timestamp;
pub use mounted::{Mounted, MountedCertificate, MountedFolder};
pub use pinned::{HUB_NAME, dial_hub};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{Semaphore, mpsc},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::{ca, pki};

const HANDSHAKE: Duration = Duration::from_secs(10);
/// Further connections wait in the kernel's queue.
const MAX_HANDSHAKES: usize = 1024;
/// The length of that queue. A whole fleet dials within seconds of a hub's start.
const BACKLOG: u32 = 4096;
const RENEWAL_CHECK: Duration = Duration::from_secs(10);

/// What a server is and whom it talks to.
pub struct Server {
    pub ca: ca::Current,
    /// The names and addresses in its certificate.
    pub hosts: Vec<String>,
    pub protocol: Protocol,
    /// A certificate to serve in place of its own.
    pub mounted: Option<Arc<Mounted>>,
}

#[derive(Clone, Copy)]
pub enum Protocol {
    /// HTTP/1.1, with no client certificate.
    Webhook,
    /// HTTP/2. A client may show a certificate, which must then be from the same authority.
    Gateway,
}

impl Server {
    fn config(&self, now: Timestamp) -> anyhow::Result<Arc<ServerConfig>> {
        let ca = self.ca.borrow().clone();
        let clients = match self.protocol {
            Protocol::Webhook => WebPkiClientVerifier::no_client_auth(),
            Protocol::Gateway => {
                let mut roots = RootCertStore::empty();
                ca.trusted().iter().try_for_each(|trusted| roots.add(trusted.clone()))?;
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).allow_unauthenticated().build()?
            }
        };
        server_config(self.protocol, clients, ca.issue_server(&self.hosts, now)?)
    }

    /// Listens on `address` and yields each connection once its handshake is done, until the receiver is dropped.
    pub async fn listen(mut self, address: SocketAddr) -> anyhow::Result<Listener> {
        let issued_at = self.ca.now();
        let config = Arc::new(ArcSwap::new(self.config(issued_at)?));
        let (own, mounted) = (config.clone(), self.mounted.take());
        let current = move || mounted.as_deref().and_then(Mounted::config).unwrap_or_else(|| own.load_full());
        Listener::start(address, current, async move { self.renew(&config, issued_at).await })
    }

    /// Goes by the date and not by a timer, so that a certificate from a wrong clock goes once that is corrected.
    async fn renew(&mut self, config: &ArcSwap<ServerConfig>, mut issued_at: Timestamp) {
        loop {
            let has_new_ca = tokio::select! {
                () = sleep(RENEWAL_CHECK) => false,
                Ok(()) = self.ca.changed() => true,
            };
            let now = self.ca.now();
            if !has_new_ca && now.duration_since(issued_at).unsigned_abs() < pki::SERVER_RENEWAL {
                continue;
            }
            match self.config(now) {
                Ok(renewed) => {
                    config.store(renewed);
                    issued_at = now;
                }
                Err(error) => tracing::error!("cannot renew the serving certificate: {error:#}"),
            }
        }
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn server_config(
    protocol: Protocol,
    clients: Arc<dyn ClientCertVerifier>,
    credential: pki::Credential,
) -> anyhow::Result<Arc<ServerConfig>> {
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_client_cert_verifier(clients).with_single_cert(credential.chain, credential.key)?;
    config.alpn_protocols = match protocol {
        Protocol::Webhook => vec!["http/1.1".into()],
        Protocol::Gateway => vec!["h2".into()],
    };
    // Connections last long, and agents never resume one.
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

pub type Connection = TlsStream<TcpStream>;

pub struct Listener {
    pub address: SocketAddr,
    pub connections: mpsc::Receiver<Connection>,
}

impl Listener {
    /// Serves with `config`, and runs `renew` to keep that current, for as long as the result is held.
    fn start(
        address: SocketAddr,
        config: impl Fn() -> Arc<ServerConfig> + Send + 'static,
        renew: impl Future<Output = ()> + Send + 'static,
    ) -> anyhow::Result<Self> {
        let listener = bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let (address, (sender, connections)) = (listener.local_addr()?, mpsc::channel(64));
        tokio::spawn(async move {
            tokio::select! {
                () = accept(&listener, config, &sender) => {}
                () = renew => {}
                () = sender.closed() => {}
            }
        });
        Ok(Self { address, connections })
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(
    listener: &TcpListener,
    config: impl Fn() -> Arc<ServerConfig>,
    connections: &mpsc::Sender<Connection>,
) {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    while let Ok(permit) = handshakes.clone().acquire_owned().await {
        let (socket, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection; check the limit on open files");
                sleep(Duration::from_millis(250)).await;
                continue;
            }
        };
        let (acceptor, connections) = (TlsAcceptor::from(config()), connections.clone());
        tokio::spawn(async move {
            let handshake = async {
                socket.set_nodelay(true)?;
                timeout(HANDSHAKE, acceptor.accept(socket)).await?
            };
            match handshake.await {
                Ok(connection) => drop(connections.send(connection).await),
                Err(error) => tracing::debug!(%peer, %error, "a TLS handshake failed"),
            }
            drop(permit);
        });
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let Some(connection) = self.connections.recv().await else { return std::future::pending().await };
        let peer = connection.get_ref().0.peer_addr().unwrap_or(self.address);
        (connection, peer)
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        Ok(self.address)
    }
}
