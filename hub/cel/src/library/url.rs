//! Kubernetes' URL library.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::EvalError::Invalid;
use crate::value::Value::{self, Bool, Str, Url as Address};
use crate::value::{Url, unescape};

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
    ".getHostname URL string", [Address(url)] => Value::text(url.hostname());
    ".getPort URL string", [Address(url)] => Value::text(url.port());
    ".getEscapedPath URL string", [Address(url)] => Value::text(&url.escaped_path);
    ".getQuery URL map<string,list<string>>", [Address(url)] => {
        budget.charge(2 * url.query.len() as u64)?;
        query(&url.query)
    };
}

/// The values of each key in a query string. Malformed pairs are skipped.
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
