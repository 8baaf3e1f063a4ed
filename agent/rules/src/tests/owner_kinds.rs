//! Kamaji, OLM's catalogs and unpack Jobs, OLM v1 and ACM's klusterlets: which pods are theirs, and what those get.

use berth_crds::selector::Selector;

use super::owners::{OPERATOR, apart, zone};
use super::*;

const ALL_KINDS: &str = "targets: [{tenantControlPlanes: {}}, {catalogSources: {}}, {clusterExtensions: {}},
    {hostedClusters: {includeKlusterlet: true}}]";
pub(super) const INFRA: &str = "{nodeSelector: {role: infra}, tolerations: [{key: infra, operator: Exists}]}";
const TENANT: &str = "metadata: {labels: {pod-template-hash: h, kamaji.clastix.io/name: t},
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: t-h, uid: t, controller: true}]}";
const CATALOG: &str = "metadata: {labels: {olm.catalogSource: c}, ownerReferences:
    [{apiVersion: operators.coreos.com/v1alpha1, kind: CatalogSource, name: c, uid: c, controller: true}]}";
const POLLING: &str = "metadata: {labels: {olm.catalogSource: '', catalogsource.operators.coreos.com/update: c}}";
pub(super) const UNPACK: &str = "{spec: {nodeSelector: {kubernetes.io/os: linux}}, metadata: {
    labels: {operatorframework.io/bundle-unpack-ref: 0a1b},
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: 0a1b, uid: 0a1b, controller: true}]}}";
const KLUSTERLET: &str = "metadata: {namespace: klusterlet-m}";

fn world() -> World {
    World::new().by_owner(ALL_KINDS)
}

fn tenant(deployment: &str) -> World {
    world().object("TenantControlPlane", "app/t", &format!("spec: {{controlPlane: {{deployment: {deployment}}}}}"))
}

pub(super) fn catalog(config: &str) -> World {
    world().catalog("c", config)
}

fn extension(config: &str) -> World {
    let spec = format!("spec: {{namespace: app, config: {{inline: {{deploymentConfig: {config}}}}}}}");
    let labels = "metadata: {labels: {olm.operatorframework.io/owner-kind: ClusterExtension,
        olm.operatorframework.io/owner-name: e}}";
    world().object("ClusterExtension", "e", &spec).object("Deployment", "app/op", labels)
}

impl World {
    fn catalog(self, name: &str, config: &str) -> Self {
        self.object("CatalogSource", &format!("app/{name}"), &format!("spec: {{grpcPodConfig: {config}}}"))
    }

    /// A HostedCluster that selects the nodes with its namespace as their `role`. `managed` may be empty.
    fn guest(self, path: &str, managed: &str) -> Self {
        let role = path.split_once('/').unwrap().0;
        let metadata =
            format!("{{annotations: {{cluster.open-cluster-management.io/managedcluster-name: '{managed}'}}}}");
        self.object(
            "HostedCluster",
            path,
            &format!("{{metadata: {metadata}, spec: {{nodeSelector: {{role: {role}}}}}}}"),
        )
    }

    /// A field of the pod as it leaves the webhook.
    fn admitted(&self, patches: &[&str], pointer: &str) -> Value {
        let new = pod("new", "", patches);
        let steered = self.admit(&new).unwrap_or(new);
        assert_eq!(self.admit(&steered), None, "steered again");
        json!(steered).pointer(pointer).cloned().unwrap_or_default()
    }
}

