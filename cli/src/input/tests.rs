use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;

const CLEAN: &str = "\
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: web
spec:
  numberOfClusters: 2
  tolerations:
    - key: gpu
";

fn load(bytes: impl AsRef<[u8]>) -> Result<(Vec<Value>, Vec<String>), String> {
    let mut warnings = Warnings::default();
    let bytes = bytes.as_ref();
    let mut documents = parse::documents("f", bytes.into(), &mut warnings).map_err(|error| format!("{error:#}"))?;
    assert_sources_agree(bytes, &documents);
    for document in &mut documents {
        schema::admit(document, "team", &mut warnings).map_err(|error| format!("{error:#}"))?;
    }
    let placements = documents.into_iter().filter(|document| document.kind() == "Placement");
    Ok((placements.map(|document| document.object).collect(), warnings.take()))
}

/// `berth convert` finds the documents in another way, and must get the same objects and lines.
fn assert_sources_agree(bytes: &[u8], documents: &[Document]) {
    let located = |document: &Document| (document.object.clone(), document.origin.at(&["kind".into()]));
    let mut warnings = Warnings::default();
    let sources = sources("f", bytes.into(), &mut warnings).unwrap();
    warnings.take();
    let in_sources = Vec::from_iter(sources.iter().flat_map(|source| &source.documents).map(located));
    assert_eq!(in_sources, Vec::from_iter(documents.iter().map(located)));
}

