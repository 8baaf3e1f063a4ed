//! The console in a browser, and the checks that every page must pass.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use berth_sandbox::Browser;
use serde_json::json;

use crate::harness::*;

/// What the tests put into every field that is free text.
pub const MARKUP: &str =
    r#"<img id=injected src=x onerror="window.injected=1"></textarea><script>window.injected=1</script>"#;

/// The programs that a browser test needs.
pub struct Tools {
    driver: PathBuf,
    axe: String,
}

/// Dereferences to the [`Browser`].
pub struct Viewer {
    browser: Browser,
    axe: String,
}

impl Tools {
    /// If one is missing, this says that the test skipped.
    pub fn find() -> Option<Self> {
        let axe = std::fs::read_to_string(Path::new(ROOT).join("console/node_modules/axe-core/axe.min.js"));
        Some(Self { driver: program("chromedriver")?, axe: or_skip(axe.ok(), "`npm ci` in console/")? })
    }

    pub async fn start(self, dir: &Path) -> Result<Viewer> {
        Ok(Viewer { browser: Browser::start(&self.driver, dir).await?, axe: self.axe })
    }
}

impl Deref for Viewer {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl Viewer {
    /// Waits, without a reload, until the element has each of these words.
    pub async fn reads(&self, selector: &str, words: &[&str]) {
        eventually(&format!("{words:?} in {selector}"), async || {
            let text = self.text(selector).await?;
            ensure!(words.iter().all(|word| text.contains(word)), "{text}");
            Ok(())
        })
        .await;
    }

    /// Checks the open page in both themes and widths. With `BERTH_SCREENSHOTS`, it saves each into that folder.
    pub async fn check(&self, name: &str) -> Result<()> {
        let injected = "return Boolean(window.injected || document.getElementById('injected'))";
        assert_eq!(self.run(injected, &[]).await?, false, "{name} has taken text for markup");
        assert_eq!(self.errors().await?, [""; 0], "{name}");
        self.run(&self.axe, &[]).await?;
        for (scheme, width) in [("dark", 390), ("light", 390), ("dark", 1280), ("light", 1280)] {
            self.emulate(scheme, width).await?;
            if let Some(folder) = std::env::var_os("BERTH_SCREENSHOTS") {
                let file = Path::new(&folder).join(format!("{name}-{scheme}-{width}.png"));
                std::fs::write(file, BASE64_STANDARD.decode(self.screenshot().await?)?)?;
            }
            let violations = "return axe.run({preload: false}).then(found => found.violations.map(rule => \
                              [rule.id, rule.nodes[0].html, rule.nodes[0].failureSummary]))";
            assert_eq!(self.run(violations, &[]).await?, json!([]), "{name}, {scheme}, {width} px");
            let overflow = "return document.documentElement.scrollWidth - document.documentElement.clientWidth";
            assert_eq!(self.run(overflow, &[]).await?, 0, "{name} scrolls sideways at {width} px");
        }
        Ok(())
    }
}
