//! Keys, certificates and the authority that signs them. The caller passes the time in.

use std::{ops::RangeInclusive, time::Duration};

use anyhow::{Context, anyhow};
use aws_lc_rs::digest;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyUsagePurpose, PublicKeyData, SerialNumber, date_time_ymd,
};
pub use rcgen::{KeyPair, PublicKey};
pub use rustls::pki_types::CertificateDer;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use time::OffsetDateTime;

/// Certificates start this long before they are made, for peers whose clocks are behind.
const BACKDATE: Duration = Duration::from_hours(24);
const AUTHORITY_LIFETIME: Duration = Duration::from_hours(3 * 365 * 24);
/// The CA and its five predecessors. TLS libraries follow no longer chain.
const GENERATIONS: usize = 6;
const SERVER_LIFETIME: Duration = Duration::from_hours(7 * 24);
/// How often a server should replace its certificate.
pub const SERVER_RENEWAL: Duration = Duration::from_hours(1);

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

pub fn random_hex(bytes: usize) -> String {
    let mut buffer = vec![0; bytes];
    aws_lc_rs::rand::fill(&mut buffer).expect("the operating system supplies random bytes");
    hex::encode(buffer)
}

/// A P-256 key. With rcgen's default, P-384, signatures take a quarter of the time that a fleet needs to reconnect.
pub fn generate_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// The SHA-256 of a public key.
pub fn key_fingerprint(key: &impl PublicKeyData) -> String {
    sha256_hex(&key.subject_public_key_info())
}

/// The SHA-256 of a certificate's public key.
pub fn certificate_fingerprint(certificate: &[u8]) -> Option<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(sha256_hex(parsed.public_key().raw))
}

/// From when and until when the first certificate in `pem` is valid.
pub fn validity(pem: &str) -> Option<[Timestamp; 2]> {
    let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
    let dates = x509_parser::parse_x509_certificate(&certificate).ok()?.1.validity().clone();
    // A certificate that never expires ends on the last day of 9999, a little after the last Timestamp.
    Some(
        [dates.not_before, dates.not_after]
            .map(|date| Timestamp::from_second(date.timestamp()).unwrap_or(Timestamp::MAX)),
    )
}

/// Whether `certificate` is a CA's, and is signed with the key of `issuer`. Dates do not count.
pub fn is_endorsed_by(certificate: &[u8], issuer: &[u8]) -> bool {
    let [Ok((_, certificate)), Ok((_, issuer))] = [certificate, issuer].map(x509_parser::parse_x509_certificate) else {
        return false;
    };
    certificate.is_ca() && certificate.verify_signature(Some(issuer.public_key())).is_ok()
}

/// A certificate request that only proves possession of `key`.
pub fn request(key: &KeyPair) -> anyhow::Result<Vec<u8>> {
    Ok(CertificateParams::default().serialize_request(key)?.der().to_vec())
}

/// The key of a request whose signature is right. Whatever else it asks for is ignored.
pub fn requested_key(request: &[u8]) -> anyhow::Result<PublicKey> {
    Ok(CertificateSigningRequestParams::from_der(&request.into())?.public_key)
}

/// The fingerprint of the key that a request claims to have. It is cheap, because the signature is not checked.
pub fn unverified_key_fingerprint(request: &[u8]) -> Option<String> {
    use x509_parser::{certification_request::X509CertificationRequest, prelude::FromDer};
    let (_, request) = X509CertificationRequest::from_der(request).ok()?;
    Some(sha256_hex(request.certification_request_info.subject_pki.raw))
}

/// A certificate chain, leaf first, with the leaf's key.
pub struct Credential {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

impl Credential {
    pub fn new(chain: Vec<CertificateDer<'static>>, key: &KeyPair) -> Self {
        Self { chain, key: PrivateKeyDer::Pkcs8(key.serialize_der().into()) }
    }
}

/// Whom an agent's certificate stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentIdentity {
    pub cluster: String,
    /// The UID of the ManagedCluster.
    pub uid: String,
    /// The fingerprint of the agent's key.
    pub key: String,
    pub expires: Timestamp,
}

impl AgentIdentity {
    /// Reads a certificate without verifying it. Pass only one that TLS has accepted.
    pub fn read(certificate: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        Some(Self {
            cluster: parsed.subject().iter_common_name().next()?.as_str().ok()?.into(),
            uid: parsed.subject().iter_organizational_unit().next()?.as_str().ok()?.into(),
            key: sha256_hex(parsed.public_key().raw),
            expires: Timestamp::from_second(parsed.validity().not_after.timestamp()).ok()?,
        })
    }
}