fn indented(text: &str, by: &str) -> String {
    text.lines().map(|line| format!("{by}{line}\n")).collect()
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let (clean, _) = load(CLEAN).unwrap();
    assert_eq!(clean[0]["metadata"], json!({"name": "web", "namespace": "team"}));
    assert_eq!(clean[0]["spec"]["tolerations"], json!([{"key": "gpu", "operator": "Equal"}]));
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let utf16 = [u16::to_le_bytes, u16::to_be_bytes].map(|order| windows.encode_utf16().flat_map(order).collect());
    let dumped = CLEAN.replace("  name:", "  managedFields: [{manager: kubectl}]\n  name:");
    let other = "apiVersion: v1\nkind: ConfigMap\ndata: {text: \"a\\n---\\nb\"}\n";
    let bare = json!({"metadata": clean[0]["metadata"], "spec": clean[0]["spec"]});
    let variants = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        format!("# a comment\n---\n{CLEAN}").replace('\n', "\r"),
        CLEAN.trim_end().into(),
        indented(CLEAN, "    "),
        format!("%YAML 1.1\n---\n# only a comment\n--- # first\n{CLEAN}...\n---\n\n---\nnull\n"),
        format!("{other}---\n\u{feff}{}", indented(CLEAN, "  ")),
        CLEAN.replace("  name: web", "  <<: &common {name: web}"),
        CLEAN.replace("  name: web", "  managedFields: [&gpu {key: gpu}]\n  name: web").replace("- key: gpu", "- *gpu"),
        CLEAN.replace("v1beta1", "v1alpha1"),
        format!("{CLEAN}  predicates:\nstatus: null\n"),
        format!("apiVersion: v1\nkind: List\nitems:\n-\n{}-\n{}", indented(other, "  "), indented(&dumped, "  ")),
        format!("{other}...\n{CLEAN}"),
        format!("--- {}\n", clean[0]),
        format!("{}\n---\n{}", json!({"apiVersion": "v1", "kind": "Pod"}), clean[0]),
        format!("{}{CLEAN}", "{apiVersion: v1, kind: Pod, a: &a {b: é}, <<: *a}\n---\n".repeat(11_000)),
        format!("{:#}", clean[0]).replace("  ", "\t"),
        format!("{}\n{}", json!({"apiVersion": "v1", "kind": "Pod"}), clean[0]),
        json!({"apiVersion": clean[0]["apiVersion"], "kind": "PlacementList", "items": [bare]}).to_string(),
    ];
    for variant in variants.map(String::into_bytes).into_iter().chain(utf16) {
        assert_eq!(load(&variant), Ok((clean.clone(), Vec::new())), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn a_broken_file_gets_its_line_and_cause() {
    let second = |from: &str, to: &str| format!("{CLEAN}---\n{}", CLEAN.replace(from, to)).into_bytes();
    let bomb: String = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    let long = "x".repeat(64_000);
    let aliases = "*a,".repeat(200);
    let wide = format!("---\napiVersion: v1\nkind: Pod\na: &a {long}\nb: [{aliases}]\n");
    let cases = [
        (second("  tolerations", "\ttolerations"), "f:16: ", "correct the YAML"),
        (second(": 2", ": \"2\""), "f:15: spec.numberOfClusters is \"2\"", "without quotes"),
        (second("key: gpu", "key: yes"), "f:17: spec.tolerations[0].key is true", "put it in quotes"),
        (second("key: gpu", "effect: NoSchedule"), "f:17: spec.tolerations[0].effect", "NoSelect, "),
        (second("name: web", "labels: {}"), "f:12: metadata.name is missing", "name"),
        (second("name: web", "{name: web, labels: {v: 1.10}}"), "f:13: metadata.labels.v is 1.1", "quotes"),
        (second("Placement", "Ｐlacement"), "f:10: ", "not ASCII"),
        (second("kind: ", "kind:\u{a0}"), "f:1", "non-breaking"),
        (second("v1beta1", "v1"), "f:10: Placement has no version", "/v1beta1"),
        (second("kind: Placement", ""), "f:10: this is not a Kubernetes object", "kind"),
        (second("web", "{{ .Values.name }}"), "f:13: ", "render it first"),
        (
            second("numberOfClusters: 2", "prioritizerPolicy: {configurations: [{}]}"),
            "f:15: ",
            "lacks the field scoreCoordinate",
        ),
        (b"a: 1\nb: caf\xe9\n".to_vec(), "f:2: ", "save the file as UTF-8"),
        (format!("a: {}", "[".repeat(100_000)).into_bytes(), "f:1: ", "may nest 96 deep"),
        (format!("{}1{}", "{\"a\":".repeat(200), "}".repeat(200)).into_bytes(), "f:1: ", "recursion limit"),
        (format!("{}1{}", "{a: ".repeat(200), "}".repeat(200)).into_bytes(), "f:1: ", "may nest 96 deep"),
        (b"{\"kind\": \"Pod\",\n\"a\": 1\n\"b\": 2}".to_vec(), "f:3: ", "correct the JSON"),
        (format!("{CLEAN}---\n{{\"kind\": \"Pod\",\n\"a\": 1\n\"b\": 2}}").into_bytes(), "f:12: ", "correct the YAML"),
        (format!("```yaml\n{CLEAN}```\n").into_bytes(), "f:1: ", "code fence"),
        (b"// ours\n{\n  \"kind\": \"Pod\"\n}".to_vec(), "f:3: ", "remove the // comment"),
        (second("name: web", "name: *web"), "f:13: ", "alias"),
        (CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect(), "f:1: ", "byte order mark"),
        (format!("{CLEAN}---\n- a\n").into_bytes(), "f:10: this is not a Kubernetes object", "kind"),
        (b"apiVersion: v1\nkind: List\nitems: 3".to_vec(), "f:3: ", "must be a list"),
        (wide.repeat(20).into_bytes(), "f:", "the aliases of this file"),
        (format!("a0: &a0 x\n{bomb}").into_bytes(), "f:", "alias"),
    ];
    for (bytes, start, advice) in cases {
        // Commands read on the main thread, whose stack is larger than a test's.
        let reader = std::thread::Builder::new().stack_size(8 << 20).spawn(|| load(bytes).unwrap_err());
        let error = reader.unwrap().join().unwrap();
        assert!(error.starts_with(start) && error.contains(advice), "wanted {start:?} and {advice:?}: {error}");
    }
}

#[test]
fn what_would_be_dropped_in_silence_gets_a_warning() {
    let list = |item: String| {
        format!("apiVersion: v1\nkind: List\nitems:\n- {{apiVersion: v1, kind: Pod}}\n-\n{}", indented(&item, "  "))
    };
    let cases = [
        (String::new(), "f:1: the file is empty; check what wrote it"),
        (
            CLEAN.replace("Placement", "' Placement '"),
            "f:2: the kind  Placement  is unknown, and is skipped; did you mean Placement?",
        ),
        ("apiVersion: v1\nkind: NODE".into(), "f:2: the kind NODE is unknown, and is skipped; did you mean Node?"),
        (
            CLEAN.replace("tolerations", "toleratoins"),
            "f:7: the field spec.toleratoins is unknown, and is ignored; did you mean tolerations?",
        ),
        (list(CLEAN.replace("key:", "zzz:")), "f:13: the field spec.tolerations[0].zzz is unknown, and is ignored"),
        (
            CLEAN.replace("Placement", "Placements"),
            "f:2: the kind Placements is unknown, and is skipped; did you mean Placement?",
        ),
    ];
    for (text, expected) in cases {
        assert_eq!(load(text).unwrap().1, [expected]);
    }
    let (placements, warnings) = load(format!("{CLEAN}  numberOfClusters: 3\n")).unwrap();
    assert!(placements[0]["spec"]["numberOfClusters"] == 3 && warnings[0].starts_with("f:9: "), "{warnings:?}");

    let (_, warnings) = load(format!("{CLEAN}  clusterSets: [a, a]\n  numberOfClusters: 3\n---\n").repeat(2)).unwrap();
    let repeated = |line| format!("f:{line}: the key \"numberOfClusters\" is repeated; the last one counts");
    assert_eq!(warnings, [repeated(10), repeated(21)]);
}

#[test]
fn warnings_end_at_their_limit() {
    let (_, warnings) = load(format!("{CLEAN}  zzz: 1\n---\n").repeat(40)).unwrap();
    assert!(warnings[29].starts_with("f:299: "), "{warnings:?}");
    assert_eq!(warnings[30..], ["further warnings are left out"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn any_text_is_read_or_refused_with_its_line(
        at in 0..CLEAN.len(),
        cut in 0..20usize,
        noise in r#"([-:,#&*!|>%?'"\[\]{} \t\r\n\u{feff}]|\n---|\n\.\.\.|<<: |items: |List|\n  |(?s:.)){0,8}"#,
        bytes in prop::collection::vec(any::<u8>(), 0..40),
    ) {
        let damaged = format!("{}{noise}{}", &CLEAN[..at], &CLEAN[(at + cut).min(CLEAN.len())..]);
        for text in [damaged.into_bytes(), noise.into_bytes(), [&[0xff, 0xfe], &bytes[..]].concat(), bytes] {
            for message in load(text).map_or_else(|error| vec![error], |(_, warnings)| warnings) {
                prop_assert!(message.split(':').nth(1).is_some_and(|line| line.parse::<u32>().is_ok()), "{}", message);
            }
        }
    }
}
