//! Opens the console in the user's browser.

use std::io::Write;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Every user of a machine can read a command line. So the browser is given a private file that leads to the URL, which
/// must be kept until the browser has read it.
pub fn open(url: &str) -> Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("berth-ui-").suffix(".html").tempfile()?;
    write!(
        file,
        r#"<!DOCTYPE html><meta http-equiv="refresh" content="0; url={url}"><a href="{url}">Open the console</a>"#
    )?;
    open::that_detached(file.path()).context("cannot start a browser; open the address yourself")?;
    Ok(file)
}
