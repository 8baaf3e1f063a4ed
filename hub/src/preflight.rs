//! What a hub would find at its start, for `berth check`. It only reads.

use berth_crds::manifest;
use berth_runtime::{cache::Cache, health::Health, install};
use clap::ValueEnum;
use kube::Client;

use crate::{
    Options,
    ocm_detector::OcmDetector,
    options::Controller,
    webhooks::{clusters, policies, v1alpha1, warnings},
};

/// `asked`, without the controllers that a hub would leave to Open Cluster Management.
async fn without_ocms_controllers(client: &Client, asked: &Options) -> anyhow::Result<Options> {
    let cache = Cache::new(client.clone(), &Health::default());
    Ok(OcmDetector::find(client, &cache, asked).await?.without_ocms_controllers(asked))
}

/// The controllers that `asked` names and that a hub would leave to Open Cluster Management.
pub async fn left_to_ocm(client: &Client, asked: &Options) -> anyhow::Result<Vec<String>> {
    let share = without_ocms_controllers(client, asked).await?;
    let left = asked.controllers().iter().filter(|controller| !share.runs(**controller));
    Ok(left.filter_map(ValueEnum::to_possible_value).map(|value| value.get_name().to_owned()).collect())
}

/// The names of the webhook configurations that a running hub has.
pub async fn webhooks(client: &Client, asked: &Options) -> anyhow::Result<Vec<&'static str>> {
    let options = without_ocms_controllers(client, asked).await?;
    let all = [
        (clusters::NAME, options.runs(Controller::Registration)),
        (policies::NAME, options.runs(Controller::Policies)),
        (v1alpha1::GUARD, options.runs(Controller::V1alpha1)),
        (warnings::NAME, options.warns()),
    ];
    Ok(all.into_iter().filter_map(|(name, is_registered)| is_registered.then_some(name)).collect())
}

/// Fails if the CRDs that are installed would keep a hub from starting.
pub async fn check_crds(client: &Client, asked: &Options) -> anyhow::Result<()> {
    let options = without_ocms_controllers(client, asked).await?;
    let mut crds = crate::install::crds(client, &options).await?;
    if options.runs(Controller::V1alpha1) {
        crds = crds.into_iter().map(|crd| manifest::with_v1alpha1(crd, &Default::default())).collect();
        crds = v1alpha1::needed(client, &options, crds).await?;
    }
    install::check(client, &crds, options.adopt_crds).await
}
