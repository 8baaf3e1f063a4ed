//! Results, refusals and limits. Tests run on threads with a 2 MiB stack, as the hub's workers do.

use berth_crds::ocm::ManagedCluster;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::{Budget, EvalError, Facts, Program};

fn cluster() -> ManagedCluster {
    let status = json!({"clusterClaims": [{"name": "facts", "value": r#"{"racks": 3}"#}]});
    serde_json::from_value(json!({"metadata": {"name": "a", "labels": {"env": "prod"}}, "spec": {}, "status": status}))
        .unwrap()
}

fn run(program: &Program, budget: &mut Budget) -> Result<bool, EvalError> {
    let scores = |name: &str| (name == "usage").then(|| vec![("cpu".into(), 7), ("memory".into(), -2)]);
    program.eval(&Facts::of(&cluster(), &program.reads()), &scores, budget)
}

fn outcome(source: &str) -> String {
    match Program::compile(&source.replace("mc", "managedCluster")) {
        Ok(program) => run(&program, &mut Budget::new(u64::MAX)).map_or_else(|e| e.to_string(), |b| b.to_string()),
        Err(error) => format!("refused: {error}"),
    }
}

fn expect<'a>(cases: impl IntoIterator<Item = (&'a str, &'a str)>) {
    let results = cases.into_iter().map(|(source, wanted)| (outcome(source), wanted, source));
    let wrong: Vec<_> = results.filter(|(found, wanted, _)| !found.starts_with(wanted)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn terms() -> Vec<&'static str> {
    include_str!("holds.txt").lines().skip(1).flat_map(|line| line.split(" ;; ")).collect()
}

#[test]
fn every_function_gives_its_result() {
    expect(terms().into_iter().map(|term| (term, "true")));
}

#[test]
fn a_clusters_quantities_read_as_go_writes_them() {
    let changed = [("8000m", "8"), ("0.5", "500m"), ("8388608Ki", "8Gi"), ("1.5Gi", "1536Mi"), ("2000000", "2M")];
    let kept = ["7500m", "65842312Ki", "100G", "0", "1.500", "1500u", "1e3", "junk"].map(|text| (text, text));
    for (written, seen) in changed.into_iter().chain(kept) {
        let status = json!({"capacity": {"x": written}, "allocatable": {"x": written}});
        let cluster = serde_json::from_value(json!({"metadata": {}, "spec": {}, "status": status})).unwrap();
        let source = format!("['capacity', 'allocatable'].all(list, managedCluster.status[list].x == '{seen}')");
        let program = Program::compile(&source).unwrap();
        let facts = Facts::of(&cluster, &program.reads());
        assert_eq!(program.eval(&facts, &|_| None, &mut Budget::new(u64::MAX)), Ok(true), "{written}");
    }
}

#[test]
fn mistakes_are_named() {
    expect([
        ("1 +", "refused: syntax error at line 1"),
        ("'a' é", "refused: syntax error at line 1, column 5"),
        ("cluster.x", "refused: unknown variable \"cluster\""),
        ("sets.contains([1], [1])", "refused: unknown variable \"sets\""),
        ("[1].sort()", "refused: unknown function \"sort\""),
        ("semver('v1', true)", "refused: cannot call semver(string, bool); use semver(string)"),
        ("size(mc) > 1.0", "refused: cannot compute int > double"),
        ("'a'.b", "refused: string has no fields"),
        ("[1].all(x, x)", "refused: a condition must be bool, not int"),
        ("'a'.find('(')", "refused: invalid regular expression"),
        ("'%d'.format(['a'])", "refused: wrong types for format"),
        ("'a'.matches('(')", "invalid regular expression"),
        ("mc.metadata.labels.gpu == 'a'", "no key \"gpu\""),
        ("mc.metadata.name", "the result is string, not bool"),
        ("mc.scores('x') == []", "no AddOnPlacementScore \"x\""),
        ("9223372036854775807 + 1 > 0", "number out of range"),
    ]);
}

#[test]
fn nesting_is_refused_before_the_stack_runs_out() {
    let shapes = [("(", ")"), ("[", "]"), ("{1:", "}"), ("dyn(", ")"), ("", "+1"), ("true?1:", ""), ("-(", ")")];
    let more = [("[1].map(x,", ")"), ("dyn(false||true&&", ")"), ("[1][", "]"), ("[", "].map(x,[[x]])")];
    for (open, close) in shapes.into_iter().chain(more) {
        let nested = |depth| outcome(&format!("{}dyn(1){}", open.repeat(depth), close.repeat(depth)));
        let refused = (1..200).find(|depth| nested(*depth).starts_with("refused: nested more"));
        assert!(refused.is_some_and(|depth| depth > 30), "{open}{close}: {refused:?}");
    }
}

#[test]
fn length_and_work_are_bounded() {
    let grown = |step: &str| format!("['aaaaaaaa']{}.all(x, x == x) || true", format!(".map(x, {step})").repeat(40));
    expect([
        (&*format!("{}true", "false || ".repeat(1500)), "true"),
        (&*" ".repeat(20_000), "refused: 20000 bytes"),
        (&*"(".repeat(16_000), "refused: nested"),
        (&*grown("x + x"), "too much work"),
        (&*grown("{1: x, 2: x}"), "too much work"),
        (&*grown("x.replace('a', x)"), "too much work"),
        (&*format!("{}true{}", "[1, 2, 3].all(x, ".repeat(20), ")".repeat(20)), "too much work"),
    ]);
    let (program, mut budget) = (Program::compile("1 < 2").unwrap(), Budget::new(8));
    assert_eq!([(); 2].map(|()| run(&program, &mut budget)), [Ok(true), Err(EvalError::Exhausted)]);
    assert_eq!(budget.spent(), 8);
}

#[test]
fn facts_change_only_with_what_is_read() {
    let reads = |source| Program::compile(source).unwrap().reads();
    let mut wanted = reads("managedCluster.metadata.labels.env == 'a'");
    let mut changed = cluster();
    changed.metadata.labels.as_mut().unwrap().insert("gpu".into(), "true".into());
    assert_eq!(Facts::of(&cluster(), &wanted), Facts::of(&changed, &wanted));
    assert!(!wanted.uses_scores());
    wanted.merge(&reads("size(managedCluster.metadata.labels) > size(managedCluster.scores('usage'))"));
    assert_ne!(Facts::of(&cluster(), &wanted), Facts::of(&changed, &wanted));
    assert!(wanted.uses_score("usage") && !wanted.uses_score("other"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

    #[test]
    fn no_text_panics_a_function_that_parses_it(
        (calls, text) in prop_oneof![
            (Just("quantity($).add(quantity($)).asInteger() ;; quantity($).asApproximateFloat() ;; int($) ;; uint($) ;; double($) ;; bool($)"),
                r"[-+]?[0-9]{0,40}\.?[0-9]{0,20}([KMGTPE]i?|[numk]|[eE][-+]?([0-9]{1,3}|214748364[78])|(?s:.))?"),
            (Just("duration($)"), r"[-+]?([0-9]{0,22}(\.[0-9]{0,22})?(ns|us|µs|ms|s|m|h|(?s:.))){0,3}"),
            (Just("timestamp($) ;; format.datetime().validate($) ;; format.date().validate($)"),
                r"[0-9]{4}-[01][0-9]-[0-3](1|(?s:.))(T[0-2][0-9]:[0-6]0:[0-6]0(\.[0-9]{0,12})?(Z|[-+][0-9]{2}:[0-9]{2}|(?s:.){0,6}))?"),
            (Just("timestamp('2025-01-01T00:00:00Z').getHours($)"), r"[-+]?[0-9]{0,20}(:|(?s:.))[0-9]{0,20}"),
            (Just("ip($) ;; cidr($).masked() ;; cidr('::/0').containsCIDR($)"), r"(10\.0\.0\.1|::|ffff:|[0-9.:%]|(?s:.)){0,3}(/[0-9]{0,4})?"),
            (Just("semver($).compareTo(semver('1.0.0-a.1'))"), r"(1\.0\.[0-9]{0,21})?([-+.0a]|[0-9]{21}|(?s:.)){0,6}"),
            (Just("url($).getQuery() ;; url($).getEscapedPath() ;; url($).getPort() ;; url($).getHostname()"),
                r"(https://|/)?([:/?#@&=%\[\]a]|%[0-9a-f]{2}|(?s:.)){0,10}"),
            (Just("'aé'.findAll($) ;; $.format([1, 'a', 2.5]) ;; $.parseJSON()"), r#"([\\(){}\[\]*+?|^:,"%.sdfQE]|[0-9]{1,12}|(?s:.)){0,8}"#),
            (Just("format.uuid().validate($) ;; format.byte().validate($) ;; format.qualifiedName().validate($) ;; format.dns1123LabelPrefix().validate($)"),
                r"([-/=.]|[0-9a-f]{4}|(?s:.)){0,12}"),
        ],
    ) {
        let literal = String::from_iter(text.chars().map(|character| format!("\\U{:08x}", u32::from(character))));
        for call in calls.split(" ;; ") {
            let said = outcome(&format!("[{}].size() == 1", call.replace('$', &format!("('' + '{literal}')"))));
            prop_assert!(!said.contains("syntax") && !said.contains('\n') && said.chars().count() < 320, "{}", said);
        }
    }

    #[test]
    fn damaged_text_gives_one_short_line(term in prop::sample::select(terms()), at in 0..100usize, text in "[ -~é\n]{0,3}|.{0,30}") {
        let (before, after) = term.split_at(term.floor_char_boundary(at % term.len()));
        let said = outcome(&format!("{before}{text}{after}"));
        prop_assert!(said.chars().count() < 320 && !said.contains('\n'));
    }
}
