//! Decides who may join, and who may hold a stream. Each refusal names its remedy.

use berth_crds::{names, ocm, ocm::ManagedCluster};
use berth_runtime::token::Record;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use tonic::Status;

use crate::fleet::{Index, Pin};

/// On a ManagedCluster that a join created: that join's key, so that only it can finish after a crash.
pub const CREATED_FOR: &str = "berth.dev/created-for-key";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the hub does not know this join token; it is wrong or revoked, so get a new one with `berth token create`"
    )]
    WrongToken,
    #[error("the join token expired at {0}; get a new one with `berth token create`")]
    Expired(Timestamp),
    #[error("the join token is used up; get a new one with `berth token create`")]
    UsedUp,
    #[error("the join token does not name a cluster; start the agent with --cluster-name")]
    Nameless,
    #[error(transparent)]
    BadName(names::NameError),
    #[error("the join token is for the cluster {0}; remove the agent's --cluster-name, or get another token")]
    OtherName(String),
    #[error(
        "the cluster {0} exists; choose another name, or replace its agent with `berth token create --cluster {0}`"
    )]
    Taken(String),
    #[error("the hub has an unrelated namespace {0}; choose another name for the cluster")]
    Namespace(String),
    #[error("this hub does not register clusters, and has no ManagedCluster {0}; import the cluster first")]
    NotImported(String),
    #[error("the cluster {0} has been deleted from the hub; to join again, give the agent a new token")]
    Deleted(String),
    #[error("the hub has not pinned this key for the cluster {0}; get a token with `berth token create --cluster {0}`")]
    WrongKey(String),
    #[error("the cluster {0} is not accepted; run `berth accept {0}`")]
    NotAccepted(String),
    #[error("the certificate is for the cluster {certified}, not {claimed:?}; give this agent a token of its own")]
    OtherCluster { certified: String, claimed: String },
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        Self::permission_denied(refusal.to_string())
    }
}

/// The name under which a token joins.
pub fn name(record: &Record, asked: &str) -> Result<String, Refusal> {
    let name = match record.cluster.as_deref() {
        Some(fixed) if !asked.is_empty() && asked != fixed => return Err(Refusal::OtherName(fixed.into())),
        Some(fixed) => fixed,
        None if asked.is_empty() => return Err(Refusal::Nameless),
        None => asked,
    };
    names::dns_label(name).map(|()| name.into()).map_err(Refusal::BadName)
}

/// A join with a genuine token, and what the hub has under its name.
pub struct Attempt<'a> {
    pub record: &'a Record,
    pub name: &'a str,
    pub key: &'a str,
    pub cluster: Option<&'a ManagedCluster>,
    pub pin: Option<&'a Pin>,
    pub namespace: Option<&'a Namespace>,
    /// Whether this hub creates ManagedClusters.
    pub registers: bool,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admitted {
    /// The key is pinned already; the agent missed the answer.
    Already,
    /// The join has taken its use of the token, and was interrupted.
    Resume,
    Begin,
}

pub fn join(attempt: &Attempt<'_>) -> Result<Admitted, Refusal> {
    let &Attempt { record, name, key, cluster, pin, namespace, registers, now } = attempt;
    if cluster.is_some_and(|cluster| cluster.metadata.deletion_timestamp.is_some()) {
        return Err(Refusal::Deleted(name.into()));
    }
    if cluster.zip(pin).is_some_and(|(cluster, pin)| holds(cluster, pin, key)) {
        return Ok(Admitted::Already);
    }
    let resumed = record.unfinished.get(key).is_some_and(|unfinished| unfinished == name);
    if now >= record.expires {
        return Err(Refusal::Expired(record.expires));
    }
    if !resumed && record.used >= record.uses {
        return Err(Refusal::UsedUp);
    }
    let ours = |cluster: &ManagedCluster| resumed && cluster.annotations().get(CREATED_FOR).is_some_and(|it| it == key);
    let unrelated = |namespace: &Namespace| namespace.labels().get(ocm::CLUSTER_NAME_LABEL).is_none_or(|it| it != name);
    match cluster {
        Some(cluster) if record.cluster.is_none() && !ours(cluster) => Err(Refusal::Taken(name.into())),
        None if !registers => Err(Refusal::NotImported(name.into())),
        None if namespace.is_some_and(unrelated) => Err(Refusal::Namespace(name.into())),
        _ => Ok(if resumed { Admitted::Resume } else { Admitted::Begin }),
    }
}