/// A CA. Each signs its successor, and servers show that lineage, so a peer that trusts an earlier one trusts this.
pub struct Ca {
    pem: String,
    /// In PEM, newest first: this CA as its predecessor signed it, then that one likewise. Empty for the first.
    lineage_pem: String,
    /// The same in DER. For the first CA, its own certificate.
    lineage: Vec<CertificateDer<'static>>,
    certificate: CertificateDer<'static>,
    /// In seconds since 1970.
    validity: RangeInclusive<i64>,
    issuer: Issuer<'static, KeyPair>,
}

impl Ca {
    pub fn generate(name: &str, now: Timestamp) -> anyhow::Result<Self> {
        Self::generate_for(name, now, AUTHORITY_LIFETIME)
    }

    pub fn generate_for(name: &str, now: Timestamp, lifetime: Duration) -> anyhow::Result<Self> {
        let key = generate_key()?;
        Self::from_pem(&authority_params(name, &key, now, lifetime)?.self_signed(&key)?.pem(), &key.serialize_pem())
    }

    pub fn successor(&self, name: &str, now: Timestamp, lifetime: Duration) -> anyhow::Result<Self> {
        let next = Self::generate_for(name, now, lifetime)?;
        let key = next.issuer.key();
        // A CA vouches for its successor at all times. A peer may be away for longer than either lasts, and `now` may be
        // wrong, which could not be corrected once this CA's key is gone.
        let mut endorsement = authority_params(name, key, now, lifetime)?;
        (endorsement.not_before, endorsement.not_after) = (OffsetDateTime::UNIX_EPOCH, date_time_ymd(9999, 12, 31));
        let endorsed = endorsement.signed_by(key, &self.issuer)?.pem();
        let earlier = if self.lineage_pem.is_empty() { &self.pem } else { &self.lineage_pem };
        let kept: String = earlier.split_inclusive("-----END CERTIFICATE-----\n").take(GENERATIONS - 1).collect();
        next.with_lineage(&(endorsed + &kept))
    }

    /// This CA as if it were made `now`. Its key and its lineage stay, so whoever trusted it still does.
    pub fn redated(&self, name: &str, now: Timestamp, lifetime: Duration) -> anyhow::Result<Self> {
        let key = self.issuer.key();
        let certificate = authority_params(name, key, now, lifetime)?.self_signed(key)?;
        Self::from_pem(&certificate.pem(), &self.key_pem())?.with_lineage(&self.lineage_pem)
    }

    pub fn with_lineage(mut self, pem: &str) -> anyhow::Result<Self> {
        if !pem.is_empty() {
            self.lineage = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
            self.lineage_pem = pem.into();
        }
        Ok(self)
    }

    /// Whether two thirds of its own lifetime, or of `lifetime` if that is shorter, have passed.
    pub fn is_due(&self, now: Timestamp, lifetime: Duration) -> bool {
        let made = self.made_at().as_second();
        let lasts = (self.validity.end() - made).min(lifetime.as_secs() as i64);
        now.as_second() >= made + lasts * 2 / 3
    }

    pub fn made_at(&self) -> Timestamp {
        Timestamp::from_second(self.validity.start() + BACKDATE.as_secs() as i64).unwrap_or(Timestamp::MAX)
    }

    pub fn is_valid_at(&self, now: Timestamp) -> bool {
        self.validity.contains(&now.as_second())
    }

    /// This CA and its predecessor, whose certificates other replicas and agents may still be using.
    pub fn trusted(&self) -> &[CertificateDer<'static>] {
        &self.lineage[..self.lineage.len().min(2)]
    }

    /// What an API server should trust, in PEM.
    pub fn bundle_pem(&self) -> String {
        let predecessor = self.lineage_pem.split_inclusive("-----END CERTIFICATE-----\n").nth(1);
        [&self.pem, predecessor.unwrap_or_default()].concat()
    }

    pub fn lineage_pem(&self) -> &str {
        &self.lineage_pem
    }

    pub fn from_pem(certificate: &str, key: &str) -> anyhow::Result<Self> {
        let der = CertificateDer::from_pem_slice(certificate.as_bytes()).context("the certificate is not PEM")?;
        let key = KeyPair::from_pem(key).context("the key is not PEM")?;
        anyhow::ensure!(
            certificate_fingerprint(&der) == Some(key_fingerprint(&key)),
            "the key is not the certificate's"
        );
        let dates = x509_parser::parse_x509_certificate(&der)?.1.validity().clone();
        let validity = dates.not_before.timestamp()..=dates.not_after.timestamp();
        let (issuer, lineage) = (Issuer::from_ca_cert_der(&der, key)?, vec![der.clone()]);
        Ok(Self { pem: certificate.into(), lineage_pem: String::new(), lineage, validity, issuer, certificate: der })
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.certificate
    }

