//! The first contact with the cluster, and what to do about a kubeconfig that works only with kubectl.

use anyhow::{Context, bail};

use crate::cluster::{Api, ApiError};

const THROUGH_KUBECTL: &str = "If kubectl works, run `kubectl proxy` and give --kubeconfig a file that names only the server \
                               http://127.0.0.1:8001";

/// Returns the API server's version.
pub async fn open(api: &Api) -> anyhow::Result<String> {
    let version = match api.sign_in().await {
        Ok(()) => api.version().await,
        Err(error) => Err(error),
    };
    let error = match version {
        Ok(version) => return Ok(version),
        Err(error) => error,
    };
    let is_about_credentials = matches!(error, ApiError::NoCredentials(_)) || error.code() == Some(401);
    if !is_about_credentials {
        return Err(error).context("cannot read the cluster's version");
    }
    if api.uses_oidc_provider().await {
        bail!(
            "the kubeconfig's OIDC token is missing or was refused. nodetend does not renew it, but any kubectl command does. \
             {THROUGH_KUBECTL}"
        );
    }
    bail!("{error}. {THROUGH_KUBECTL}")
}
