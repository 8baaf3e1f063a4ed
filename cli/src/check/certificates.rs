//! Checks the dates of the server's CAs, and that the server would take a mounted webhook certificate.

use anyhow::Context;
use berth_runtime::{clock::Clock, pki, store, tls};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::{Outcome, Verdict, site::Site};

pub async fn check(site: &Site) -> anyhow::Result<Vec<Verdict>> {
    let by_server = "start the server, which renews it, and see its log; restore a damaged Secret from a backup";
    let mut secrets = vec![(format!("{}-webhook-ca", site.component.chart()), by_server)];
    secrets.extend(site.has_gateway().then(|| ("berth-ca".into(), by_server)));
    let mut volumes = site.pod_spec().into_iter().flat_map(|pod| pod.volumes.iter().flatten());
    let mounted = volumes.find(|it| it.name == "webhook-certificate").and_then(|it| it.secret.clone()?.secret_name);
    secrets.extend(
        mounted.clone().map(|name| (name, "put a current certificate into that Secret, with tls.key and ca.crt")),
    );

    let (now, mut verdicts) = (Clock::default().compare(&site.client).await?.api_server, Vec::new());
    for (name, fix) in secrets {
        match site.get::<Secret>(&name).await? {
            Some(secret) => {
                let mut verdict = judge(&name, store::text(&secret, "tls.crt").and_then(pki::validity), now, fix);
                if mounted.as_ref() == Some(&name)
                    && verdict.result != Outcome::Failed
                    && let Err(error) = verify(site, &secret)
                {
                    verdict = Verdict::failed(format!("the server cannot use the Secret {name}: {error:#}"), fix);
                }
                verdicts.push(verdict);
            }
            None if mounted.as_ref() == Some(&name) => {
                verdicts.push(Verdict::failed(format!("there is no Secret {name}"), fix))
            }
            None => {}
        }
    }
    if verdicts.is_empty() {
        verdicts.push(Verdict::skipped("there are none yet"));
    }
    Ok(verdicts)
}

fn verify(site: &Site, secret: &Secret) -> anyhow::Result<()> {
    let host = format!("{}.{}.svc", site.component.chart(), site.namespace());
    let read = |key: &str| store::text(secret, key).map(String::from).with_context(|| format!("it has no key {key}"));
    tls::MountedCertificate::load(read, &host).map(drop)
}

/// Berth and cert-manager both renew after two thirds of a lifetime, so a certificate in its last fifth is overdue.
fn judge(secret: &str, validity: Option<[Timestamp; 2]>, now: Timestamp, fix: &str) -> Verdict {
    let Some([start, end]) = validity else {
        return Verdict::failed(format!("the Secret {secret} holds no certificate under tls.crt"), fix);
    };
    let about = format!("the certificate in the Secret {secret}");
    if now < start {
        Verdict::failed(format!("{about} is not valid before {start}"), fix)
    } else if now > end {
        Verdict::failed(format!("{about} expired at {end}"), fix)
    } else if end.duration_since(now) * 5 < end.duration_since(start) {
        Verdict::warning(format!("{about} expires at {end}, and has not been renewed"), fix)
    } else {
        Verdict::passed(format!("{about} is valid until {end}"))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Outcome::*, *};

    #[test]
    fn a_certificate_fails_outside_its_dates_and_is_overdue_in_its_last_fifth() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (now, expected) in [(-1, Failed), (0, Passed), (80, Passed), (81, Warning), (100, Warning), (101, Failed)] {
            assert_eq!(judge("ca", Some([at(0), at(100)]), at(now), "renew").result, expected, "{now}");
        }
        assert_eq!(judge("ca", None, at(0), "renew").result, Failed);
    }
}