#[test]
fn a_pod_is_traced_to_its_owner_or_to_a_live_read() {
    let only = |world: World, target: &str| world.by_owner(&format!("targets: [{{{target}}}]"));
    let other_deployment = "metadata: {labels: {kamaji.clastix.io/name: t}}";
    let elsewhere = format!("spec: {{namespace: other, config: {{inline: {{deploymentConfig: {INFRA}}}}}}}");
    let extension_in =
        |name| only(extension(INFRA), &format!("clusterExtensions: {{namespaces: {{names: [{name}]}}}}"));
    let forged = "metadata: {labels: {kamaji.clastix.io/name: 'a,b=c'}}";
    let job = owned_by("batch/v1", "Job");
    let cases = [
        ("kamaji", tenant(INFRA), vec![TENANT], true, 0),
        ("kamaji: not cached yet", world(), vec![TENANT], false, 1),
        ("kamaji: a neighbour", tenant(INFRA), vec![], false, 0),
        ("kamaji: a neighbour with the label", tenant(INFRA), vec![other_deployment], false, 1),
        ("kamaji: a label that is no name", tenant(INFRA), vec![forged], false, 0),
        ("kamaji: another name", only(tenant(INFRA), "tenantControlPlanes: {names: [u]}"), vec![TENANT], false, 0),
        ("catalog", catalog(INFRA), vec![CATALOG], true, 0),
        ("catalog: its polling pod", catalog(INFRA), vec![CATALOG, POLLING], true, 0),
        ("catalog: not cached yet", world(), vec![CATALOG, POLLING], false, 1),
        ("catalog: another's pod", world().catalog("d", INFRA), vec![CATALOG], false, 1),
        ("catalog: a Job with its label", catalog(INFRA), vec![CATALOG, &job], false, 1),
        ("unpack", catalog(INFRA), vec![UNPACK], true, 1),
        ("unpack: not cached yet", world(), vec![UNPACK], false, 1),
        ("unpack: another Job", catalog(INFRA), vec![&job], false, 0),
        ("extension", extension(INFRA), vec![OPERATOR], true, 0),
        ("extension: not cached yet", world(), vec![OPERATOR], false, 2),
        ("extension: an operand", extension(INFRA), vec![], false, 0),
        ("extension: no labels", extension(INFRA).object("Deployment", "app/op", "{}"), vec![OPERATOR], false, 2),
        ("extension: borrowed", extension(INFRA).object("ClusterExtension", "e", &elsewhere), vec![OPERATOR], false, 2),
        ("extension: by its namespace", extension_in("app"), vec![OPERATOR], true, 0),
        ("extension: by another namespace", extension_in("other"), vec![OPERATOR], false, 0),
    ];
    for (case, world, patches, is_steered, reads) in cases {
        let namespace = &world.cluster.namespaces["app"];
        let stale = world.cluster.owners.stale_reads(&world.policies, namespace, &pod("new", "", &patches));
        assert_eq!(stale.len(), reads, "{case}: {stale:?}");
        assert_eq!(world.admitted(&patches, "/spec/nodeSelector/role") == "infra", is_steered, "{case}");
    }
}

#[test]
fn an_edit_of_a_cluster_scoped_owner_is_read_without_a_namespace() {
    let world = extension(INFRA);
    let new = pod("new", "", &[OPERATOR, "spec: {nodeSelector: {role: new}}"]);
    let reads = world.cluster.owners.stale_reads(&world.policies, &world.cluster.namespaces["app"], &new);
    let [OwnerLookup { kind, namespace, name }] = &reads[..] else { panic!("{reads:?}") };
    assert_eq!((kind.kind, namespace, name.as_deref()), ("ClusterExtension", &None, Some("e")));
}

