//! Decides who may join, and who may hold a stream. Each refusal names its remedy.

use berth_crds::{berth::IMPORT_RECORD, names, ocm::ManagedCluster};
use berth_runtime::token::Record;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use tonic::Status;

use crate::{
    fleet::{Index, Pin},
    managed_cluster,
};

/// On a ManagedCluster that a join created: that join's key, so that only it can finish after a crash.
pub const CREATED_FOR: &str = "berth.dev/created-for-key";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AccessError {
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
        "the cluster {0} exists; choose another name, or give it a new key with `berth token create --cluster {0}`"
    )]
    Taken(String),
    #[error(
        "the name {0} belongs to a cluster with another kube-system UID; choose another name, or hand the name over \
         with `berth token create --cluster {0} --replace`"
    )]
    Pinned(String),
    #[error(
        "the cluster {0} has joined, and this agent cannot show that it runs there; choose another name, or hand the \
         name over with `berth token create --cluster {0} --replace`"
    )]
    Unproven(String),
    #[error(
        "the join token is for the cluster {offered}, but this agent has joined as {joined} and keeps that name; take \
         the token away, or rename the cluster with `berth token create --cluster {offered} --replace`"
    )]
    Joined { joined: String, offered: String },
    #[error(
        "the join token is only for ManagedClusters that exist and match its selector, and {0} is none; create that \
         one, or correct the agent's --cluster-name"
    )]
    NotDeclared(String),
    #[error(
        "the cluster {0} has joined before, and the join token is only for clusters that have not; give it a new key \
         with `berth token create --cluster {0}`"
    )]
    HasKey(String),
    #[error("the hub has an unrelated namespace {0}; choose another name for the cluster")]
    Namespace(String),
    #[error("this hub does not register clusters, and has no ManagedCluster {0}; import the cluster first")]
    NotImported(String),
    #[error("the cluster {0} has been deleted from the hub; to join again, give the agent a new token")]
    Deleted(String),
    #[error("the hub has not pinned this key for the cluster {0}; get a token with `berth token create --cluster {0}`")]
    WrongKey(String),
    #[error(
        "the hub has not pinned this key for the cluster {0}, or {0} has been deleted from the hub; give the agent a new \
         token from `berth token create --cluster {0}`"
    )]
    UnknownKey(String),
    #[error("the cluster {0} is not accepted; run `berth accept {0}`")]
    NotAccepted(String),
    #[error("the certificate is for the cluster {certified}, not {claimed:?}; give this agent a token of its own")]
    OtherCluster { certified: String, claimed: String },
}

impl From<AccessError> for Status {
    fn from(refusal: AccessError) -> Self {
        match refusal {
            AccessError::Joined { .. } => Self::failed_precondition(refusal.to_string()),
            _ => Self::permission_denied(refusal.to_string()),
        }
    }
}

/// The name under which a token joins.
pub fn name(record: &Record, asked: &str) -> Result<String, AccessError> {
    let name = match record.cluster.as_deref() {
        Some(fixed) if !asked.is_empty() && asked != fixed => return Err(AccessError::OtherName(fixed.into())),
        Some(fixed) => fixed,
        None if asked.is_empty() => return Err(AccessError::Nameless),
        None => asked,
    };
    names::dns_label(name).map(|()| name.into()).map_err(AccessError::BadName)
}

/// The cluster as which a joining agent has joined before.
pub struct Membership {
    pub cluster: String,
    /// The key that it has for that cluster.
    pub key: String,
    pub same_hub: bool,
}

impl Membership {
    /// The other name that the token would give the agent, unless the token was made for that.
    pub fn renamed_to<'a>(&self, record: &'a Record, asked: &'a str) -> Option<&'a str> {
        let offered = record.cluster.as_deref().unwrap_or(asked);
        (!record.replace && !offered.is_empty() && offered != self.cluster).then_some(offered)
    }

    /// Whether the agent still has a name to lose, given what this hub has under it. It has none once its cluster
    /// was deleted or replaced, or if it runs in a copy of that cluster.
    pub fn stands(&self, cluster: Option<&ManagedCluster>, pin: Option<&Pin>, kube_system_uid: &str) -> bool {
        let is_pinned = |(cluster, pin): (_, &Pin)| holds(cluster, pin, &self.key) && !pin.excludes(kube_system_uid);
        !self.same_hub || cluster.zip(pin).is_some_and(is_pinned)
    }
}

