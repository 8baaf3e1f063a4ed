//! A URL as Go parses it: an absolute URL or an absolute path, of which only the scheme is normalized.

#[derive(Debug, Default, PartialEq)]
pub struct Url {
    pub scheme: String,
    user: String,
    pub host: String,
    pub escaped_path: String,
    /// What follows the scheme in a URL such as `mailto:a`.
    opaque: String,
    pub query: String,
    fragment: String,
}

impl Url {
    /// Like [`Self::parse`], but `#` begins a fragment.
    pub fn with_fragment(text: &str) -> Option<Self> {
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
            if unescape(user).is_none() || !has_only(user, "-._:~!$&'()*+,;=%@") {
                return None;
            }
            url.user = user.to_owned();
            url.host = parse_host(host)?;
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

    /// The host without its port, and without the brackets of an IPv6 address.
    pub fn hostname(&self) -> &str {
        let (name, _) = split_port(&self.host);
        name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name)
    }

    pub fn port(&self) -> &str {
        split_port(&self.host).1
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
    // A host may percent-encode only bytes outside ASCII, and `%` itself.
    let escapes_ascii = |after: &str| after.starts_with(|c: char| c.is_digit(8)) && !after.starts_with("25");
    if !well_formed || !legal || host.split('%').skip(1).any(escapes_ascii) {
        return None;
    }
    Some(String::from_utf8_lossy(&unescape(host)?).into_owned())
}

/// Decodes percent-encoding. Returns `None` if it is malformed.
pub fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        out.push(if byte == b'%' { (digit()? * 16 + digit()?) as u8 } else { byte });
    }
    Some(out)
}
