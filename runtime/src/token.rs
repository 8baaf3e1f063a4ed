//! Join tokens: the string that an agent is given, and the record of it that the hub keeps.

use std::{collections::BTreeMap, fmt, io::Read, str::FromStr, time::Duration};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};

use crate::{pki, store};

const PREFIX: &str = "berth1";
const ID_BYTES: usize = 6;
const SECRET_BYTES: usize = 24;
const MAX_LENGTH: usize = 1024;

pub const SECRET_TYPE: &str = "berth.dev/join-token";
/// The ConfigMap in the hub's namespace that says what tokens must point at, under the two keys below.
pub const GATEWAY_CONFIG_MAP: &str = "berth-gateway";
pub const ADDRESS_KEY: &str = "address";
pub const FINGERPRINT_KEY: &str = "caFingerprint";

/// What a token points at.
#[derive(Clone, Debug)]
pub struct Gateway {
    pub address: String,
    pub ca_fingerprint: String,
}

/// Written as `berth1.<id>.<secret>.<CA fingerprint>.<address in base64url>`.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    /// Names the token in lists and logs. It is no secret.
    pub id: String,
    pub secret: String,
    pub ca_fingerprint: String,
    pub address: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not a Berth join token: {0}; copy the whole output of `berth token create`")]
pub struct TokenError(&'static str);

fn is_hex(text: &str, bytes: usize) -> bool {
    text.len() == 2 * bytes && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Checks a gateway's `host:port`.
pub fn parse_address(text: &str) -> Result<String, &'static str> {
    let authority =
        text.parse::<axum::http::uri::Authority>().ok().filter(|_| text.len() <= 260 && !text.contains('@'));
    let whole =
        authority.is_some_and(|parts| !parts.host().is_empty() && parts.port_u16().is_some_and(|port| port > 0));
    whole.then(|| text.into()).ok_or("write the address as host:port, such as hub.example.com:443")
}

impl Token {
    pub fn generate(address: String, ca_fingerprint: String) -> Self {
        Self { id: pki::random_hex(ID_BYTES), secret: pki::random_hex(SECRET_BYTES), ca_fingerprint, address }
    }

    /// Reads a file that holds a token, in UTF-8 or in the UTF-16 that PowerShell writes.
    pub fn read(path: &std::path::Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(4 * MAX_LENGTH as u64).read_to_end(&mut bytes)?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        Ok(text.lines().filter(|line| !line.trim_start().starts_with('#')).collect::<String>().parse()?)
    }

    /// The whole token. There is no `Display`, so that it cannot slip into a log.
    pub fn reveal(&self) -> String {
        let address = BASE64_URL_SAFE_NO_PAD.encode(&self.address);
        [PREFIX, &self.id, &self.secret, &self.ca_fingerprint, &address].join(".")
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "token {} for {}", self.id, self.address)
    }
}

impl FromStr for Token {
    type Err = TokenError;

    /// Forgives what editors and terminals add: a byte order mark, quotes, spaces and line breaks.
    fn from_str(text: &str) -> Result<Self, TokenError> {
        if text.len() > MAX_LENGTH {
            return Err(TokenError("it is too long"));
        }
        let text = text.replace(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '"' | '\''), "");
        let parts = match text.split('.').collect::<Vec<_>>()[..] {
            [PREFIX, id, secret, fingerprint, address] => [id, secret, fingerprint, address],
            [PREFIX, ..] => return Err(TokenError("it does not have five parts")),
            _ => return Err(TokenError("it does not start with berth1")),
        };
        let [id, secret, ca_fingerprint, address] = parts.map(String::from);
        let address = BASE64_URL_SAFE_NO_PAD.decode(address).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let sound = is_hex(&id, ID_BYTES) && is_hex(&secret, SECRET_BYTES) && is_hex(&ca_fingerprint, 32);
        match address.and_then(|address| parse_address(&address).ok()) {
            Some(address) if sound => Ok(Self { id, secret, ca_fingerprint, address }),
            _ => Err(TokenError("a part of it is damaged")),
        }
    }
}