#[test]
fn each_product_has_its_own_rules_for_a_declaration() {
    let own = format!("spec: {{nodeSelector: {{own: x}}, affinity: {{{}, {}}}}}", zone("In", "a"), apart("host"));
    let affinity = |parts: &str| format!("{{affinity: {{{parts}}}}}");
    let no_terms = "nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: []}}";
    let (selector, nodes, pods) =
        ("/spec/nodeSelector", "/spec/affinity/nodeAffinity", "/spec/affinity/podAntiAffinity");
    let part =
        |text: String| yaml::<Value>(&format!("{{{text}}}")).as_object().unwrap().values().next().unwrap().to_string();
    let (in_a, in_b) = (&*part(zone("In", "a")), &*part(zone("In", "b")));
    let cases = [
        ("kamaji: replaces", tenant(INFRA), TENANT, selector, "{role: infra}"),
        ("kamaji: empty keeps", tenant("{nodeSelector: {}, tolerations: [{key: t}]}"), TENANT, selector, "{own: x}"),
        ("kamaji: affinity", tenant(&affinity(&zone("In", "b"))), TENANT, nodes, in_b),
        ("kamaji: wrong type", tenant("{nodeSelector: [a]}"), TENANT, selector, "{own: x}"),
        ("catalog: replaces", catalog(INFRA), CATALOG, selector, "{role: infra}"),
        ("catalog: empty clears", catalog("{nodeSelector: {}}"), CATALOG, selector, "null"),
        ("catalog: anti-affinity", catalog(&affinity(&apart("zone"))), CATALOG, pods, &part(apart("zone"))),
        ("extension: replaces", extension(INFRA), OPERATOR, selector, "{role: infra}"),
        ("extension: empty removes all", extension(&affinity("")), OPERATOR, pods, "null"),
        ("extension: an empty part goes", extension(&affinity("podAntiAffinity: {}")), OPERATOR, pods, "null"),
        ("extension: and no other", extension(&affinity("podAntiAffinity: {}")), OPERATOR, nodes, in_a),
        ("extension: no terms", extension(&affinity(no_terms)), OPERATOR, nodes, "{}"),
        ("extension: wrong type", extension("{nodeSelector: {role: 7}}"), OPERATOR, selector, "{own: x}"),
        (
            "extension: the policy alone",
            extension("null").by_owner(&format!("{{{ALL_KINDS}, nodeSelector: {{zone: a}}}}")),
            OPERATOR,
            selector,
            "{own: x, zone: a}",
        ),
    ];
    for (case, world, place, pointer, expected) in cases {
        assert_eq!(world.admitted(&[place, &own], pointer), yaml::<Value>(expected), "{case}");
    }
}

#[test]
fn an_unpack_pod_gets_what_all_catalogs_declare_and_only_if_a_node_has_room_now() {
    let steered = "{kubernetes.io/os: linux, role: infra}";
    let left = "{kubernetes.io/os: linux}";
    let with = |extra: &str| INFRA.replacen('{', &format!("{{{extra}, "), 1);
    let in_b = INFRA.replace("role: infra", "role: infra, zone: b");
    let busy = |world: World, node: &str| world.pod(node, node, &[&requesting("2")]);
    let named = |names| {
        catalog(INFRA).catalog("d", INFRA).by_owner(&format!("targets: [{{catalogSources: {{names: [{names}]}}}}]"))
    };
    let cases = [
        ("one catalog", catalog(INFRA), steered),
        ("two that agree", catalog(INFRA).catalog("d", INFRA), steered),
        ("two that agree in part", catalog(&in_b).catalog("d", INFRA), steered),
        ("two that differ", catalog(INFRA).catalog("d", "{nodeSelector: {role: worker}}"), left),
        ("one declares nothing", catalog(INFRA).catalog("d", "null"), left),
        ("one is invalid", catalog(INFRA).catalog("d", "{nodeSelector: 7}"), left),
        (
            "the policy's own part still applies",
            catalog("{nodeSelector: {zone: a}}").catalog("d", "null").by_owner(&with(ALL_KINDS)),
            steered,
        ),
        ("the target names both", named("c, d"), steered),
        ("the target names one", named("c"), left),
        ("no such node, despite Pend", catalog("{nodeSelector: {role: gpu}}"), left),
        ("one node is full", busy(catalog(INFRA), "infra-a"), steered),
        ("both are full", busy(busy(catalog(INFRA), "infra-a"), "infra-b"), left),
        ("both are cordoned", catalog(INFRA).infra("spec: {unschedulable: true}"), left),
    ];
    for (case, world, expected) in cases {
        assert_eq!(
            world.admitted(&[UNPACK, &requesting("1")], "/spec/nodeSelector"),
            yaml::<Value>(expected),
            "{case}"
        );
    }
    let keeps_apart = catalog(&with(&format!("affinity: {{{}, {}}}", zone("In", "b"), apart("host"))));
    assert_eq!(keeps_apart.admitted(&[UNPACK], "/spec/affinity"), yaml::<Value>(&format!("{{{}}}", zone("In", "b"))));
}

