//! Makes one control plane's keys, and kubeconfigs for it. Only their owner can read the files.
//!
//! The keys are ECDSA: left to itself, the API server spends its start making RSA ones.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use serde_json::json;

use crate::Port;

pub struct Credentials {
    ca: CertifiedIssuer<'static, KeyPair>,
    pub admin_token: String,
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

    pub fn write_kubeconfig(&self, path: &Path, name: &str, server: &Port, token: &str) -> Result<()> {
        let ca = ByteString(self.ca.pem().into_bytes());
        let cluster = json!({"server": format!("https://{server}"), "certificate-authority-data": ca});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        });
        write_new(path, &format!("{config:#}\n"))
    }
}

fn write_new(path: &Path, text: &str) -> Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot create {}; move it away or choose another folder", path.display()))
}
