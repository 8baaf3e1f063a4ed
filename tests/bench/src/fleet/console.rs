//! `berth ui` on the whole fleet, in a headless Chromium.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_sandbox::{Browser, Console, ControlPlane, on_path, wait_for};
use serde_json::json;

use super::{FLEET_TIMEOUT, agent, seed};
use crate::measure::{self, Figures};

/// Types one search, and gives the milliseconds until its result has been drawn.
const SEARCH: &str = "
    const [input, started] = [document.querySelector('input[name=q]'), performance.now()];
    input.value = arguments[0];
    const drawn = new Promise(resolve => document.addEventListener('refreshed', () => {
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - started)));
    }, {once: true}));
    input.dispatchEvent(new Event('input', {bubbles: true}));
    return drawn;";

pub async fn run(plane: &ControlPlane, clusters: usize, figures: &mut Figures) -> Result<()> {
    println!("\nThe console");
    let driver = on_path("chromedriver").context("--console needs Chromium and chromedriver")?;
    let browser = Browser::start(&driver, plane.dir()).await?;
    let reads = async |selector: &str, words: &str| {
        wait_for(words, FLEET_TIMEOUT, async || {
            let text = browser.text(selector).await?;
            ensure!(text.replace(',', "").contains(words), "{text}");
            Ok(())
        })
        .await
    };
    let (flags, started) =
        (["--kubeconfig", &plane.kubeconfig.display().to_string()].map(String::from), Instant::now());
    let console =
        Console::start(&measure::program("berth")?, &flags.each_ref().map(String::as_str), &plane.dir().join("ui.log"))
            .await?;
    browser.open(&console.url).await?;
    reads("#matches", &format!("{clusters} of {clusters}")).await?;
    figures.note("Start until the fleet is shown", started.elapsed().as_secs_f64(), "s");

    let (mut loads, mut changes) = (Vec::new(), Vec::new());
    for round in 0..10 {
        browser.open(&format!("{}cluster?name={}", console.url, agent::name(0))).await?;
        let asked = Instant::now();
        plane
            .patch("ManagedCluster", &agent::name(0), json!({"metadata": {"labels": {"round": round.to_string()}}}))
            .await?;
        reads("#facts", &format!("round={round}")).await?;
        changes.push(asked.elapsed());
        let asked = Instant::now();
        browser.open(&console.url).await?;
        reads("body.scripted #matches", &format!("{clusters} of")).await?;
        loads.push(asked.elapsed());
    }
    figures.at_most("Fleet page until usable, slowest of 10", measure::percentile(&mut loads, 100), 1000.0, "ms");
    figures.at_most("Label until on the page, slowest of 10", measure::percentile(&mut changes, 100), 2000.0, "ms");

    let mut searches = Vec::new();
    for word in [agent::name(clusters / 2), "env=production".into(), agent::name(7)] {
        for length in 1..=word.len() {
            let taken = browser.run(SEARCH, &[word[..length].into()]).await?;
            searches.push(Duration::from_secs_f64(taken.as_f64().context("the page gave no time")? / 1000.0));
            // As fast as people type.
            tokio::time::sleep(Duration::from_millis(150)).await;
        }
    }
    reads("#matches", "1 of").await?;
    figures.note("Key until filtered, median", measure::percentile(&mut searches, 50), "ms");
    figures.at_most("Key until filtered, 95th percentile", measure::percentile(&mut searches, 95), 100.0, "ms");
    figures.note("Console, memory with the fleet loaded", measure::memory(console.process.pid()?, "VmRSS")?, "MiB");

    let (namespace, name) = (seed::POLICY_NAMESPACE, seed::POLICIES[0]);
    browser.open(&format!("{}policy?kind=NodePlacement&namespace={namespace}&name={name}", console.url)).await?;
    let asked = Instant::now();
    browser.click("#facts a[href^=placement]").await?;
    reads("#matches", &format!("of {clusters}")).await?;
    figures.note("Placement page", asked.elapsed().as_secs_f64(), "s");
    browser.open(&format!("{}what-if?kind=NodePlacement&namespace={namespace}&name={name}", console.url)).await?;
    let asked = Instant::now();
    browser.click("button.primary").await?;
    reads("#answer", "The files").await?;
    figures.note("What if", asked.elapsed().as_secs_f64(), "s");
    figures.at_most("Console, peak memory", measure::memory(console.process.pid()?, "VmHWM")?, 300.0, "MiB");
    Ok(())
}
