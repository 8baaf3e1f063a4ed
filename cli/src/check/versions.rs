//! Checks the version of Kubernetes, of the installed chart, and that no agent is newer than its hub.

use berth_crds::berth::ClusterReport;
use kube::{ResourceExt, api::ApiResource};

use super::{installation::Installation, result::CheckResult};
use crate::{
    connection::{failed, list_if_served},
    output::join_first,
};

const OLDEST_KUBERNETES: &str = "1.28";
const OWN_VERSION: &str = env!("CARGO_PKG_VERSION");

pub async fn check(installation: &Installation) -> anyhow::Result<Vec<CheckResult>> {
    let server = installation.client.apiserver_version().await.map_err(|error| failed("ask for the version", error))?;
    let mut results = vec![kubernetes(&server.git_version)];
    let Some(installed) =
        installation.deployment.as_ref().and_then(|deployment| deployment.labels().get("app.kubernetes.io/version"))
    else {
        return Ok(results);
    };
    results.push(chart(installation.component.chart(), installed));
    if installation.has_gateway() {
        let reports = list_if_served(&installation.client, &ApiResource::erase::<ClusterReport>(&()), "").await?;
        let agents = reports.iter().flatten().filter_map(|report| {
            Some((report.object["metadata"]["name"].as_str()?, report.object["link"]["agentVersion"].as_str()?))
        });
        results.extend(newer_agents(installed, agents));
    }
    Ok(results)
}

/// The numbers of a version such as `v1.30.2-gke.7`, which compare as versions do.
fn numbers(version: &str) -> Vec<u32> {
    let release = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    release.split('.').map_while(|part| part.parse().ok()).collect()
}

fn kubernetes(version: &str) -> CheckResult {
    if numbers(version) < numbers(OLDEST_KUBERNETES) {
        let fix = format!("upgrade the cluster to {OLDEST_KUBERNETES} or later");
        return CheckResult::failed(format!("Kubernetes {version} is too old"), fix);
    }
    CheckResult::passed(format!("Kubernetes {version}"))
}

fn chart(name: &str, installed: &str) -> CheckResult {
    if installed == OWN_VERSION {
        return CheckResult::passed(format!("{name} {installed}"));
    }
    CheckResult::warning(
        format!("{name} is {installed}, but these checks are those of {OWN_VERSION}"),
        "upgrade the older of the two, after reading CHANGELOG.md",
    )
}

fn newer_agents<'a>(hub: &str, agents: impl Iterator<Item = (&'a str, &'a str)>) -> Option<CheckResult> {
    let newer = Vec::from_iter(agents.filter(|(_, version)| numbers(version) > numbers(hub)).map(|(name, _)| name));
    let message = format!("the agents of {} are newer than the hub", join_first(&newer, 5));
    (!newer.is_empty()).then(|| CheckResult::failed(message, "upgrade the hub; it always goes first"))
}

#[cfg(test)]
mod tests {
    use super::{super::result::Outcome::*, *};

    #[test]
    fn versions_compare_by_their_numbers() {
        for (version, expected) in
            [("v1.27.16-eks-a1", Failed), ("v1.9.0", Failed), ("v1.28.0", Passed), ("v1.100.1+k3s1", Passed)]
        {
            assert_eq!(kubernetes(version).result, expected, "{version}");
        }
        assert_eq!([chart("hub", OWN_VERSION).result, chart("hub", "0.0.1").result], [Passed, Warning]);
        let agents = [("old", "0.1.0"), ("same", "0.9.0"), ("new", "0.10.0"), ("unknown", "")];
        assert_eq!(
            newer_agents("0.9.0", agents.into_iter()).unwrap().message,
            "the agents of new are newer than the hub"
        );
        assert!(newer_agents("0.10.0", agents.into_iter()).is_none());
    }
}
