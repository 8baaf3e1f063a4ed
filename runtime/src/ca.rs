//! Keeps a CA in a Secret, and replaces it before it expires.
//!
//! Every replica runs this. They race to write, the API server picks one, and the others load what it wrote.
//! A CA gets a successor only while this machine's clock agrees with the API server's. One that is not valid at the
//! present time, because it was made by a wrong clock, gets new dates and keeps its key.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::PostParams};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{clock::Clock, pki::Ca, store};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The CA of the moment, and the time at which to issue its certificates.
#[derive(Clone)]
pub struct Current {
    ca: watch::Receiver<Arc<Ca>>,
    clock: Clock,
}

impl Current {
    pub fn borrow(&self) -> watch::Ref<'_, Arc<Ca>> {
        self.ca.borrow()
    }

    pub async fn changed(&mut self) -> Result<(), watch::error::RecvError> {
        self.ca.changed().await
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }
}

/// Loads or makes the CA in the Secret `name`, and keeps it current for as long as anyone holds the result.
pub async fn keep(client: &Client, namespace: &str, name: &str, lifetime: Duration) -> anyhow::Result<Current> {
    let (secrets, clock) = (Api::namespaced(client.clone(), namespace), Clock::default());
    let mut keeper = Keeper { secrets, name: name.into(), lifetime, clock: clock.clone(), rotated_at: None };
    let first =
        keeper.refresh(None).await.with_context(|| format!("cannot load the CA in the Secret {namespace}/{name}"))?;
    let (sender, ca) = watch::channel(Arc::new(first));
    tokio::spawn(async move {
        while !sender.is_closed() {
            sleep(LONGEST_PAUSE.min(lifetime / 30)).await;
            let held = sender.borrow().clone();
            match timeout(LONGEST_PAUSE, keeper.refresh(Some(&held))).await.map_err(Into::into).flatten() {
                Ok(stored) if stored.certificate() == held.certificate() => {}
                Ok(stored) => {
                    tracing::info!(secret = keeper.name, fingerprint = stored.fingerprint(), "the CA has been renewed");
                    sender.send_replace(Arc::new(stored));
                }
                Err(error) => tracing::warn!(secret = keeper.name, "cannot check the CA: {error:#}"),
            }
        }
    });
    Ok(Current { ca, clock })
}

struct Keeper {
    secrets: Api<Secret>,
    name: String,
    lifetime: Duration,
    clock: Clock,
    /// When this process last gave the CA a successor.
    rotated_at: Option<Instant>,
}

impl Keeper {
    /// The stored CA, once it exists and needs no change. A Secret that was deleted is made again from `held`.
    async fn refresh(&mut self, held: Option<&Ca>) -> anyhow::Result<Ca> {
        let agreement = self.clock.compare(&self.secrets.clone().into_client()).await?.agreement();
        if let Err(error) = &agreement {
            tracing::error!(secret = self.name, "the CA will not be rotated: {error}");
        }
        // Replicas that talk to API servers with different clocks would otherwise rotate until no agent's pin is left.
        let may_rotate = agreement.is_ok() && self.rotated_at.is_none_or(|at| at.elapsed() >= self.lifetime / 2);
        let (params, now) = (PostParams::default(), self.clock.now());
        let written = match self.secrets.get_opt(&self.name).await? {
            None => {
                let secret = match held {
                    Some(held) => self.write(held),
                    None => self.write(&Ca::generate_for(&self.name, now, self.lifetime)?),
                };
                self.secrets.create(&params, &secret).await
            }
            Some(mut secret) => {
                let stored = read(&secret)?;
                let rotates = may_rotate && stored.is_due(now, self.lifetime);
                let next = if rotates {
                    stored.successor(&self.name, now, self.lifetime)?
                } else if !stored.is_valid_at(now) {
                    tracing::warn!(secret = self.name, made = %stored.made_at(), "the CA is not valid now; dating it anew");
                    stored.redated(&self.name, now, self.lifetime)?
                } else {
                    return Ok(stored);
                };
                // The Secret's other entries stay.
                secret.data.get_or_insert_default().extend(self.write(&next).data.unwrap_or_default());
                let written = self.secrets.replace(&self.name, &params, &secret).await;
                if rotates && written.is_ok() {
                    self.rotated_at = Some(Instant::now());
                }
                written
            }
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => read(&self.secrets.get(&self.name).await?),
            written => read(&written?),
        }
    }

    fn write(&self, ca: &Ca) -> Secret {
        let entries = [
            ("tls.crt", ca.certificate_pem().into()),
            ("tls.key", ca.key_pem()),
            ("lineage.crt", ca.lineage_pem().into()),
        ];
        store::secret(&self.name, "kubernetes.io/tls", entries)
    }
}

fn read(secret: &Secret) -> anyhow::Result<Ca> {
    let [certificate, key, lineage] =
        ["tls.crt", "tls.key", "lineage.crt"].map(|key| store::text(secret, key).unwrap_or_default());
    let ca = Ca::from_pem(certificate, key).and_then(|ca| ca.with_lineage(lineage));
    ca.context("restore it from a backup, or delete it to get a new CA")
}
