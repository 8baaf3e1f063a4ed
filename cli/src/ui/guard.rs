//! Keeps other users of the machine, and other sites in the user's browser, out of the console.

use std::net::{IpAddr, SocketAddr};

use axum::http::{
    HeaderMap, HeaderName,
    header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS},
    uri::Authority,
};
use berth_runtime::pki::random_hex;
use subtle::ConstantTimeEq;

/// Of every response.
pub const HEADERS: [(HeaderName, &str); 5] = [
    (
        CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    // With no-referrer, a browser would send a form with `Origin: null`.
    (REFERRER_POLICY, "same-origin"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// The secret is the first part of every path. A cookie would go to every other port of this host too.
#[derive(Clone)]
pub struct Guard {
    secret: String,
}

impl Guard {
    pub fn new() -> Self {
        Self { secret: random_hex(16) }
    }

    pub fn url(&self, address: SocketAddr) -> String {
        format!("http://{address}/{}/", self.secret)
    }

    /// The error says why the request is refused.
    pub fn check(&self, path: &str, headers: &HeaderMap) -> Result<(), &'static str> {
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        if !is_loopback(host) {
            return Err("The console answers only under the address that berth ui has printed, or under localhost.");
        }
        if headers.get(ORIGIN).is_some_and(|origin| *origin != format!("http://{host}")) {
            return Err("The console answers no other site.");
        }
        let given = path.split('/').nth(1).unwrap_or_default();
        if !bool::from(given.as_bytes().ct_eq(self.secret.as_bytes())) {
            return Err("This address lacks the console's secret. Open the whole address that berth ui has printed.");
        }
        Ok(())
    }
}

/// Any other name may have been pointed at this machine by another site. The port may be a tunnel's.
fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_needs_the_secret_a_loopback_host_and_no_foreign_origin() {
        let cases = [
            ("/s3/", "127.0.0.1:80", None, true),
            ("/s3/history", "localhost:9000", Some("http://localhost:9000"), true),
            ("/s3/", "[::1]:80", None, true),
            ("/", "127.0.0.1:80", None, false),
            ("/s/", "127.0.0.1:80", None, false),
            ("/s33/", "127.0.0.1:80", None, false),
            ("/x/s3/", "127.0.0.1:80", None, false),
            ("/s3/", "", None, false),
            ("/s3/", "localhost.example:80", None, false),
            ("/s3/", "127.0.0.1.example", None, false),
            ("/s3/", "127.0.0.1:80", Some("http://127.0.0.1:81"), false),
            ("/s3/", "127.0.0.1:80", Some("null"), false),
        ];
        for (path, host, origin, passes) in cases {
            let given = [(HOST, host)].into_iter().chain(origin.map(|origin| (ORIGIN, origin)));
            let headers = given.map(|(name, value)| (name, value.parse().unwrap())).collect();
            assert_eq!(Guard { secret: "s3".into() }.check(path, &headers).is_ok(), passes, "{path} {host} {origin:?}");
        }
    }
}
