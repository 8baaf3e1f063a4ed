//! Schemas for the Kubernetes types that OCM's kinds embed, with the validation that OCM puts on them.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Value, json};

pub const QUALIFIED_NAME: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$";
pub const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const QUANTITY: &str = r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$";

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// As a schemars `skip_serializing_if`: the field is optional and always written, and the schema has no default.
pub fn no_default<T>(_: &T) -> bool {
    true
}

pub fn one() -> i32 {
    1
}

/// Reads a time. The last hours of the year 9999, a common way to write "never", are past what [`Time`] holds.
pub fn far_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Time>, D::Error> {
    let parse = |text: String| match text.parse() {
        Err(_) if text.starts_with("9999-12-3") => Ok(Time(Timestamp::MAX)),
        time => time.map(Time).map_err(D::Error::custom),
    };
    Option::<String>::deserialize(deserializer)?.map(parse).transpose()
}

/// Reads an absent `spec` as its default, which kube's derive does not. The type needs `#[serde(remote = "Self")]`.
macro_rules! optional_spec {
    ($spec:ident) => {
        impl serde::Serialize for $spec {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $spec::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $spec {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Present($spec);
                impl<'de> serde::Deserialize<'de> for Present {
                    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                        $spec::deserialize(deserializer).map(Present)
                    }
                }
                Ok(Option::<Present>::deserialize(deserializer)?.map(|present| present.0).unwrap_or_default())
            }
        }
    };
}
pub(super) use optional_spec;

pub fn conditions(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": {
            "type": "object",
            "required": ["lastTransitionTime", "message", "reason", "status", "type"],
            "properties": {
                "type": {
                    "description": "What the condition is about.",
                    "type": "string", "maxLength": 316, "pattern": QUALIFIED_NAME,
                },
                "status": {"description": "Whether it holds.", "type": "string", "enum": ["True", "False", "Unknown"]},
                "reason": {
                    "description": "The cause in one word, for programs.",
                    "type": "string", "minLength": 1, "maxLength": 1024,
                    "pattern": "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$",
                },
                "message": {"description": "The cause, for people.", "type": "string", "maxLength": 32768},
                "lastTransitionTime": {
                    "description": "When `status` last changed.",
                    "type": "string", "format": "date-time",
                },
                "observedGeneration": {
                    "description": "The `metadata.generation` that was judged.",
                    "type": "integer", "format": "int64", "minimum": 0,
                },
            },
        },
    })
}

/// Conditions that server-side apply merges by `type`.
pub fn keyed_conditions(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = conditions(generator);
    schema.insert("x-kubernetes-list-type".into(), json!("map"));
    schema.insert("x-kubernetes-list-map-keys".into(), json!(["type"]));
    schema
}

fn requirement() -> Value {
    json!({
        "type": "object",
        "required": ["key", "operator"],
        "properties": {
            "key": {"description": "The key to test.", "type": "string"},
            "operator": {"description": "In, NotIn, Exists or DoesNotExist.", "type": "string"},
            "values": {
                "description": "At least one value for In and NotIn, and none for the other operators.",
                "type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "atomic",
            },
        },
    })
}

pub fn requirements(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": requirement()})
}

pub fn label_selector(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": {
                "description": "Labels that must all be present with these values.",
                "type": "object", "additionalProperties": {"type": "string"},
            },
            "matchExpressions": {
                "description": "Tests that must all pass.",
                "type": "array", "items": requirement(), "x-kubernetes-list-type": "atomic",
            },
        },
    })
}

pub fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": true, "pattern": QUANTITY}})
}
