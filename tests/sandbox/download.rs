//! A download that is not the pinned one is never installed.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::harness::*;

/// Answers one request, and returns its first line.
async fn answer(mirror: &TcpListener, reply: &str) -> Result<String> {
    let mut stream = BufReader::new(mirror.accept().await?.0);
    let mut request = String::new();
    while stream.read_line(&mut request).await? > "\r\n".len() {}
    stream.write_all(reply.as_bytes()).await?;
    Ok(request.lines().next().unwrap_or_default().to_owned())
}

#[tokio::test]
async fn a_faulty_mirror_is_refused() -> Result<()> {
    let dir = Workdir::new().await;
    let mirror = TcpListener::bind("127.0.0.1:0").await?;
    let cases = [
        ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nother", "wrong checksum"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\ncut short", "cannot download"),
        ("HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n", "404"),
    ];
    for (reply, cause) in cases {
        let mut up = dir.berth(&["sandbox", "up", "--dir", "up"]);
        up.env_clear().env("XDG_CACHE_HOME", dir.path());
        up.env("BERTH_SANDBOX_MIRROR", format!("http://{}/channel/", mirror.local_addr()?));
        let served = tokio::time::timeout(berth_sandbox::STEP_TIMEOUT, answer(&mirror, reply));
        let (output, request) = tokio::join!(run(&mut up), served);
        output.error(cause);
        assert!(request??.starts_with("GET /channel/linux-64/kubernetes-server-"));

        assert_eq!(dir.files(), ["berth"], "nothing started");
        for entry in dir.path().join("berth").read_dir()? {
            assert!(!entry?.path().join("kube-apiserver").exists());
        }
    }
    Ok(())
}
