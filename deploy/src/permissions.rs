//! The RBAC permissions that each chart grants for a server's flags, read from the charts' own files.

use std::collections::BTreeMap;

use k8s_openapi::api::{authorization::v1::ResourceAttributes, rbac::v1::PolicyRule};

use crate::chart::Chart;

fn rbac(chart: Chart, part: &str) -> &'static str {
    chart.file(&format!("rbac/{part}.yaml"))
}

/// A server's command line, as `--name=value` or `--name`, `value`.
#[derive(Clone, Copy)]
pub struct Flags<'a>(pub &'a [String]);

impl<'a> Flags<'a> {
    fn occurrences(self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().enumerate().filter_map(move |(index, word)| match word.strip_prefix(name)? {
            "" => self.0.get(index + 1).map(String::as_str),
            rest => rest.strip_prefix('='),
        })
    }

    pub fn value(self, name: &str) -> Option<&'a str> {
        self.occurrences(name).last()
    }

    /// The items of a flag that takes a list with commas, and may be repeated.
    pub fn list(self, name: &str) -> Vec<&'a str> {
        self.occurrences(name).flat_map(|value| value.split(',')).collect()
    }
}

/// A ServiceAccount and what it may do.
pub struct Permissions {
    pub namespace: String,
    pub account: &'static str,
    pub roles: Vec<Role>,
    /// The YAML of the admission policy that limits the account to dry runs, if it may create pods.
    pub dry_run_only: Option<String>,
}

pub struct Role {
    /// `None` for a ClusterRole.
    pub namespace: Option<String>,
    pub rules: Vec<PolicyRule>,
}

impl Permissions {
    pub fn of_hub(flags: Flags) -> Self {
        let controllers = flags.list("--controllers");
        let runs = |name| controllers.is_empty() || controllers.contains(&name);
        let files = [
            (true, rbac(Chart::Hub, "base")),
            (runs("registration") || runs("policies"), rbac(Chart::Hub, "gateway")),
            (runs("placement"), rbac(Chart::Hub, "placement")),
            (runs("v1alpha1"), rbac(Chart::Hub, "v1alpha1")),
            (runs("registration"), rbac(Chart::Hub, "registration")),
            (runs("policies"), rbac(Chart::Hub, "policies")),
            (flags.0.iter().any(|flag| flag == "--import-klusterlets"), rbac(Chart::Hub, "klusterlets")),
        ];
        let mut permissions = Self::new(flags.value("--namespace").unwrap_or("berth-system"), "berth-hub", &files);
        if runs("policies") {
            let listed = Some(flags.list("--policy-namespaces")).filter(|listed| !listed.is_empty());
            for namespace in listed.unwrap_or(vec!["berth-policies"]) {
                let rules = rules(&files, "policyNamespaces");
                permissions.roles.push(Role { namespace: Some(namespace.into()), rules });
            }
        }
        permissions
    }

    pub fn of_agent(flags: Flags) -> Self {
        let is = |mode: &str| flags.value("--max-mode").is_some_and(|value| value.eq_ignore_ascii_case(mode));
        let files = [
            (true, rbac(Chart::Agent, "audit")),
            (!is("Audit"), rbac(Chart::Agent, "enforce")),
            (is("Evict"), rbac(Chart::Agent, "evict")),
        ];
        let namespace = flags.value("--namespace").unwrap_or("berth-agent");
        let dry_run_only =
            is("Evict").then(|| rbac(Chart::Agent, "dry-run-only").replace("AGENT_NAMESPACE", namespace));
        Self { dry_run_only, ..Self::new(namespace, "berth-agent", &files) }
    }

    pub fn of_importer(flags: Flags) -> Self {
        let files = [(true, rbac(Chart::Agent, "importer"))];
        let mut permissions = Self::new(flags.value("--namespace").unwrap_or("berth-agent"), "berth-importer", &files);
        for namespace in flags.list("--import-namespaces") {
            permissions
                .roles
                .push(Role { namespace: Some(namespace.into()), rules: rules(&files, "importNamespaces") });
        }
        permissions
    }

    fn new(namespace: &str, account: &'static str, files: &[(bool, &str)]) -> Self {
        let roles = vec![
            Role { namespace: None, rules: rules(files, "cluster") },
            Role { namespace: Some(namespace.into()), rules: rules(files, "namespace") },
        ];
        Self { namespace: namespace.into(), account, roles, dry_run_only: None }
    }

    /// The name by which the API server knows the account.
    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.account)
    }
}

/// The rules under `key` in each of the files that is needed.
fn rules(files: &[(bool, &str)], key: &str) -> Vec<PolicyRule> {
    let read = |file: &str| -> BTreeMap<String, Vec<PolicyRule>> {
        serde_saphyr::from_str(file).expect("the charts' files of rules are valid")
    };
    files.iter().filter(|(needed, _)| *needed).filter_map(|(_, file)| read(file).remove(key)).flatten().collect()
}

impl Role {
    /// Each request that the rules allow, as an access review asks about it.
    pub fn requests(&self) -> Vec<ResourceAttributes> {
        let mut requests = Vec::new();
        for rule in &self.rules {
            let names = rule.resource_names.clone().unwrap_or(vec![String::new()]);
            for group in rule.api_groups.iter().flatten() {
                for resource in rule.resources.iter().flatten() {
                    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
                    for (verb, name) in rule.verbs.iter().flat_map(|verb| names.iter().map(move |name| (verb, name))) {
                        requests.push(ResourceAttributes {
                            namespace: self.namespace.clone(),
                            group: Some(group.clone()),
                            resource: Some(resource.into()),
                            subresource: Some(subresource.into()),
                            name: Some(name.clone()),
                            verb: Some(verb.clone()),
                            ..ResourceAttributes::default()
                        });
                    }
                }
            }
        }
        requests
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_read_in_both_spellings_and_not_by_its_prefix() {
        let words = ["--names=a,b", "--namespace", "own", "--names", "c"].map(String::from);
        assert_eq!(Flags(&words).list("--names"), ["a", "b", "c"]);
        assert_eq!([Flags(&words).value("--namespace"), Flags(&words).value("--name")], [Some("own"), None]);
    }
}
