//! Temporary taints, and tolerations that compare numbers.

use super::*;
use crate::model::toleration;

#[test]
fn a_temporary_taint_is_treated_as_a_cordon() {
    let keys = [
        "node.kubernetes.io/unschedulable",
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
        "node.kubernetes.io/disk-pressure",
        "node.kubernetes.io/network-unavailable",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "ToBeDeletedByClusterAutoscaler",
        "startup-taint.cluster-autoscaler.kubernetes.io/gpu",
        "karpenter.sh/disrupted",
        "karpenter.sh/unregistered",
        "ebs.csi.aws.com/agent-not-ready",
    ];
    let cordoned = World::new().infra("spec: {unschedulable: true}");
    for patch in ["{}", "spec: {tolerations: [{operator: Exists}]}"] {
        let pod = mover(&[patch]);
        let cordon = Occupancy::of(&cordoned.cluster).fit(&pod, &pod.constraints).unwrap_err();
        assert_eq!(cordon.remedy(), "uncordon or repair those nodes");
        for key in keys {
            let cluster = tainted(key, "").cluster;
            assert_eq!(Occupancy::of(&cluster).fit(&pod, &pod.constraints), Err(cordon.clone()), "{key}");
            assert!(eventual_fit(&cluster, &pod, &pod.constraints).is_ok(), "{key}");
        }
    }
    let role = "node-role.kubernetes.io/master";
    check([("a role is lasting", tainted(role, ""), "{}".into(), Err(NodeObstacle::Taint(role)))]);
}

#[test]
fn numeric_tolerations_compare_numbers() {
    let case = |name, operator, taint, is_tolerated| {
        let toleration = format!("spec: {{tolerations: [{{key: sla, operator: {operator}, value: '900'}}]}}");
        (
            name,
            tainted("sla", taint),
            toleration,
            if is_tolerated { Ok("infra-a") } else { Err(NodeObstacle::Taint("sla")) },
        )
    };
    check([
        case("greater", "Gt", "950", true),
        case("not greater", "Gt", "900", false),
        case("greater, with more digits", "Gt", "1000", true),
        case("less", "Lt", "-1", true),
        case("not less", "Lt", "900", false),
        case("no number", "Gt", "high", false),
        case("a leading zero", "Gt", "0950", false),
        case("an unknown operator", "Near", "900", false),
    ]);

    let toleration = |(operator, value)| yaml(&format!("{{key: sla, operator: {operator}, value: '{value}'}}"));
    let cases = [
        (("Gt", "900"), ("Equal", "950"), true),
        (("Gt", "900"), ("Equal", "900"), false),
        (("Gt", "900"), ("Gt", "900"), true),
        (("Gt", "900"), ("Gt", "800"), false),
        (("Gt", "900"), ("Lt", "950"), false),
        (("Equal", "900"), ("Gt", "900"), false),
        (("Exists", ""), ("Lt", "900"), true),
    ];
    for (wide, narrow, expected) in cases {
        assert_eq!(toleration::covers(&toleration(wide), &toleration(narrow)), expected, "{wide:?} and {narrow:?}");
    }
}
