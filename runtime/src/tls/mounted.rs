//! A webhook certificate from files, and its renewals.
//!
//! Files are used only once they pass the checks that the API server will make, so a bad renewal replaces nothing.

use std::{
    path::PathBuf,
    sync::{Arc, Weak},
};

use anyhow::{Context, ensure};
use arc_swap::{ArcSwap, ArcSwapOption};
use jiff::Timestamp;
use rustls::{
    RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier, verify_server_name},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier},
};
use tokio::{sync::watch, time::sleep};

use super::{Protocol, RENEWAL_CHECK, provider, server_config};
use crate::pki::{self, Credential};

/// The contents of `tls.crt`, `tls.key` and `ca.crt`, verified.
pub struct MountedCertificate {
    config: Arc<ServerConfig>,
    /// In PEM.
    cas: String,
}

impl MountedCertificate {
    /// `read` gives a file by its name. `host` is the name or address that the API server dials.
    pub fn load(read: impl Fn(&str) -> anyhow::Result<String>, host: &str) -> anyhow::Result<Self> {
        let chain = certificates(&read("tls.crt")?, "tls.crt")?;
        let cas = certificates(&read("ca.crt")?, "ca.crt")?;
        let key = PrivateKeyDer::from_pem_slice(read("tls.key")?.as_bytes());
        let key = key.ok().context("tls.key holds no private key in unencrypted PEM")?;
        verify(&chain, &cas, host)
            .with_context(|| format!("tls.crt must be valid now, name {host} and be issued by a CA in ca.crt"))?;
        let config =
            server_config(Protocol::Webhook, WebPkiClientVerifier::no_client_auth(), Credential { chain, key });
        Ok(Self {
            config: config.context("tls.key must be the key of tls.crt")?,
            // Written anew, so that a key which is in the same file is not published.
            cas: cas.iter().map(to_pem).collect(),
        })
    }
}

