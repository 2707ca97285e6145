//! `nodetend install` and `nodetend uninstall`.

mod clean_nodes;
mod manifests;
mod namespace;
mod put_in;
mod take_out;

use anyhow::{Context, bail};
pub use clean_nodes::clean_nodes;
pub use manifests::{Component, Manifests, Object};
pub use put_in::{Setup, install};
pub use take_out::uninstall;

use super::Session;
use super::paging::{all, labelled};
use crate::cluster::objects::{Metadata, objects};

const NAME_LABEL: &str = "app.kubernetes.io/name";

objects! {
    Named { metadata: Metadata }
}

/// An installation has cluster-wide objects of fixed names. So there is only one, and only one tool may manage it.
/// Returns whether there is one.
async fn ensure_ours_to_change(session: &Session, helm_advice: &str) -> anyhow::Result<bool> {
    let path = format!(
        "/apis/apps/v1/daemonsets?{}",
        labelled(&format!("{NAME_LABEL}=nodetend"))
    );
    let found = all::<Named>(&session.api, &path, "DaemonSets").await;
    let found = found.context("cannot look for an installation")?;
    for Named { metadata } in &found {
        let namespace = &metadata.namespace;
        if let Some(release) = metadata.annotations.get("meta.helm.sh/release-name") {
            bail!("Helm has installed nodetend, as the release {release} in the namespace {namespace}; {helm_advice}");
        }
        if *namespace != session.namespace {
            bail!("nodetend is installed in the namespace {namespace}; add --namespace {namespace}");
        }
        if metadata.name != "nodetend" {
            bail!(
                "the DaemonSet {namespace}/{} also runs nodetend, and is not this command's to change",
                metadata.name
            );
        }
    }
    Ok(!found.is_empty())
}
