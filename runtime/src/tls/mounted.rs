//! Serves webhooks with a certificate from files, and follows its renewals.
//!
//! Files are used only once they pass the checks that the API server will make, so a bad renewal replaces nothing.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use rustls::{
    RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{sync::watch, time::sleep};

use super::{Listener, Protocol, RENEWAL_CHECK, provider, server_config};
use crate::pki::Credential;

/// A folder with the files `tls.crt`, `tls.key` and `ca.crt`.
pub struct Mounted {
    pub dir: PathBuf,
    /// The name or address that the API server dials.
    pub host: String,
}

struct Loaded {
    config: Arc<ServerConfig>,
    /// In PEM.
    authorities: String,
}

impl Mounted {
    /// Also returns what the API server must trust, in PEM. After a change of CA that has the previous one too, since
    /// other replicas get the new files up to two minutes later.
    pub fn listen(self, address: SocketAddr) -> anyhow::Result<(Listener, watch::Receiver<String>)> {
        let Loaded { config, authorities: mut current } = self.load()?;
        let (config, (sender, bundle)) = (Arc::new(ArcSwap::new(config)), watch::channel(current.clone()));
        let listener = Listener::start(address, config.clone(), async move {
            loop {
                sleep(RENEWAL_CHECK).await;
                match self.load() {
                    Ok(renewed) => {
                        if renewed.authorities != current {
                            sender.send_replace(format!("{}{current}", renewed.authorities));
                            current = renewed.authorities;
                        }
                        config.store(renewed.config);
                    }
                    Err(error) => tracing::error!("keeping the previous certificate: {error:#}"),
                }
            }
        });
        Ok((listener?, bundle))
    }

    fn load(&self) -> anyhow::Result<Loaded> {
        let Self { dir, host } = self;
        let load = || {
            let (chain, authorities) = (certificates(dir, "tls.crt")?, certificates(dir, "ca.crt")?);
            let key = PrivateKeyDer::from_pem_slice(read(dir, "tls.key")?.as_bytes());
            let key = key.ok().context("tls.key holds no private key in unencrypted PEM")?;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities.iter().cloned());
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
                .build()?
                .verify_server_cert(&chain[0], &chain[1..], &ServerName::try_from(host.as_str())?, &[], UnixTime::now())
                .with_context(|| format!("tls.crt must be valid now, name {host} and be issued by a CA in ca.crt"))?;
            let config =
                server_config(Protocol::Webhook, WebPkiClientVerifier::no_client_auth(), Credential { chain, key });
            // Written anew, so that a key which is in the same file is not published.
            let authorities = authorities.iter().map(|der| pem::encode(&pem::Pem::new("CERTIFICATE", der.to_vec())));
            anyhow::Ok(Loaded {
                config: config.context("tls.key must be the key of tls.crt")?,
                authorities: authorities.collect(),
            })
        };
        load().with_context(|| format!("cannot use the webhook certificate in {}", dir.display()))
    }
}

fn read(dir: &Path, name: &str) -> anyhow::Result<String> {
    let bytes = std::fs::read(dir.join(name)).with_context(|| format!("cannot read {name}"))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// At least one.
fn certificates(dir: &Path, name: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(dir, name)?.as_bytes()).collect();
    let found = found.with_context(|| format!("{name} is damaged"))?;
    ensure!(!found.is_empty(), "{name} holds no certificate in PEM");
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use jiff::Timestamp;

    use super::*;
    use crate::pki::Authority;

    const HOST: &str = "berth-hub.berth-system.svc";

    fn issue(dir: &Path, host: &str, at: Timestamp) -> Authority {
        let authority = Authority::generate("company", at).unwrap();
        let Credential { chain, key } = authority.issue_server(&[host.into()], at).unwrap();
        for (name, label, der) in [("tls.crt", "CERTIFICATE", &*chain[0]), ("tls.key", "PRIVATE KEY", key.secret_der())]
        {
            std::fs::write(dir.join(name), pem::encode(&pem::Pem::new(label, der))).unwrap();
        }
        std::fs::write(dir.join("ca.crt"), [authority.certificate_pem(), &authority.key_pem()].concat()).unwrap();
        authority
    }

    #[test]
    fn files_that_the_api_server_would_refuse_are_refused_with_the_cause() {
        let (now, other) = (Timestamp::now(), tempfile::tempdir().unwrap());
        issue(other.path(), HOST, now);
        let others = |name| std::fs::read(other.path().join(name)).unwrap();
        let cases = [
            ("elsewhere.svc", now, None, "not valid for name"),
            (HOST, now - Duration::from_hours(30 * 24), None, "expired"),
            (HOST, now, Some(("ca.crt", others("ca.crt"))), "UnknownIssuer"),
            (HOST, now, Some(("tls.key", others("tls.key"))), "must be the key of tls.crt"),
            (HOST, now, Some(("tls.key", others("tls.crt"))), "holds no private key"),
            (HOST, now, Some(("ca.crt", Vec::new())), "ca.crt holds no certificate"),
        ];
        for (host, at, replaced, expected) in cases {
            let dir = tempfile::tempdir().unwrap();
            issue(dir.path(), host, at);
            if let Some((name, bytes)) = replaced {
                std::fs::write(dir.path().join(name), bytes).unwrap();
            }
            let error = Mounted { dir: dir.path().into(), host: HOST.into() }.load().err().unwrap();
            assert!(format!("{error:#}").contains(expected), "{error:#}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_ca_is_trusted_beside_the_last_and_a_bad_renewal_changes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let first = issue(dir.path(), HOST, Timestamp::now());
        let mounted = Mounted { dir: dir.path().into(), host: HOST.into() };
        let (_listener, mut bundle) = mounted.listen("127.0.0.1:0".parse().unwrap()).unwrap();

        issue(dir.path(), "elsewhere.svc", Timestamp::now());
        assert!(tokio::time::timeout(RENEWAL_CHECK * 3, bundle.changed()).await.is_err());
        let second = issue(dir.path(), HOST, Timestamp::now());
        tokio::time::timeout(RENEWAL_CHECK * 3, bundle.changed()).await.unwrap().unwrap();

        let trusted = pem::parse_many(&*bundle.borrow()).unwrap();
        let trusted = Vec::from_iter(trusted.iter().map(pem::Pem::contents));
        assert_eq!(trusted, [&**second.certificate(), &**first.certificate()]);
    }
}