/// What the hub knows of a token. It is stored as JSON under `token.json` in the Secret `berth-token-<id>`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// The SHA-256 of the token's secret.
    pub hash: String,
    pub expires: Timestamp,
    /// The only name that may join. Without it, the agent chooses a name that is not taken.
    pub cluster: Option<String>,
    /// The labels of a cluster that the token creates, its set among them.
    pub labels: BTreeMap<String, String>,
    pub auto_accept: bool,
    /// Whether `cluster` may go to another cluster than the one that has it, and to an agent that has another name.
    pub replace: bool,
    /// If it is set, only a ManagedCluster that exists and has never had a key may join, and only if it matches this
    /// label selector, which may be empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub existing: Option<String>,
    pub uses: u32,
    pub used: u32,
    /// Joins that took a use and have not finished, as key fingerprint to cluster. They may try again.
    pub unfinished: BTreeMap<String, String>,
}

impl Record {
    /// The name of a token's Secret, unless `id` cannot be a token's.
    pub fn secret_name(id: &str) -> Option<String> {
        is_hex(id, ID_BYTES).then(|| format!("berth-token-{id}"))
    }

    /// A new token that lasts for `lifetime`, and the Secret that makes it work once it is stored in the hub's namespace.
    pub fn issue(self, gateway: &Gateway, lifetime: Duration) -> anyhow::Result<(Token, Timestamp, Secret)> {
        let token = Token::generate(gateway.address.clone(), gateway.ca_fingerprint.clone());
        let expires = Timestamp::from_second((Timestamp::now() + lifetime).as_second())?;
        let record = Self { hash: pki::sha256_hex(token.secret.as_bytes()), expires, ..self };
        let secret = record.to_secret(&Self::secret_name(&token.id).context("the token's id is malformed")?)?;
        Ok((token, expires, secret))
    }

    pub fn matches(&self, secret: &str) -> bool {
        let hash = pki::sha256_hex(secret.as_bytes());
        aws_lc_rs::constant_time::verify_slices_are_equal(hash.as_bytes(), self.hash.as_bytes()).is_ok()
    }

    pub fn to_secret(&self, name: &str) -> anyhow::Result<Secret> {
        Ok(store::secret(name, SECRET_TYPE, [("token.json", serde_json::to_string(self)?)]))
    }

    pub fn from_secret(secret: &Secret) -> anyhow::Result<Self> {
        Ok(serde_json::from_str(store::text(secret, "token.json").context("the Secret has no token.json")?)?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn token() -> Token {
        Token::generate("hub.example.com:443".into(), "ab".repeat(32))
    }

    #[test]
    fn a_token_survives_the_ways_people_save_it() {
        let token = token();
        let text = token.reveal();
        let wrapped = format!("{}\r\n{}", &text[..80], &text[80..]);
        for saved in [text.clone(), format!("\u{feff}{text}\r\n"), format!(" \"{text}\"\n"), wrapped] {
            assert_eq!(saved.parse(), Ok(token.clone()));
        }
        assert!(!format!("{token:?}").contains(&token.secret));
    }

    #[test]
    fn a_damaged_token_says_how() {
        let text = token().reveal();
        let cases = [
            ("", "does not start"),
            (&text[..70], "five parts"),
            (&text[..text.len() - 8], "damaged"),
            (&text.replacen('.', ".0", 1), "damaged"),
            (&text.repeat(9), "too long"),
        ];
        for (text, expected) in cases {
            assert!(text.parse::<Token>().unwrap_err().to_string().contains(expected), "{expected}");
        }
    }

    #[test]
    fn a_record_of_the_first_release_opens_and_replaces_no_cluster() {
        let stored = r#"{"hash":"ab","expires":"2026-01-01T00:00:00Z","cluster":"east","labels":{"a":"b"},
            "autoAccept":true,"uses":2,"used":1,"unfinished":{"key":"east"}}"#;
        let secret = store::secret("berth-token-0", SECRET_TYPE, [("token.json", stored.into())]);
        let record = Record::from_secret(&secret).unwrap();
        assert_eq!((record.cluster.as_deref(), record.auto_accept, record.used), (Some("east"), true, 1));
        assert!(!record.replace);
    }

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        let (good, bad) =
            (["hub:443", "10.0.0.1:8443", "[::1]:1"], ["hub", ":443", "hub:0", "https://hub:443", "a@b:1"]);
        assert_eq!(good.map(|text| parse_address(text).is_ok()), [true; 3]);
        assert_eq!(bad.map(|text| parse_address(text).is_ok()), [false; 5]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_refused_or_read_back_the_same(cut in 0..160usize, noise in ".{0,12}") {
            let text = token().reveal();
            if let Ok(read) = format!("{}{noise}{}", &text[..cut], &text[cut..]).parse::<Token>() {
                prop_assert_eq!(read.reveal().parse(), Ok(read));
            }
        }
    }
}
