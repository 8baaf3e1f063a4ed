//! Checks the dates of the server's CAs, and that the server would take a mounted webhook certificate.

use anyhow::Context;
use berth_runtime::{clock::Clock, pki, store, tls};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::{
    installation::Installation,
    result::{CheckResult, Outcome},
};

pub async fn check(installation: &Installation) -> anyhow::Result<Vec<CheckResult>> {
    let fix_ca = "start the server, which renews it, and see its log; restore a damaged Secret from a backup";
    let mut secrets = vec![(format!("{}-webhook-ca", installation.component.chart()), fix_ca)];
    if installation.has_gateway() {
        secrets.push(("berth-ca".into(), fix_ca));
    }
    let mounted = mounted_secret(installation);
    if let Some(name) = &mounted {
        secrets.push((name.clone(), "put a current certificate into that Secret, with tls.key and ca.crt"));
    }

    let (now, mut results) = (Clock::default().compare(&installation.client).await?.api_server, Vec::new());
    for (name, fix) in secrets {
        match installation.get::<Secret>(&name).await? {
            Some(secret) => {
                let mut outcome = judge(&name, store::text(&secret, "tls.crt").and_then(pki::validity), now, fix);
                if mounted.as_ref() == Some(&name)
                    && outcome.result != Outcome::Failed
                    && let Err(error) = verify(installation, &secret)
                {
                    outcome = CheckResult::failed(format!("the server cannot use the Secret {name}: {error:#}"), fix);
                }
                results.push(outcome);
            }
            None if mounted.as_ref() == Some(&name) => {
                results.push(CheckResult::failed(format!("there is no Secret {name}"), fix))
            }
            None => {}
        }
    }
    if results.is_empty() {
        results.push(CheckResult::skipped("there are none yet"));
    }
    Ok(results)
}

/// The Secret from which the server's pod mounts its webhook certificate, if it does.
fn mounted_secret(installation: &Installation) -> Option<String> {
    let volumes = installation.pod_spec()?.volumes.as_ref()?;
    let volume = volumes.iter().find(|volume| volume.name == "webhook-certificate")?;
    volume.secret.as_ref()?.secret_name.clone()
}

fn verify(installation: &Installation, secret: &Secret) -> anyhow::Result<()> {
    let host = format!("{}.{}.svc", installation.component.chart(), installation.namespace());
    let read = |key: &str| store::text(secret, key).map(String::from).with_context(|| format!("it has no key {key}"));
    tls::MountedCertificate::load(read, &host).map(drop)
}

/// Berth and cert-manager both renew after two thirds of a lifetime, so a certificate in its last fifth is overdue.
fn judge(secret: &str, validity: Option<[Timestamp; 2]>, now: Timestamp, fix: &str) -> CheckResult {
    let Some([start, end]) = validity else {
        return CheckResult::failed(format!("the Secret {secret} holds no certificate under tls.crt"), fix);
    };
    let about = format!("the certificate in the Secret {secret}");
    if now < start {
        CheckResult::failed(format!("{about} is not valid before {start}"), fix)
    } else if now > end {
        CheckResult::failed(format!("{about} expired at {end}"), fix)
    } else if end.duration_since(now) * 5 < end.duration_since(start) {
        CheckResult::warning(format!("{about} expires at {end}, and has not been renewed"), fix)
    } else {
        CheckResult::passed(format!("{about} is valid until {end}"))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::result::Outcome::*, *};

    #[test]
    fn a_certificate_fails_outside_its_dates_and_is_overdue_in_its_last_fifth() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (now, expected) in [(-1, Failed), (0, Passed), (80, Passed), (81, Warning), (100, Warning), (101, Failed)] {
            assert_eq!(judge("ca", Some([at(0), at(100)]), at(now), "renew").result, expected, "{now}");
        }
        assert_eq!(judge("ca", None, at(0), "renew").result, Failed);
    }
}
