//! The values that expressions compute with, and their equality and order.
//!
//! A value's size and depth are known without walking it, so work on it can be charged before it is done.

mod cidr;
mod pattern;
mod quantity;
mod semver;
mod url;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

pub use self::cidr::{Cidr, address};
pub use self::pattern::Pattern;
pub use self::quantity::Quantity;
pub use self::semver::Semver;
pub use self::url::{Url, unescape};
use crate::EvalError;
use crate::budget::text_steps;

pub type Outcome<T = Value> = Result<T, EvalError>;

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Str(Arc<str>),
    Bytes(Arc<[u8]>),
    List(Arc<Measured<Vec<Value>>>),
    Map(Arc<Measured<BTreeMap<Key, Value>>>),
    Optional(Option<Arc<Value>>),
    Type(&'static str),
    /// Nanoseconds.
    Duration(i64),
    /// A date and time in UTC.
    Timestamp(jiff::civil::DateTime),
    Quantity(Arc<Quantity>),
    Semver(Arc<Semver>),
    Url(Arc<Url>),
    Ip(IpAddr),
    Cidr(Cidr),
    Format(&'static Format),
    /// A constant regular expression, which was compiled with the expression.
    Pattern(Arc<Pattern>),
}

/// A named rule that a string can be validated against.
#[derive(Debug)]
pub struct Format {
    pub name: &'static str,
    pub accepts: fn(&str) -> bool,
}

/// A collection, with its weight and depth computed once.
#[derive(Debug)]
pub struct Measured<T> {
    items: T,
    weight: u64,
    depth: usize,
}

impl<T> Deref for Measured<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.items
    }
}

/// The weight and the depth of a collection of these values.
fn measure<'a>(values: impl Iterator<Item = &'a Value>) -> (u64, usize) {
    values.fold((1, 1), |(weight, depth), value| (weight.saturating_add(value.weight()), depth.max(value.depth() + 1)))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Bool(bool),
    Int(i64),
    Uint(u64),
    Str(Arc<str>),
}

impl Key {
    pub fn of(value: &Value) -> Option<Self> {
        Some(match value {
            Value::Bool(key) => Self::Bool(*key),
            Value::Int(key) => Self::Int(*key),
            Value::Uint(key) => Self::Uint(*key),
            Value::Str(key) => Self::Str(key.clone()),
            _ => return None,
        })
    }

    pub fn value(&self) -> Value {
        match self {
            Self::Bool(key) => Value::Bool(*key),
            Self::Int(key) => Value::Int(*key),
            Self::Uint(key) => Value::Uint(*key),
            Self::Str(key) => Value::Str(key.clone()),
        }
    }
}

/// Looks up `key`. A number finds an equal one of another type.
pub fn find<'a>(map: &'a BTreeMap<Key, Value>, key: &Value) -> Option<&'a Value> {
    Key::of(key).and_then(|key| map.get(&key)).or_else(|| {
        let whole = key.whole()?;
        let keys = [whole.try_into().map(Key::Int), whole.try_into().map(Key::Uint)];
        keys.iter().flatten().find_map(|key| map.get(key))
    })
}

impl Value {
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Str(text.as_ref().into())
    }

    pub fn list(items: impl IntoIterator<Item = Value>) -> Self {
        let items: Vec<_> = items.into_iter().collect();
        let (weight, depth) = measure(items.iter());
        Self::List(Arc::new(Measured { items, weight, depth }))
    }

    pub fn map(entries: impl IntoIterator<Item = (Key, Value)>) -> Self {
        let items: BTreeMap<_, _> = entries.into_iter().collect();
        let (weight, depth) = measure(items.values());
        let weight = items.keys().fold(weight, |sum, key| sum.saturating_add(key.value().weight()));
        Self::Map(Arc::new(Measured { items, weight, depth }))
    }

    pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        Self::map(fields.into_iter().map(|(name, value)| (Key::Str(name.into()), value)))
    }

    pub fn optional(inner: Option<Value>) -> Self {
        Self::Optional(inner.map(Arc::new))
    }

    /// Converts JSON. Numbers become doubles, except that whole ones become ints if `integers` is set.
    pub fn from_json(json: &serde_json::Value, integers: bool) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => match number.as_i64() {
                Some(whole) if integers => Self::Int(whole),
                _ => Self::Double(number.as_f64().unwrap_or(f64::NAN)),
            },
            Json::String(text) => Self::text(text),
            Json::Array(items) => Self::list(items.iter().map(|item| Self::from_json(item, integers))),
            Json::Object(fields) => {
                Self::object(fields.iter().map(|(name, field)| (name.as_str(), Self::from_json(field, integers))))
            }
        }
    }

    /// The steps that it takes to read the whole value.
    pub fn weight(&self) -> u64 {
        match self {
            Self::Str(text) => 1 + text_steps(text.len()),
            Self::Bytes(bytes) => 1 + text_steps(bytes.len()),
            Self::List(list) => list.weight,
            Self::Map(map) => map.weight,
            Self::Optional(Some(inner)) => inner.weight().saturating_add(1),
            Self::Semver(version) => version.weight(),
            Self::Url(url) => url.weight(),
            _ => 1,
        }
    }

    pub fn depth(&self) -> usize {
        match self {
            Self::List(list) => list.depth,
            Self::Map(map) => map.depth,
            Self::Optional(Some(inner)) => inner.depth() + 1,
            _ => 0,
        }
    }

    /// Its value, if it is a number without a fraction.
    pub fn whole(&self) -> Option<i128> {
        match *self {
            Self::Int(number) => Some(number.into()),
            Self::Uint(number) => Some(number.into()),
            Self::Double(number) if number.fract() == 0.0 => Some(number as i128),
            _ => None,
        }
    }

    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Double(number) => Some(number),
            _ => self.whole().map(|whole| whole as f64),
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Str(_) | Self::Pattern(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Semver(_) => "kubernetes.Semver",
            Self::Url(_) => "kubernetes.URL",
            Self::Ip(_) => "net.IP",
            Self::Cidr(_) => "net.CIDR",
            Self::Format(_) => "kubernetes.NamedFormat",
        }
    }

    /// The order that `<` uses. Numbers of different types have one; NaN has none.
    pub fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Str(a), Self::Str(b)) => Some(a.cmp(b)),
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            (Self::Duration(a), Self::Duration(b)) => Some(a.cmp(b)),
            (Self::Timestamp(a), Self::Timestamp(b)) => Some(a.cmp(b)),
            (Self::Double(_), _) | (_, Self::Double(_)) => self.number()?.partial_cmp(&other.number()?),
            _ => Some(self.whole()?.cmp(&other.whole()?)),
        }
    }
}

/// CEL's `==`.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::List(a), Self::List(b)) => a.items == b.items,
            (Self::Map(a), Self::Map(b)) => {
                a.len() == b.len() && a.iter().all(|(key, value)| find(b, &key.value()) == Some(value))
            }
            (Self::Optional(a), Self::Optional(b)) => a == b,
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::Quantity(a), Self::Quantity(b)) => a.order(b).is_eq(),
            (Self::Semver(a), Self::Semver(b)) => a.order(b).is_eq(),
            (Self::Url(a), Self::Url(b)) => a == b,
            (Self::Ip(a), Self::Ip(b)) => a == b,
            (Self::Cidr(a), Self::Cidr(b)) => a == b,
            (Self::Format(a), Self::Format(b)) => a.name == b.name,
            _ => self.order(other) == Some(Ordering::Equal),
        }
    }
}