#[test]
fn a_serving_pod_moves_but_no_unpack_or_polling_pod() {
    let allowing = |world: World| world.by_owner(&format!("{{{ALL_KINDS}, eviction: {{allow: [SingleReplica]}}}}"));
    let cases = [
        ("kamaji", tenant(INFRA), vec![TENANT], "Queued"),
        ("extension", extension(INFRA), vec![OPERATOR], "Queued"),
        ("catalog", catalog(INFRA), vec![CATALOG], "Queued"),
        ("polling", catalog(INFRA), vec![CATALOG, POLLING], "NotRecreated"),
    ];
    for (case, world, patches, reason) in cases {
        let world = allowing(world).pod("p", "worker", &patches);
        let found = world.finding("p");
        assert_eq!((&*found.type_, &*found.reason), ("Misplaced", reason), "{case}");
        assert_eq!(world.next().is_some(), reason == "Queued", "{case}");
    }
    let unpacking = allowing(catalog(INFRA)).pod("p", "worker", &[UNPACK]);
    assert!(unpacking.next().is_none() && unpacking.evaluate().reports[0].findings.is_empty());
    assert_eq!(catalog(INFRA).pod("p", "worker", &[UNPACK]).audit().findings, []);
    let polled = catalog(INFRA).pod("p", "worker", &[CATALOG]).pod("poll", "infra-a", &[CATALOG, POLLING, STEERED]);
    assert_eq!(polled.finding("p").reason, "SingleReplica");
}

#[test]
fn a_klusterlet_follows_the_one_hosted_cluster_that_can_be_its_own() {
    let host = |world: World, spec: &str| world.object("Klusterlet", "klusterlet", &format!("spec: {spec}"));
    let (mce, hosted_mode) = ("{clusterName: mce}", "{clusterName: mce, deployOption: {mode: SingletonHosted}}");
    let one = || world().guest("a/web", "");
    let twins = || one().guest("b/web", "");
    let narrowed = |world: World, matched: &str| world.by_owner(&format!("targets: [{{hostedClusters: {matched}}}]"));
    let only_in = |namespace| format!("{{includeKlusterlet: true, namespaces: {{names: [{namespace}]}}}}");
    // The ManagedCluster's name, the namespace of the HostedCluster that is followed, and whether that is reported.
    let cases = [
        ("by name", one(), "web", Some("a"), false),
        ("by annotation", world().guest("a/web", "shop"), "shop", Some("a"), false),
        ("the annotation replaces the name", world().guest("a/web", "shop"), "web", None, false),
        ("discovered", host(one(), mce), "mce-web", Some("a"), false),
        ("discovery ignores the annotation", host(world().guest("a/web", "web"), mce), "mce-web", Some("a"), false),
        ("an unknown prefix", host(one(), mce), "prod-web", None, false),
        ("a guest's name is no prefix", host(one(), hosted_mode), "mce-web", None, false),
        ("one name in two namespaces", twins(), "web", None, true),
        ("an annotation tells them apart", one().guest("b/web", "other"), "web", Some("a"), false),
        ("an annotation takes no one's klusterlet", one().guest("b/thief", "web"), "web", None, true),
        ("a name that looks discovered", host(one().guest("b/mce-web", ""), mce), "mce-web", None, true),
        ("a target does not settle it", narrowed(twins(), &only_in("a")), "web", None, true),
        ("a target for neither", narrowed(twins(), &only_in("c")), "web", None, false),
        ("not asked for", narrowed(one(), "{}"), "web", None, false),
        ("turned off", narrowed(twins(), "{includeKlusterlet: false}"), "web", None, false),
    ];
    for (case, world, managed, role, is_ambiguous) in cases {
        let namespace = format!("klusterlet-{managed}");
        let world = world.namespace(&namespace, "{}");
        let place = format!("metadata: {{namespace: {namespace}}}");
        assert_eq!(world.admitted(&[&place], "/spec/nodeSelector/role").as_str(), role, "{case}");
        let report = world.evaluate().reports.remove(0);
        let found = Vec::from_iter(report.findings.iter().map(|found| [&*found.type_, &found.reason, &found.name]));
        assert_eq!(
            found,
            Vec::from_iter(is_ambiguous.then_some(["Unchecked", "AmbiguousOwner", &namespace])),
            "{case}"
        );
        assert_eq!(report.compliant, !is_ambiguous, "{case}");
    }
}

