//! Makes one control plane's keys, and kubeconfigs for it. Only their owner can read the files.
//!
//! The keys are ECDSA: left to itself, the API server spends its start making RSA ones.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use kube::api::PostParams;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use serde_json::{Value, json};

use crate::{Objects, Port};

pub struct Credentials {
    ca: CertifiedIssuer<'static, KeyPair>,
    admin_token: String,
}

impl Credentials {
    pub fn generate() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Berth sandbox CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let mut token = [0; 16];
        aws_lc_rs::rand::fill(&mut token)?;
        Ok(Self { ca: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, admin_token: hex::encode(token) })
    }

    /// Writes what the API server needs into `dir`, and returns the flags that name the files.
    pub fn write_for_apiserver(&self, dir: &Path) -> Result<Vec<String>> {
        let (serving, signing) = (KeyPair::generate()?, KeyPair::generate()?);
        let mut params = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        params.use_authority_key_identifier_extension = true;
        let files = [
            ("tls-cert-file", "serving.crt", params.signed_by(&serving, &self.ca)?.pem()),
            ("tls-private-key-file", "serving.key", serving.serialize_pem()),
            ("service-account-key-file", "service-account.pub", signing.public_key_pem()),
            ("service-account-signing-key-file", "service-account.key", signing.serialize_pem()),
            ("token-auth-file", "tokens.csv", format!("{},admin,admin,system:masters\n", self.admin_token)),
        ];
        let write = |(flag, file, text): (_, _, String)| {
            let path = dir.join(file);
            write_new(&path, &text)?;
            Ok(format!("--{flag}={}", path.display()))
        };
        files.into_iter().map(write).collect()
    }

    pub fn write_kubeconfig(&self, path: &Path, name: &str, server: &Port) -> Result<()> {
        let ca = ByteString(self.ca.pem().into_bytes());
        let cluster = json!({"server": format!("https://{server}"), "certificate-authority-data": ca});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": self.admin_token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        });
        write_new(path, &format!("{config:#}\n"))
    }
}

/// Issues kubeconfigs for one cluster's service accounts.
pub struct Accounts {
    pub objects: Objects,
    pub admin_kubeconfig: PathBuf,
}

impl Accounts {
    /// Replaces the file in one step, since another replica may be reading it. Nothing renews the token, so it lasts
    /// a year.
    pub async fn write_kubeconfig(&self, path: &Path, namespace: &str, account: &str) -> Result<()> {
        let request = json!({"spec": {"expirationSeconds": 365 * 86_400}});
        let accounts = Api::<ServiceAccount>::namespaced(self.objects.client(), namespace);
        let reply: Value = accounts.create_subresource("token", account, &PostParams::default(), &request).await?;
        let token = reply["status"]["token"].as_str().context("the API server issued no token")?;
        let mut config: Value = serde_saphyr::from_str(&fs::read_to_string(&self.admin_kubeconfig)?)?;
        config["users"][0]["user"] = json!({"token": token});
        let new = path.with_extension("new");
        write_new(&new, &format!("{config:#}\n"))?;
        Ok(fs::rename(new, path)?)
    }
}

fn write_new(path: &Path, text: &str) -> Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot create {}; move it away or choose another folder", path.display()))
}