    pub fn certificate_pem(&self) -> &str {
        &self.pem
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    pub fn fingerprint(&self) -> String {
        key_fingerprint(self.issuer.key())
    }

    /// A new key and certificate for a server with these DNS names or addresses. The chain ends in the lineage.
    pub fn issue_server(&self, hosts: &[String], now: Timestamp) -> anyhow::Result<Credential> {
        let key = generate_key()?;
        let mut params = params("berth", now, SERVER_LIFETIME)?;
        params.subject_alt_names = CertificateParams::new(hosts)?.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let leaf = params.signed_by(&key, &self.issuer)?;
        Ok(Credential::new([&[leaf.into()], &self.lineage[..]].concat(), &key))
    }

    /// A certificate that is good only as a client, so an agent cannot pose as the hub.
    pub fn issue_agent(
        &self,
        key: &impl PublicKeyData,
        (cluster, uid): (&str, &str),
        now: Timestamp,
        lifetime: Duration,
    ) -> anyhow::Result<CertificateDer<'static>> {
        let mut params = params(cluster, now, lifetime)?;
        params.distinguished_name.push(DnType::OrganizationalUnitName, uid);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(key, &self.issuer)?.into())
    }
}

fn authority_params(
    name: &str,
    key: &KeyPair,
    now: Timestamp,
    lifetime: Duration,
) -> anyhow::Result<CertificateParams> {
    // Chains are built by name, so each generation needs its own.
    let mut params = params(&format!("{name}-{}", &key_fingerprint(key)[..8]), now, lifetime)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

fn params(name: &str, now: Timestamp, lifetime: Duration) -> anyhow::Result<CertificateParams> {
    let now = OffsetDateTime::from_unix_timestamp(now.as_second())?;
    let mut serial = [0; 16];
    aws_lc_rs::rand::fill(&mut serial).map_err(|_| anyhow!("no random bytes"))?;
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    (params.not_before, params.not_after) = (now - BACKDATE, now + lifetime);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_gets_the_identity_that_the_hub_chooses_and_nothing_that_it_asks_for() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let (ca, key) = (Ca::generate("test", now).unwrap(), KeyPair::generate().unwrap());
        let mut greedy = CertificateParams::new(["hub.berth.internal".into()]).unwrap();
        greedy.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let requested = requested_key(greedy.serialize_request(&key).unwrap().der()).unwrap();

        let issued = ca.issue_agent(&requested, ("east", "uid-1"), now, Duration::from_secs(60)).unwrap();

        let (cluster, uid, expires) = ("east".into(), "uid-1".into(), now + Duration::from_secs(60));
        assert_eq!(
            AgentIdentity::read(&issued),
            Some(AgentIdentity { cluster, uid, key: key_fingerprint(&key), expires })
        );
        let (_, parsed) = x509_parser::parse_x509_certificate(&issued).unwrap();
        assert!(!parsed.is_ca() && parsed.subject_alternative_name().unwrap().is_none());
    }

    #[test]
    fn a_ca_is_due_after_two_thirds_of_the_shorter_lifetime() {
        let (made, secs) = (Timestamp::from_second(1_800_000_000).unwrap(), Duration::from_secs);
        let ca = Ca::generate_for("test", made, secs(90)).unwrap();
        for (age, setting, due) in [(59, 90, false), (60, 90, true), (60, 9000, true), (19, 30, false), (20, 30, true)]
        {
            assert_eq!(ca.is_due(made + secs(age), secs(setting)), due, "{age} s of {setting} s");
        }
    }

    #[test]
    fn a_ca_from_a_wrong_clock_gets_new_dates_and_keeps_its_key_and_lineage() {
        let (now, year) = (Timestamp::from_second(1_800_000_000).unwrap(), Duration::from_hours(365 * 24));
        let first = Ca::generate("test", now).unwrap();
        for wrong in [now + 3 * year, now - 3 * year] {
            let stored = first.successor("test", wrong, year).unwrap();
            let redated = stored.redated("test", now, year).unwrap();
            assert!(!stored.is_valid_at(now) && redated.is_valid_at(now) && !redated.is_due(now, year));
            assert_eq!((redated.fingerprint(), redated.lineage_pem()), (stored.fingerprint(), stored.lineage_pem()));
        }
    }

    #[test]
    fn a_request_with_a_wrong_signature_is_refused() {
        let mut request = request(&KeyPair::generate().unwrap()).unwrap();
        assert!(requested_key(&request).is_ok());
        *request.last_mut().unwrap() ^= 1;
        assert!(requested_key(&request).is_err());
    }

    #[test]
    fn a_request_names_the_same_key_before_and_after_its_signature_is_checked() {
        let request = request(&generate_key().unwrap()).unwrap();
        assert_eq!(unverified_key_fingerprint(&request), Some(key_fingerprint(&requested_key(&request).unwrap())));
        assert_eq!(unverified_key_fingerprint(&request[1..]), None);
    }
}
