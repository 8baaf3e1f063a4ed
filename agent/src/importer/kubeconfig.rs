//! Makes a client from a guest's kubeconfig, which is a tenant's input. It runs nothing and reads no file, and no error
//! quotes it.

use std::time::Duration;

use http_body_util::Limited;
use kube::{
    Client, Config,
    client::ClientBuilder,
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::util::MapResponseLayer;

const MAX_BYTES: usize = 256 * 1024;
/// The tenant also controls the server. No object that is read from it needs this much.
const MAX_RESPONSE_BYTES: usize = 256 * 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

fn read(bytes: &[u8]) -> Result<Kubeconfig, String> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("it has more than {MAX_BYTES} bytes"));
    }
    let kubeconfig = Kubeconfig::from_yaml(&encoding_rs::UTF_8.decode(bytes).0)
        .map_err(|_| "it is not a kubeconfig in YAML or JSON")?;
    let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let of_clusters = clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some()));
    let of_users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let refused = of_clusters.chain(of_users).find_map(|(field, is_set)| is_set.then_some(field));
    match refused {
        Some(field) => Err(format!("it has the field {field}, which would run a program or read a file")),
        None => Ok(kubeconfig),
    }
}

/// The error completes "the kubeconfig is refused: ".
pub async fn client(bytes: &[u8]) -> Result<Client, String> {
    let config = Config::from_custom_kubeconfig(read(bytes)?, &KubeConfigOptions::default()).await;
    let mut config = config.map_err(|_| "its current context, its server or its CA is missing or damaged")?;
    berth_runtime::process::check_token(&config)?;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.default_retry = false;
    let builder = ClientBuilder::try_from(config).map_err(|_| "its credentials, its CA or its proxy cannot be used")?;
    let limit = MapResponseLayer::new(|response: http::Response<_>| {
        response.map(|body| Limited::new(body, MAX_RESPONSE_BYTES))
    });
    Ok(builder.with_layer(&limit).build())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn kubeconfig(cluster: Value, user: Value) -> String {
        // The current context is harmless, so this also shows that the others are looked at.
        let config = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}, {"name": "b", "cluster": cluster}],
            "users": [{"name": "a", "user": {"token": "s3cret"}}, {"name": "b", "user": user}],
        });
        format!("{config:#}")
    }

    #[test]
    fn whatever_runs_a_program_or_reads_a_file_is_refused_by_its_name() {
        let cases = [
            (json!({"certificate-authority": "/a"}), json!({}), "certificate-authority"),
            (json!({}), json!({"exec": {"command": "a"}}), "exec"),
            (json!({}), json!({"auth-provider": {"name": "gcp", "config": {"cmd-path": "a"}}}), "auth-provider"),
            (json!({}), json!({"tokenFile": "/a"}), "tokenFile"),
            (json!({}), json!({"client-certificate": "/a"}), "client-certificate"),
            (json!({}), json!({"client-key": "/a"}), "client-key"),
        ];
        for (cluster, user, field) in cases {
            let error = read(kubeconfig(cluster, user).as_bytes()).unwrap_err();
            assert!(error.contains(&format!("the field {field},")), "{error}");
        }
    }

    #[tokio::test]
    async fn a_token_with_a_line_break_is_refused() {
        let text = kubeconfig(json!({}), json!({})).replace("s3cret", "s3cret\\n");
        assert_eq!(client(text.as_bytes()).await.err().unwrap(), "its token has a line break or a control character");
    }

    #[test]
    fn it_is_read_as_people_save_it_and_an_error_quotes_nothing() {
        let text = kubeconfig(json!({}), json!({}));
        assert!(read(format!("\u{feff}{}", text.replace('\n', "\r\n")).as_bytes()).is_ok());
        assert_eq!(
            read(text.replace("\"s3cret\"", "[\"s3cret\"").as_bytes()).unwrap_err(),
            "it is not a kubeconfig in YAML or JSON"
        );
        assert!(read(text.repeat(1000).as_bytes()).unwrap_err().contains("more than"));
    }
}