fn holds(cluster: &ManagedCluster, pin: &Pin, key: &str) -> bool {
    cluster.metadata.uid.as_ref() == Some(&pin.uid) && pin.key == key
}

/// The UID of the cluster `name`, if `key` may speak for it now.
pub fn key(index: &Index, name: &str, key: &str) -> Result<String, Refusal> {
    let shown = || names::clip(name, 63);
    let cluster = index.clusters.get(name).filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
    let cluster = cluster.ok_or_else(|| Refusal::Deleted(shown()))?;
    let pin = index.pins.get(name).filter(|pin| holds(cluster, pin, key)).ok_or_else(|| Refusal::WrongKey(shown()))?;
    if cluster.spec.hub_accepts_client { Ok(pin.uid.clone()) } else { Err(Refusal::NotAccepted(shown())) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Admitted::*, *};

    #[test]
    fn the_token_or_else_the_agent_names_the_cluster() {
        let (open, fixed) = (Record::default(), Record { cluster: Some("east".into()), ..Record::default() });
        assert_eq!([name(&fixed, ""), name(&fixed, "east"), name(&open, "east")], [(); 3].map(|()| Ok("east".into())));
        assert_eq!(name(&fixed, "west"), Err(Refusal::OtherName("east".into())));
        assert_eq!(name(&open, ""), Err(Refusal::Nameless));
        assert!(matches!(name(&open, "../east"), Err(Refusal::BadName(_))));
    }

    #[test]
    fn a_join_takes_only_what_its_token_allows() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let open = Record { expires: at(100), uses: 1, ..Record::default() };
        let named = Record { cluster: Some("east".into()), ..open.clone() };
        let spent = Record { used: 1, ..open.clone() };
        let begun = Record { unfinished: [("key".into(), "east".into())].into(), ..spent.clone() };
        let cluster = |key: &str| -> ManagedCluster {
            serde_json::from_value(json!({"metadata": {"uid": "1", "annotations": {CREATED_FOR: key}}})).unwrap()
        };
        let namespace =
            |labels| -> Namespace { serde_json::from_value(json!({"metadata": {"labels": labels}})).unwrap() };
        let (ours, theirs) = (cluster("key"), cluster("other"));
        let (left, unrelated) = (namespace(json!({ocm::CLUSTER_NAME_LABEL: "east"})), namespace(json!({})));
        let [pin, old_pin] = ["1", "0"].map(|uid| Pin { uid: uid.into(), key: "key".into() });
        let (name, key, now) = ("east", "key", at(99));
        let new = Attempt { record: &open, name, key, cluster: None, pin: None, namespace: None, registers: true, now };
        let joined = Attempt { record: &spent, cluster: Some(&ours), ..new };
        let taken = || Err(Refusal::Taken("east".into()));

        let cases = [
            ("a new cluster", Attempt { ..new }, Ok(Begin)),
            ("at expiry", Attempt { now: at(100), ..new }, Err(Refusal::Expired(at(100)))),
            ("used up", Attempt { record: &spent, ..new }, Err(Refusal::UsedUp)),
            ("a lost answer", Attempt { pin: Some(&pin), now: at(500), ..joined }, Ok(Already)),
            ("a pin of a former cluster", Attempt { pin: Some(&old_pin), ..joined }, Err(Refusal::UsedUp)),
            ("a crash after the use", Attempt { record: &begun, ..new }, Ok(Resume)),
            ("a crash after the creation", Attempt { record: &begun, ..joined }, Ok(Resume)),
            ("a race lost", Attempt { record: &begun, cluster: Some(&theirs), ..new }, taken()),
            ("a revoked key", Attempt { record: &open, ..joined }, taken()),
            ("a token for the name", Attempt { record: &named, cluster: Some(&theirs), ..new }, Ok(Begin)),
            ("a former cluster's namespace", Attempt { namespace: Some(&left), ..new }, Ok(Begin)),
            ("another namespace", Attempt { namespace: Some(&unrelated), ..new }, Err(Refusal::Namespace(name.into()))),
            ("beside another hub", Attempt { registers: false, ..new }, Err(Refusal::NotImported(name.into()))),
        ];
        for (case, attempt, expected) in cases {
            assert_eq!(join(&attempt), expected, "{case}");
        }
    }
}
