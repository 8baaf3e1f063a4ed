//! Dials a hub that is known only by the fingerprint of its authority.

use std::sync::Arc;

use anyhow::Context;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::pki::{self, Credential};

/// The name in every gateway's certificate, so that a hub can be reached under any address.
pub const HUB_NAME: &str = "hub.berth.internal";

/// Opens a TLS connection for gRPC to `address` (`host:port`). Nothing is sent to a server of another authority.
pub async fn dial_hub(
    address: &str,
    fingerprint: &str,
    credential: Option<Credential>,
) -> anyhow::Result<TlsStream<TcpStream>> {
    let dial = async {
        // Routers that pass TLS through choose the backend by this name.
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned())?;
        let socket = super::proxy::connect(address).await?;
        socket.set_nodelay(true)?;
        anyhow::Ok(TlsConnector::from(Arc::new(config(fingerprint, credential)?)).connect(name, socket).await?)
    };
    let dialled = timeout(super::HANDSHAKE, dial).await.context("no answer in 10 s").and_then(|dialled| dialled);
    dialled.with_context(|| format!("cannot connect to the hub at {address}"))
}

/// Loading a key is costly, so this waits until somebody answers.
fn config(fingerprint: &str, credential: Option<Credential>) -> anyhow::Result<ClientConfig> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let verifier = Pinned { fingerprint: fingerprint.into(), algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match credential {
        Some(credential) => builder.with_client_auth_cert(credential.chain, credential.key)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec!["h2".into()];
    Ok(config)
}

#[derive(Debug)]
struct Pinned {
    fingerprint: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_pinned =
            |link: &CertificateDer<'_>| pki::certificate_fingerprint(link).as_ref() == Some(&self.fingerprint);
        let pinned = chain.iter().position(is_pinned).ok_or_else(|| {
            let advice = "use a token from this hub, and let any proxy pass TLS through";
            Error::General(format!("its certificate is from an unknown CA, not the one in the join token; {advice}"))
        })?;
        // The dates in a lineage do not count. An earlier release on a wrong clock may have put them in the future, with
        // a key that is gone.
        if !chain[..=pinned].windows(2).all(|pair| pki::is_endorsed_by(&pair[0], &pair[1])) {
            return Err(CertificateError::BadSignature.into());
        }
        let mut roots = RootCertStore::empty();
        roots.add(chain[0].clone())?;
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], now, self.algorithms.all)?;
        verify_server_name(&leaf, &ServerName::try_from(HUB_NAME).map_err(|error| Error::General(error.to_string()))?)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use jiff::Timestamp;

    use super::*;
    use crate::pki::{Ca, KeyPair};

    #[test]
    fn a_pin_outlives_five_rotations_and_every_expiry() {
        let (hour, now) = (Duration::from_hours(1), Timestamp::now());
        let mut ca = Ca::generate_for("berth", now - 100 * hour, hour).unwrap();
        let mut pins = vec![ca.fingerprint()];
        for _ in 0..7 {
            ca = ca.successor("berth", now - 50 * hour, hour).unwrap();
            pins.push(ca.fingerprint());
        }
        let chain = ca.issue_server(&[HUB_NAME.into()], now).unwrap().chain;
        let algorithms = rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        let trusts = |fingerprint| {
            let (verifier, dialled) = (Pinned { fingerprint, algorithms }, "localhost".try_into().unwrap());
            verifier.verify_server_cert(&chain[0], &chain[1..], &dialled, &[], UnixTime::now()).is_ok()
        };
        assert_eq!(Vec::from_iter(pins.into_iter().map(trusts)), [false, false, true, true, true, true, true, true]);
    }

    #[test]
    fn a_successor_is_trusted_at_any_date_but_only_as_a_ca_that_the_pinned_one_signed() {
        let now = Timestamp::now();
        let [ours, theirs] = [(); 2].map(|()| Ca::generate("berth", now).unwrap());
        let successor = Ca::generate("berth", now).unwrap();
        let (leaf, key) = (successor.issue_server(&[HUB_NAME.into()], now).unwrap(), successor.key_pem());
        let endorse = |issuer: &Ca, is_ca, year| {
            let issuer_key = KeyPair::from_pem(&issuer.key_pem()).unwrap();
            let issuer = rcgen::Issuer::from_ca_cert_der(issuer.certificate(), issuer_key).unwrap();
            let mut params = rcgen::CertificateParams::default();
            let name = format!("berth-{}", &successor.fingerprint()[..8]);
            params.distinguished_name.push(rcgen::DnType::CommonName, name);
            (params.is_ca, params.not_before) = (is_ca, rcgen::date_time_ymd(year, 1, 1));
            CertificateDer::from(params.signed_by(&KeyPair::from_pem(&key).unwrap(), &issuer).unwrap())
        };
        let ca = || rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let cases = [
            ("endorsed", endorse(&ours, ca(), 2000), true),
            ("endorsed by a wrong clock", endorse(&ours, ca(), 3000), true),
            ("endorsed by another hub", endorse(&theirs, ca(), 2000), false),
            ("signed, but not as a CA, as an agent's key is", endorse(&ours, rcgen::IsCa::NoCa, 2000), false),
            ("not endorsed", successor.certificate().clone(), false),
        ];
        let algorithms = rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        let verifier = Pinned { fingerprint: ours.fingerprint(), algorithms };
        for (case, endorsement, expected) in cases {
            let (chain, dialled) = ([endorsement, ours.certificate().clone()], "localhost".try_into().unwrap());
            let verdict = verifier.verify_server_cert(&leaf.chain[0], &chain, &dialled, &[], UnixTime::now());
            assert_eq!(verdict.is_ok(), expected, "{case}: {verdict:?}");
        }
    }

    /// Agents of the first release leave the whole chain to the TLS library, which checks every date.
    #[test]
    fn a_rotation_by_a_wrong_clock_leaves_a_chain_whose_dates_are_valid() {
        let (now, year) = (Timestamp::now(), Duration::from_hours(365 * 24));
        let first = Ca::generate("berth", now).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(first.certificate().clone()).unwrap();
        let algorithms = rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        for wrong in [now + 3 * year, now - 40 * year] {
            let ca = first.successor("berth", wrong, year).unwrap().redated("berth", now, year).unwrap();
            let chain = ca.issue_server(&[HUB_NAME.into()], now).unwrap().chain;
            let leaf = ParsedCertificate::try_from(&chain[0]).unwrap();
            verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &chain[1..], UnixTime::now(), algorithms.all)
                .unwrap();
        }
    }

    #[test]
    fn a_stored_authority_on_the_curve_p384_serves_and_rotates() {
        let (key, now) = (KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap(), Timestamp::now());
        let mut params = rcgen::CertificateParams::default();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let stored = Ca::from_pem(&params.self_signed(&key).unwrap().pem(), &key.serialize_pem()).unwrap();
        let algorithms = rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        let verifier = Pinned { fingerprint: stored.fingerprint(), algorithms };
        for ca in [&stored, &stored.successor("berth", now, Duration::from_hours(1)).unwrap()] {
            let chain = ca.issue_server(&[HUB_NAME.into()], now).unwrap().chain;
            let dialled = "localhost".try_into().unwrap();
            verifier.verify_server_cert(&chain[0], &chain[1..], &dialled, &[], UnixTime::now()).unwrap();
        }
    }

    #[test]
    fn only_a_gateway_certificate_signed_by_the_pinned_authority_passes() {
        let now = Timestamp::now();
        let [ours, theirs] = [(); 2].map(|()| Ca::generate("berth", now).unwrap());
        let server = |ca: &Ca, host: &str| ca.issue_server(&[host.into()], now).unwrap().chain.remove(0);
        let agent = ours.issue_agent(&KeyPair::generate().unwrap(), (HUB_NAME, "uid"), now, Duration::from_hours(1));
        let algorithms = rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        let verifier = Pinned { fingerprint: ours.fingerprint(), algorithms };

        let cases = [
            ("our hub", server(&ours, HUB_NAME), &ours, true),
            ("another hub", server(&theirs, HUB_NAME), &theirs, false),
            ("another hub that shows our CA", server(&theirs, HUB_NAME), &ours, false),
            ("another of our servers", server(&ours, "webhook"), &ours, false),
            ("one of our agents", agent.unwrap(), &ours, false),
        ];
        for (case, leaf, shown, expected) in cases {
            let (chain, dialled) = ([shown.certificate().clone()], "localhost".try_into().unwrap());
            let verdict = verifier.verify_server_cert(&leaf, &chain, &dialled, &[], UnixTime::now());
            assert_eq!(verdict.is_ok(), expected, "{case}: {verdict:?}");
        }
    }
}
