//! Keeps a CA in a Secret, and replaces it before it expires.
//!
//! Every replica runs this. They race to write, the API server picks one, and the others load what it wrote.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::PostParams};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{pki::Authority, store};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The CA of the moment.
pub type Current = watch::Receiver<Arc<Authority>>;

/// Loads or makes the CA in the Secret `name`, and keeps it current for as long as anyone holds the result.
pub async fn keep(client: &Client, namespace: &str, name: &str, lifetime: Duration) -> anyhow::Result<Current> {
    let keeper = Keeper { secrets: Api::namespaced(client.clone(), namespace), name: name.into(), lifetime };
    let first =
        keeper.refresh(None).await.with_context(|| format!("cannot load the CA in the Secret {namespace}/{name}"))?;
    let (sender, current) = watch::channel(Arc::new(first));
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
    Ok(current)
}

struct Keeper {
    secrets: Api<Secret>,
    name: String,
    lifetime: Duration,
}

impl Keeper {
    /// The stored CA, once it exists and is not due. A Secret that was deleted is made again from `held`.
    async fn refresh(&self, held: Option<&Authority>) -> anyhow::Result<Authority> {
        let (params, now) = (PostParams::default(), Timestamp::now());
        let written = match self.secrets.get_opt(&self.name).await? {
            None => {
                let secret = match held {
                    Some(held) => self.write(held),
                    None => self.write(&Authority::generate_for(&self.name, now, self.lifetime)?),
                };
                self.secrets.create(&params, &secret).await
            }
            Some(secret) => {
                let stored = read(&secret)?;
                if !stored.is_due(now, self.lifetime) {
                    return Ok(stored);
                }
                let data = self.write(&stored.successor(&self.name, now, self.lifetime)?).data;
                self.secrets.replace(&self.name, &params, &Secret { data, ..secret }).await
            }
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => read(&self.secrets.get(&self.name).await?),
            written => read(&written?),
        }
    }

    fn write(&self, authority: &Authority) -> Secret {
        let entries = [
            ("tls.crt", authority.certificate_pem().into()),
            ("tls.key", authority.key_pem()),
            ("lineage.crt", authority.lineage_pem().into()),
        ];
        store::secret(&self.name, "kubernetes.io/tls", entries)
    }
}

fn read(secret: &Secret) -> anyhow::Result<Authority> {
    let [certificate, key, lineage] =
        ["tls.crt", "tls.key", "lineage.crt"].map(|key| store::text(secret, key).unwrap_or_default());
    let authority = Authority::from_pem(certificate, key).and_then(|authority| authority.with_lineage(lineage));
    authority.context("restore it from a backup, or delete it to get a new CA")
}