/// A join with a genuine token, and what the hub has under its name.
pub struct Attempt<'a> {
    pub record: &'a Record,
    pub name: &'a str,
    pub key: &'a str,
    /// Empty if the agent is too old to send it.
    pub kube_system_uid: &'a str,
    /// The key that the agent had until now.
    pub former_key: Option<&'a str>,
    pub cluster: Option<&'a ManagedCluster>,
    pub pin: Option<&'a Pin>,
    pub namespace: Option<&'a Namespace>,
    /// Whether the cluster matches the token's selector, if that has one.
    pub is_selected: bool,
    /// Whether this hub creates ManagedClusters.
    pub registers: bool,
    pub now: Timestamp,
}

/// How the joining cluster relates to the one that has the name now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Succession {
    First,
    SameCluster,
    OtherCluster,
    /// The pin or the agent has no UID, and the agent lacks the pinned key.
    Unproven,
}

impl Attempt<'_> {
    pub fn succession(&self) -> Succession {
        let uid = self.cluster.and_then(|cluster| cluster.metadata.uid.as_ref());
        match self.pin.filter(|pin| Some(&pin.uid) == uid) {
            None => Succession::First,
            Some(pin) if pin.excludes(self.kube_system_uid) => Succession::OtherCluster,
            Some(pin) if !pin.kube_system_uid.is_empty() && pin.kube_system_uid == self.kube_system_uid => {
                Succession::SameCluster
            }
            Some(pin) if self.former_key == Some(&pin.key) => Succession::SameCluster,
            Some(_) => Succession::Unproven,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum JoinProgress {
    /// The key is pinned already; the agent missed the answer.
    Already,
    /// The join has taken its use of the token, and was interrupted.
    Resume,
    Begin,
}

/// Whether a token has time and uses left. A join that is `resumed` has taken its use already.
pub fn usable(record: &Record, resumed: bool, now: Timestamp) -> Result<(), AccessError> {
    if now >= record.expires {
        return Err(AccessError::Expired(record.expires));
    }
    if !resumed && record.used >= record.uses {
        return Err(AccessError::UsedUp);
    }
    Ok(())
}

pub fn join(attempt: &Attempt<'_>) -> Result<JoinProgress, AccessError> {
    let &Attempt { record, name, key, cluster, pin, namespace, registers, now, .. } = attempt;
    if cluster.is_some_and(|cluster| cluster.metadata.deletion_timestamp.is_some()) {
        return Err(AccessError::Deleted(name.into()));
    }
    if cluster.zip(pin).is_some_and(|(cluster, pin)| holds(cluster, pin, key)) {
        return Ok(JoinProgress::Already);
    }
    let resumed = record.unfinished.get(key).is_some_and(|unfinished| unfinished == name);
    usable(record, resumed, now)?;
    let ours = |cluster: &ManagedCluster| {
        resumed && cluster.annotations().get(CREATED_FOR).is_some_and(|creator| creator == key)
    };
    let unrelated = |namespace| managed_cluster::is_unrelated(namespace, name);
    let progress = if resumed { JoinProgress::Resume } else { JoinProgress::Begin };
    if record.existing.is_some() {
        // A cluster that an import has made waits for its own guest, and nobody has declared it.
        let is_declared =
            |cluster: &&ManagedCluster| record.cluster.is_some() || !cluster.annotations().contains_key(IMPORT_RECORD);
        return match cluster.filter(|_| attempt.is_selected).filter(is_declared) {
            None => Err(AccessError::NotDeclared(name.into())),
            Some(_) if attempt.succession() != Succession::First => Err(AccessError::HasKey(name.into())),
            Some(_) => Ok(progress),
        };
    }
    match cluster {
        Some(cluster) if record.cluster.is_none() && !ours(cluster) => Err(AccessError::Taken(name.into())),
        None if !registers => Err(AccessError::NotImported(name.into())),
        None if namespace.is_some_and(unrelated) => Err(AccessError::Namespace(name.into())),
        _ => match attempt.succession() {
            Succession::OtherCluster if !record.replace => Err(AccessError::Pinned(name.into())),
            Succession::Unproven if !record.replace => Err(AccessError::Unproven(name.into())),
            _ => Ok(progress),
        },
    }
}

fn holds(cluster: &ManagedCluster, pin: &Pin, key: &str) -> bool {
    cluster.metadata.uid.as_ref() == Some(&pin.uid) && pin.key == key
}

/// The UID of the cluster `name`, if `key` may speak for it now.
pub fn key(index: &Index, name: &str, key: &str) -> Result<String, AccessError> {
    let shown = || names::clip(name, 63);
    let cluster = index.clusters.get(name).filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
    let cluster = cluster.ok_or_else(|| AccessError::Deleted(shown()))?;
    let pin =
        index.pins.get(name).filter(|pin| holds(cluster, pin, key)).ok_or_else(|| AccessError::WrongKey(shown()))?;
    if cluster.spec.hub_accepts_client { Ok(pin.uid.clone()) } else { Err(AccessError::NotAccepted(shown())) }
}

#[cfg(test)]
mod tests {
    use berth_crds::ocm;
    use serde_json::json;

    use super::{JoinProgress::*, *};

    #[test]
    fn the_token_or_else_the_agent_names_the_cluster() {
        let (open, fixed) = (Record::default(), Record { cluster: Some("east".into()), ..Record::default() });
        assert_eq!([name(&fixed, ""), name(&fixed, "east"), name(&open, "east")], [(); 3].map(|()| Ok("east".into())));
        assert_eq!(name(&fixed, "west"), Err(AccessError::OtherName("east".into())));
        assert_eq!(name(&open, ""), Err(AccessError::Nameless));
        assert!(matches!(name(&open, "../east"), Err(AccessError::BadName(_))));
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
        let [pin, old_pin] =
            ["1", "0"].map(|uid| Pin { uid: uid.into(), key: "key".into(), kube_system_uid: "a".into() });
        let (name, key, now) = ("east", "key", at(99));
        let new = Attempt {
            record: &open,
            name,
            key,
            kube_system_uid: "a",
            former_key: None,
            cluster: None,
            pin: None,
            namespace: None,
            is_selected: true,
            registers: true,
            now,
        };
        let existing = Record { existing: Some(String::new()), ..open.clone() };
        let declared = Attempt { record: &existing, cluster: Some(&theirs), ..new };
        let guest = serde_json::from_value(json!({"metadata": {"annotations": {IMPORT_RECORD: "{}"}}})).unwrap();
        let not_declared = || Err(AccessError::NotDeclared("east".into()));
        let joined = Attempt { record: &spent, cluster: Some(&ours), ..new };
        let taken = || Err(AccessError::Taken("east".into()));

        let cases = [
            ("a new cluster", Attempt { ..new }, Ok(Begin)),
            ("at expiry", Attempt { now: at(100), ..new }, Err(AccessError::Expired(at(100)))),
            ("used up", Attempt { record: &spent, ..new }, Err(AccessError::UsedUp)),
            ("a lost answer", Attempt { pin: Some(&pin), now: at(500), ..joined }, Ok(Already)),
            ("a pin of a former cluster", Attempt { pin: Some(&old_pin), ..joined }, Err(AccessError::UsedUp)),
            ("a crash after the use", Attempt { record: &begun, ..new }, Ok(Resume)),
            ("a crash after the creation", Attempt { record: &begun, ..joined }, Ok(Resume)),
            ("a race lost", Attempt { record: &begun, cluster: Some(&theirs), ..new }, taken()),
            ("a revoked key", Attempt { record: &open, ..joined }, taken()),
            ("a token for the name", Attempt { record: &named, cluster: Some(&theirs), ..new }, Ok(Begin)),
            ("a declared cluster", Attempt { ..declared }, Ok(Begin)),
            ("one that is not declared", Attempt { cluster: None, ..declared }, not_declared()),
            ("one that an import has made", Attempt { cluster: Some(&guest), ..declared }, not_declared()),
            ("one that is not selected", Attempt { is_selected: false, ..declared }, not_declared()),
            (
                "one that has a key",
                Attempt { key: "new", pin: Some(&pin), ..declared },
                Err(AccessError::HasKey(name.into())),
            ),
            ("a former cluster's namespace", Attempt { namespace: Some(&left), ..new }, Ok(Begin)),
            (
                "another namespace",
                Attempt { namespace: Some(&unrelated), ..new },
                Err(AccessError::Namespace(name.into())),
            ),
            ("beside another hub", Attempt { registers: false, ..new }, Err(AccessError::NotImported(name.into()))),
        ];
        for (case, attempt, expected) in cases {
            assert_eq!(join(&attempt), expected, "{case}");
        }
    }

    fn east() -> ManagedCluster {
        serde_json::from_value(json!({"metadata": {"name": "east", "uid": "1"}})).unwrap()
    }

    fn pin(uid: &str, kube_system_uid: &str) -> Pin {
        Pin { uid: uid.into(), key: "old".into(), kube_system_uid: kube_system_uid.into() }
    }

    #[test]
    fn only_a_token_made_to_replace_hands_a_name_to_another_cluster() {
        use Succession::*;
        let cases = [
            ("declared, but never joined", None, "b", None, First),
            ("deleted and declared anew", Some(pin("0", "a")), "b", None, First),
            ("a new key", Some(pin("1", "a")), "a", Some("old"), SameCluster),
            ("the agent has lost its Secret", Some(pin("1", "a")), "a", None, SameCluster),
            ("another cluster", Some(pin("1", "a")), "b", None, OtherCluster),
            ("a copy with the Secret", Some(pin("1", "a")), "b", Some("old"), OtherCluster),
            ("an older agent", Some(pin("1", "a")), "", None, Unproven),
            ("an older pin, and its own agent", Some(pin("1", "")), "a", Some("old"), SameCluster),
            ("an older pin, and another agent", Some(pin("1", "")), "b", Some("other"), Unproven),
            ("an older pin and an older agent", Some(pin("1", "")), "", None, Unproven),
        ];
        for (case, pin, kube_system_uid, former_key, expected) in cases {
            for replace in [false, true] {
                let (cluster, expires) = (Some("east".into()), Timestamp::MAX);
                let attempt = Attempt {
                    record: &Record { cluster, expires, uses: 1, replace, ..Record::default() },
                    name: "east",
                    key: "new",
                    kube_system_uid,
                    former_key,
                    cluster: Some(&east()),
                    pin: pin.as_ref(),
                    namespace: None,
                    is_selected: true,
                    registers: true,
                    now: Timestamp::UNIX_EPOCH,
                };
                assert_eq!(attempt.succession(), expected, "{case}");
                let is_allowed = replace || matches!(expected, First | SameCluster);
                assert_eq!(join(&attempt).is_ok(), is_allowed, "{case}, replace: {replace}");
            }
        }
    }

    #[test]
    fn a_member_keeps_its_name_for_as_long_as_it_has_one() {
        let member = |same_hub| Membership { cluster: "east".into(), key: "old".into(), same_hub };
        let tokens = [
            ("its own token", Some("east"), false, "", None),
            ("another cluster's", Some("west"), false, "east", Some("west")),
            ("one made to replace", Some("west"), true, "", None),
            ("an open one, with another --cluster-name", None, false, "west", Some("west")),
            ("an open one alone", None, false, "", None),
        ];
        for (case, cluster, replace, asked, expected) in tokens {
            let record = Record { cluster: cluster.map(String::from), replace, ..Record::default() };
            assert_eq!(member(true).renamed_to(&record, asked), expected, "{case}");
        }
        let hubs = [
            ("pinned", true, Some(pin("1", "a")), true),
            ("pinned without a UID", true, Some(pin("1", "")), true),
            ("a member of another hub", false, None, true),
            ("deleted", true, None, false),
            ("replaced", true, Some(Pin { key: "new".into(), ..pin("1", "a") }), false),
            ("a copy of the cluster", true, Some(pin("1", "b")), false),
        ];
        for (case, same_hub, pin, expected) in hubs {
            assert_eq!(member(same_hub).stands(Some(&east()), pin.as_ref(), "a"), expected, "{case}");
        }
    }
}