fn verify(chain: &[CertificateDer], cas: &[CertificateDer], host: &str) -> anyhow::Result<()> {
    let (leaf, host) = (&chain[0], ServerName::try_from(host)?);
    // The API server takes a self-signed certificate as its own CA, as `openssl req -x509` makes one. webpki does not.
    if cas.contains(leaf) {
        let [start, end] = pki::validity(&to_pem(leaf)).context("it has no dates")?;
        ensure!((start..=end).contains(&Timestamp::now()), "it is valid from {start} to {end}");
        return Ok(verify_server_name(&ParsedCertificate::try_from(leaf)?, &host)?);
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(cas.iter().cloned());
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
    verifier.verify_server_cert(leaf, &chain[1..], &host, &[], UnixTime::now())?;
    Ok(())
}

fn to_pem(certificate: &CertificateDer) -> String {
    pem::encode(&pem::Pem::new("CERTIFICATE", certificate.to_vec()))
}

/// At least one.
fn certificates(text: &str, file: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let found = found.with_context(|| format!("{file} is damaged"))?;
    ensure!(!found.is_empty(), "{file} holds no certificate in PEM");
    Ok(found)
}

/// A folder with a certificate's files.
pub struct MountedFolder {
    pub dir: PathBuf,
    /// The name or address that the API server dials.
    pub host: String,
}

/// The last good certificate of a folder.
pub struct Mounted {
    current: ArcSwap<MountedCertificate>,
    /// The CAs that the API server trusts, if another replica registers the webhooks.
    registered: ArcSwapOption<String>,
}

impl Mounted {
    pub fn set_registered_bundle(&self, bundle: String) {
        self.registered.store(Some(bundle.into()));
    }

    /// `None` while the API server would not trust it.
    pub(super) fn config(&self) -> Option<Arc<ServerConfig>> {
        let current = self.current.load();
        let is_trusted = self.registered.load().as_ref().is_none_or(|bundle| bundle.contains(&current.cas));
        is_trusted.then(|| current.config.clone())
    }
}

impl MountedFolder {
    /// Follows the files for as long as the result is held. Also returns what the API server must trust, in PEM. After a
    /// change of CA that has the previous one too, since other replicas get the new files up to two minutes later.
    pub fn follow(self) -> anyhow::Result<(Arc<Mounted>, watch::Receiver<String>)> {
        let first = self.load()?;
        let (sender, bundle) = watch::channel(first.cas.clone());
        let mounted = Arc::new(Mounted { current: ArcSwap::from_pointee(first), registered: ArcSwapOption::empty() });
        tokio::spawn(self.renew(Arc::downgrade(&mounted), sender));
        Ok((mounted, bundle))
    }

    async fn renew(self, mounted: Weak<Mounted>, bundle: watch::Sender<String>) {
        loop {
            sleep(RENEWAL_CHECK).await;
            let Some(mounted) = mounted.upgrade() else { return };
            match self.load() {
                Ok(renewed) => {
                    let previous = &mounted.current.load().cas;
                    if renewed.cas != *previous {
                        bundle.send_replace(format!("{}{previous}", renewed.cas));
                    }
                    mounted.current.store(renewed.into());
                }
                Err(error) => tracing::error!("keeping the previous certificate: {error:#}"),
            }
        }
    }

    fn load(&self) -> anyhow::Result<MountedCertificate> {
        let read = |name: &str| {
            let bytes = std::fs::read(self.dir.join(name)).with_context(|| format!("cannot read {name}"))?;
            Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
        };
        MountedCertificate::load(read, &self.host)
            .with_context(|| format!("cannot use the webhook certificate in {}", self.dir.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, time::Duration};

    use super::*;
    use crate::pki::Ca;

    const HOST: &str = "berth-hub.berth-system.svc";

    fn issue(dir: &Path, host: &str, at: Timestamp) -> Ca {
        let ca = Ca::generate("company", at).unwrap();
        let Credential { chain, key } = ca.issue_server(&[host.into()], at).unwrap();
        for (name, label, der) in [("tls.crt", "CERTIFICATE", &*chain[0]), ("tls.key", "PRIVATE KEY", key.secret_der())]
        {
            std::fs::write(dir.join(name), pem::encode(&pem::Pem::new(label, der))).unwrap();
        }
        std::fs::write(dir.join("ca.crt"), [ca.certificate_pem(), &ca.key_pem()].concat()).unwrap();
        ca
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
            let error = MountedFolder { dir: dir.path().into(), host: HOST.into() }.load().err().unwrap();
            assert!(format!("{error:#}").contains(expected), "{error:#}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_ca_is_trusted_beside_the_last_and_a_bad_renewal_changes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let first = issue(dir.path(), HOST, Timestamp::now());
        let mounted = MountedFolder { dir: dir.path().into(), host: HOST.into() };
        let (mounted, mut bundle) = mounted.follow().unwrap();
        mounted.set_registered_bundle(bundle.borrow().clone());
        assert!(mounted.config().is_some());

        issue(dir.path(), "elsewhere.svc", Timestamp::now());
        assert!(tokio::time::timeout(RENEWAL_CHECK * 3, bundle.changed()).await.is_err());
        let second = issue(dir.path(), HOST, Timestamp::now());
        tokio::time::timeout(RENEWAL_CHECK * 3, bundle.changed()).await.unwrap().unwrap();

        let trusted = pem::parse_many(&*bundle.borrow()).unwrap();
        let trusted = Vec::from_iter(trusted.iter().map(pem::Pem::contents));
        assert_eq!(trusted, [&**second.certificate(), &**first.certificate()]);
        assert!(mounted.config().is_none(), "it is served before the leader has registered its CA");
        mounted.set_registered_bundle(bundle.borrow().clone());
        assert!(mounted.config().is_some());
    }

    #[test]
    fn a_self_signed_certificate_is_its_own_ca() {
        let key = pki::generate_key().unwrap();
        let mut params = rcgen::CertificateParams::new([HOST.to_owned()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let certificate = params.self_signed(&key).unwrap().pem();
        let read = |name: &str| Ok(if name == "tls.key" { key.serialize_pem() } else { certificate.clone() });
        assert!(MountedCertificate::load(read, HOST).is_ok());
        let error = MountedCertificate::load(read, "elsewhere.svc").err().unwrap();
        assert!(format!("{error:#}").contains("not valid for name"), "{error:#}");
    }
}
