//! A headless Chromium that reaches only loopback, driven through chromedriver.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{Port, Process, STEP_TIMEOUT};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// Dropping it ends the driver. The browser then sees its pipe close, and ends too.
pub struct Browser {
    /// The URL below which each command goes.
    session: String,
    _driver: Process,
    _port: Port,
}

impl Browser {
    /// `program` is chromedriver. It keeps its profile and its log in `dir`.
    pub async fn start(program: &Path, dir: &Path) -> Result<Self> {
        let port = Port::reserve()?;
        let mut driver =
            Process::new(program, vec![format!("--port={}", port.address().port())], dir.join("chromedriver.log"));
        driver.start()?;
        driver
            .wait_until("chromedriver", async || Ok(tokio::net::TcpStream::connect(port.address()).await.map(drop)?))
            .await?;
        let mut flags = vec![
            "--headless=new".to_owned(),
            "--remote-debugging-pipe".into(),
            "--hide-scrollbars".into(),
            "--disable-background-networking".into(),
            "--disable-component-update".into(),
            "--disable-dev-shm-usage".into(),
            "--disable-gpu".into(),
            "--no-proxy-server".into(),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into(),
            "--window-size=1280,900".into(),
            format!("--user-data-dir={}", dir.join("chromium").display()),
        ];
        // Chromium's own sandbox does not start for root.
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
            "timeouts": {"script": STEP_TIMEOUT.as_millis()},
        });
        let sessions = format!("http://{port}/session");
        let created = post(sessions.clone(), json!({"capabilities": {"alwaysMatch": wanted}})).await?;
        let id = created["sessionId"].as_str().context("chromedriver has started no browser")?;
        Ok(Self { session: format!("{sessions}/{id}"), _driver: driver, _port: port })
    }

    async fn command(&self, path: &str, body: Value) -> Result<Value> {
        post(format!("{}/{path}", self.session), body).await
    }

    /// Returns when the page has loaded.
    pub async fn open(&self, url: &str) -> Result<()> {
        self.command("url", json!({"url": url})).await.map(drop)
    }

    /// Runs the body of a function in the page, and returns its result. A promise is awaited.
    pub async fn run(&self, script: &str, arguments: &[Value]) -> Result<Value> {
        self.command("execute/sync", json!({"script": script, "args": arguments})).await
    }

    /// What a user reads in the first element that matches the CSS selector.
    pub async fn text(&self, selector: &str) -> Result<String> {
        let text = self.run("return document.querySelector(arguments[0])?.innerText", &[selector.into()]).await?;
        text.as_str().map(String::from).with_context(|| format!("the page has no {selector}"))
    }

    pub async fn click(&self, selector: &str) -> Result<()> {
        self.on_element(selector, "click", json!({})).await
    }

    pub async fn type_into(&self, selector: &str, text: &str) -> Result<()> {
        self.on_element(selector, "value", json!({"text": text})).await
    }

    /// Presses a key, which WebDriver names by a character, wherever the focus is.
    pub async fn press(&self, key: char) -> Result<()> {
        let strokes = ["keyDown", "keyUp"].map(|type_| json!({"type": type_, "value": key}));
        self.command("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}))
            .await
            .map(drop)
    }

    async fn on_element(&self, selector: &str, action: &str, body: Value) -> Result<()> {
        let found = self.command("element", json!({"using": "css selector", "value": selector})).await?;
        let id = found[ELEMENT].as_str().with_context(|| format!("the page has no {selector}"))?;
        self.command(&format!("element/{id}/{action}"), body).await.map(drop)
    }

    /// `scheme` is `light` or `dark`.
    pub async fn emulate(&self, scheme: &str, width: u32) -> Result<()> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features).await?;
        let screen = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await.map(drop)
    }

    /// The whole page, as a PNG in base64.
    pub async fn screenshot(&self) -> Result<String> {
        let mut area = self.devtools("Page.getLayoutMetrics", json!({})).await?["cssContentSize"].take();
        area["scale"] = 1.into();
        let taken =
            self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": area})).await?;
        taken["data"].as_str().map(String::from).context("Chromium has taken no screenshot")
    }

    /// The errors that pages have logged since the last call, such as what their content security policy has blocked.
    pub async fn errors(&self) -> Result<Vec<String>> {
        let log = self.command("se/log", json!({"type": "browser"})).await?;
        Ok(log.as_array().into_iter().flatten().map(|entry| entry["message"].to_string()).collect())
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Result<Value> {
        self.command("goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }
}

async fn post(url: String, body: Value) -> Result<Value> {
    let send = move || {
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
        let mut response = agent.post(&url).send(body.to_string())?;
        let mut answer: Value = serde_json::from_reader(std::io::BufReader::new(response.body_mut().as_reader()))?;
        ensure!(response.status().is_success(), "{url}: {}", answer["value"]["message"]);
        Ok(answer["value"].take())
    };
    tokio::task::spawn_blocking(send).await?
}