#[test]
fn an_audit_covers_every_kind_with_a_remedy_that_fits_it() {
    let klusterlet = world().guest("infra/m", "").infra("spec: null").namespace("klusterlet-m", "{}");
    let cases = [
        (tenant(INFRA), TENANT, "TenantControlPlane app/t", "kamaji.clastix.io/paused"),
        (catalog(INFRA), CATALOG, "CatalogSource app/c", "spec.grpcPodConfig"),
        (extension(INFRA), OPERATOR, "ClusterExtension e", "DeploymentConfig"),
        (klusterlet, KLUSTERLET, "HostedCluster infra/m", "includeKlusterlet"),
    ];
    for (world, place, owner, remedy) in cases {
        let findings = world.pod("p", "worker", &[place]).audit().findings;
        let [found] = &findings[..] else { panic!("{owner}: {findings:?}") };
        assert_eq!((&*found.type_, &*found.reason), ("Misplaced", "NotPassedOn"), "{found:?}");
        assert!(found.message.ends_with(owner) && found.remedy.contains(remedy), "{found:?}");
    }
}

#[test]
fn an_audit_accepts_a_catalog_pod_that_a_policy_has_moved_on_purpose() {
    let declared = catalog("{nodeSelector: {role: worker}}");
    let moving = declared.clone().policy("strategy: Replace");
    for (own, expected) in [("{role: worker}", "Overridden"), ("{}", "Misplaced")] {
        let new = pod("p", "", &[CATALOG, &format!("spec: {{nodeSelector: {own}}}")]);
        let steered = patched(json!(moving.admit(&new).unwrap()), &["spec: {nodeName: infra-a}"]);
        assert_eq!(declared.clone().with_pod(&steered).audit().findings[0].type_, expected);
    }
}

#[test]
fn the_webhook_sees_the_first_pods_of_an_unknown_owner_and_no_unpack_pod_fails_closed() {
    let made_by_acm = "labels: {open-cluster-management.io/created-by-klusterlet: klusterlet-m}";
    let mut world = catalog(INFRA).namespace("new", "{}").namespace("klusterlet-m", made_by_acm);
    world = world.by_owner(&format!("{{{ALL_KINDS}, failurePolicy: Fail}}"));
    world.cluster.allows_fail_closed = true;
    let scopes = webhook_scopes(&world.cluster, &world.policies);
    // For each webhook that is called, whether it fails closed.
    let cases: [(&str, &str, &[bool]); 8] = [
        ("new", "{}", &[]),
        ("new", TENANT, &[false]),
        ("new", POLLING, &[false]),
        ("new", UNPACK, &[false]),
        ("new", OPERATOR, &[false]),
        ("klusterlet-m", "{}", &[false]),
        ("app", CATALOG, &[false, true]),
        ("app", UNPACK, &[false]),
    ];
    for (namespace, patch, expected) in cases {
        let metadata = pod("new", "", &[patch]).metadata;
        let matches = |selector, labels| Selector::compile(selector).unwrap().matches(labels);
        let called = scopes.iter().filter(|scope| {
            matches(&scope.namespaces, &world.cluster.namespaces[namespace].labels)
                && scope.pods.iter().all(|pods| matches(pods, metadata.labels.as_ref().unwrap()))
                && annotation_of(scope).is_none_or(|key| metadata.annotations.iter().any(|all| all.contains_key(key)))
        });
        assert_eq!(Vec::from_iter(called.map(|scope| scope.fails_closed)), expected, "{namespace}: {patch}");
    }
}
