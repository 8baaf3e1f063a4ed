//! `berth demo` does the main job, and what it prints is what the API servers hold.

use anyhow::Result;
use berth_sandbox::{Console, Layout};
use tokio::process::Command;

use crate::harness::*;

#[tokio::test]
async fn the_demo_from_the_release_archive_moves_pods_and_cleans_up() {
    let dir = Workdir::new().await;
    let unpacked = tempfile::tempdir().unwrap();
    let unpack = r#"tar -xzf "$("$0"/deploy/build-archive . "$1")" --strip-components 1; sha256sum --check ./*.sha256"#;
    run(Command::new("sh").args(["-ec", unpack, ROOT, BERTH]).current_dir(&unpacked)).await.success();

    let mut demo = Command::new(unpacked.path().join("bin/kubectl-berth"));
    let output = run(demo.arg("demo").current_dir(dir.path()).env("TMPDIR", dir.path())).await.success();
    for claim in [
        "Without its toleration, it selects cluster-1\n",
        "With it, it selects cluster-1 and cluster-2\n",
        "2 removals are held because 0 of 2 clusters would be left",
        "No cluster left: it still lists cluster-1 and cluster-2\n",
        "cluster-1: all 4 pods are on infra nodes",
        "cluster-2: all 4 pods are on infra nodes",
        "cluster-3: not selected, and its 4 pods are untouched",
        "`berth audit` finds 5 faults",
        "`berth audit` finds none",
        "cluster-1-demo is Available",
        "hosted by cluster-1/clusters/demo, and has that object's label team=payments",
    ] {
        assert!(output.contains(claim), "no {claim:?} in:\n{output}");
    }
    assert!(!output.contains('\x1b'), "colour in a pipe");
    assert_eq!((dir.processes(), dir.files()), (vec![], vec![]));
}

#[tokio::test]
async fn a_kept_demo_matches_its_output_and_its_next_steps_work() -> Result<()> {
    let dir = Workdir::new().await;
    let output = run(&mut dir.berth(&["demo", "--keep"])).await.success();
    let layout = Layout(dir.path().join(&dir.files()[0]));
    let (_, last_table) = output.split_once("Where the pods run now").unwrap();
    for (name, infra) in [("cluster-1", true), ("cluster-2", true), ("cluster-3", false)] {
        let pods = Objects::connect(&layout.kubeconfig(name)).await?.list("Pod", "").await?;
        assert_eq!(pods.len(), if name == "cluster-1" { 8 } else { 4 }, "{name}");
        for pod in pods {
            let fields = ["/metadata/namespace", "/metadata/name", "/spec/nodeName"];
            let [namespace, pod, node] = fields.map(|field| pod.pointer(field).unwrap().as_str().unwrap());
            assert_eq!(node.starts_with("infra-"), infra, "{name}: {pod} on {node}");
            let printed = last_table.lines().any(|line| line.split_whitespace().eq([name, namespace, pod, node]));
            assert!(printed, "{name}: {pod} on {node} is not in:\n{output}");
        }
    }

    // Runs the suggested commands as printed, but for the two that run forever.
    let (_, advice) = output.split_once("Try this:").unwrap();
    let (explore, clean_up) = advice.split_once("# Clean up.").unwrap();
    let shell = async |script: &str| {
        run(Command::new("sh").args(["-ec", script]).env("KUBECACHEDIR", layout.state().join("hub"))).await
    };
    let opens_console = format!("{BERTH} ui\n");
    assert!(explore.contains(&opens_console), "{explore}");
    shell(&explore.replace(" --watch", "").replace(&opens_console, "\n")).await.success();
    let hub = format!("--kubeconfig={}", layout.kubeconfig("hub").display());
    let logs = tempfile::tempdir()?;
    drop(Console::start(BERTH.as_ref(), &[&hub], &logs.path().join("ui.log")).await?);
    let promoted = Objects::connect(&layout.kubeconfig("cluster-3")).await?;
    eventually_eq("the promoted cluster's pods on infra nodes", 4, async || {
        let pods = promoted.list("Pod", "").await?;
        Ok(pods.iter().filter(|pod| pod["spec"]["nodeName"].as_str().is_some_and(|n| n.starts_with("infra-"))).count())
    })
    .await;
    shell(clean_up).await.success();
    assert_eq!(dir.processes(), [""; 0]);
    Ok(())
}
