//! Kubernetes' URL library. Like Go, it takes an absolute URL or an absolute path, and normalises only the scheme.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::EvalError::Invalid;
use crate::value::Value::{self, Bool, Str, Url as Address};

functions! { budget =>
    "url string URL", [Str(text)] => {
        budget.charge(text.len() as u64)?;
        Address(Arc::new(Url::with_fragment(text).ok_or(Invalid("URL"))?))
    };
    "isURL string bool", [Str(text)] => {
        budget.charge(text.len() as u64)?;
        Bool(Url::parse(text).is_some())
    };
    ".getScheme URL string", [Address(url)] => Value::text(&url.scheme);
    ".getHost URL string", [Address(url)] => Value::text(&url.host);
    ".getHostname URL string", [Address(url)] => {
        let name = split_port(&url.host).0;
        Value::text(name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name))
    };
    ".getPort URL string", [Address(url)] => Value::text(split_port(&url.host).1);
    ".getEscapedPath URL string", [Address(url)] => Value::text(&url.escaped_path);
    ".getQuery URL map<string,list<string>>", [Address(url)] => {
        budget.charge(2 * url.query.len() as u64)?;
        query(&url.query)
    };
}

#[derive(Debug, Default, PartialEq)]
pub struct Url {
    scheme: String,
    user: String,
    host: String,
    escaped_path: String,
    /// What follows the scheme in a URL such as `mailto:a`.
    opaque: String,
    query: String,
    fragment: String,
}

impl Url {
    fn with_fragment(text: &str) -> Option<Self> {
        Self::parse(text)?;
        let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
        unescape(fragment)?;
        Some(Self { fragment: fragment.to_owned(), ..Self::parse(text)? })
    }

    /// Reads a URL as the target of a request, where `#` is not special.
    pub fn parse(text: &str) -> Option<Self> {
        if text.contains(|c: char| c.is_ascii_control()) {
            return None;
        }
        let is_scheme = |name: &str| name.starts_with(|c: char| c.is_ascii_alphabetic()) && has_only(name, "+-.");
        let (scheme, rest) = text.split_once(':').filter(|(name, _)| is_scheme(name)).unwrap_or(("", text));
        let (mut path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut url = Self { scheme: scheme.to_ascii_lowercase(), query: query.to_owned(), ..Self::default() };
        if !path.starts_with('/') && text != "*" {
            return (!scheme.is_empty()).then(|| Self { opaque: path.to_owned(), ..url });
        }
        if let Some(rest) = path.strip_prefix("//").filter(|_| !scheme.is_empty()) {
            let authority;
            (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
            unescape(user).filter(|_| has_only(user, "-._:~!$&'()*+,;=%@"))?;
            (url.user, url.host) = (user.to_owned(), parse_host(host)?);
        }
        let bytes = unescape(path)?;
        let escape = |byte: &u8| match byte.is_ascii_alphanumeric() || b"-_.~$&+,/:;=@".contains(byte) {
            true => char::from(*byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let escaped = has_only(path, "-_.~$&+,/:;=@!'()*[]%");
        url.escaped_path = if escaped { path.to_owned() } else { bytes.iter().map(escape).collect() };
        Some(url)
    }

    pub fn weight(&self) -> u64 {
        let parts =
            [&self.scheme, &self.user, &self.host, &self.escaped_path, &self.opaque, &self.query, &self.fragment];
        1 + crate::budget::text_steps(parts.iter().map(|part| part.len()).sum())
    }
}

/// Whether `text` has only ASCII letters, digits and `marks`.
fn has_only(text: &str, marks: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn split_port(host: &str) -> (&str, &str) {
    host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit())).unwrap_or((host, ""))
}

fn parse_host(host: &str) -> Option<String> {
    let name = split_port(host).0;
    let well_formed = match name.strip_prefix('[') {
        Some(literal) => literal.strip_suffix(']')?.split("%25").next()?.parse::<std::net::Ipv6Addr>().is_ok(),
        None => name.len() < host.len() || !host.contains(':'),
    };
    let legal = host.split(|c: char| !c.is_ascii()).all(|part| has_only(part, "-_.~!$&'()*+,;=:[]<>\"%"));
    let escapes_ascii = |after: &str| after.starts_with(|c: char| c.is_digit(8)) && !after.starts_with("25");
    let bytes = unescape(host).filter(|_| well_formed && legal && !host.split('%').skip(1).any(escapes_ascii))?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn unescape(text: &str) -> Option<Vec<u8>> {
    let (mut out, mut bytes) = (Vec::new(), text.bytes());
    while let Some(byte) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        out.push(if byte == b'%' { (digit()? * 16 + digit()?) as u8 } else { byte });
    }
    Some(out)
}

/// Malformed pairs are skipped.
fn query(text: &str) -> Value {
    let decode = |part: &str| Some(String::from_utf8_lossy(&unescape(&part.replace('+', " "))?).into_owned());
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for pair in text.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if let Some((key, value)) = decode(key).zip(decode(value)) {
            values.entry(key).or_default().push(Value::text(value));
        }
    }
    Value::object(values.iter().map(|(key, values)| (key.as_str(), Value::list(values.iter().cloned()))))
}
