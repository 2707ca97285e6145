//! Whether Kubernetes supports the step from a node's kubelet to the target, with this API server.

use super::concern::{Concern, Effect};
use super::target::Target;
use crate::model::Version;

const SKEW: &str = "version skew";

pub fn concerns(kubelet: Option<Version>, to: &Target, api: Option<Version>) -> Vec<Concern> {
    let mut all = match kubelet {
        Some(kubelet) => Vec::from_iter(step(kubelet, to)),
        None => vec![Concern::unknown(SKEW, "the kubelet's version was not seen")],
    };
    let Some(api) = api else {
        all.push(Concern::unknown(SKEW, "the API server's version was not seen"));
        return all;
    };
    all.extend(against_api(to, api));
    all.extend(kubelet.and_then(|kubelet| left_behind(kubelet, to, api)));
    all
}

fn step(kubelet: Version, to: &Target) -> Option<Concern> {
    let ahead = to.version().minors_ahead(kubelet);
    let goes_back_a_patch = ahead == 0 && to.patch.is_some_and(|patch| patch < kubelet.patch);
    let detail = format!("{to} is older than the node's kubelet {kubelet}");
    if ahead < 0 {
        let detail = format!("{detail}, and may not read the state that this has stored");
        let concern = Concern::new(Effect::Unsupported, "downgrade", &detail);
        return Some(concern.advise("drain and reset the node, and join it again with the older kubelet"));
    }
    if ahead > 1 {
        let detail = format!("kubelet {kubelet} would skip a minor version, which `kubeadm upgrade` refuses");
        let concern = Concern::new(Effect::Note, "skipped minor version", &detail);
        return Some(concern.advise("drain the node first"));
    }
    goes_back_a_patch.then(|| Concern::new(Effect::Note, "downgrade", &detail))
}

/// An API server one minor behind is where every upgrade starts, so that is no problem.
fn against_api(to: &Target, api: Version) -> Option<Concern> {
    let ahead = to.version().minors_ahead(api);
    let limit = to.version().allowed_lag();
    if -ahead > limit {
        let detail = format!("kubelet {to} may trail the API server by {limit} minor versions, and that is {api}");
        return Some(Concern::new(Effect::Unsupported, SKEW, &detail));
    }
    let (effect, advice) = match ahead {
        ..=0 => return None,
        1 => (Effect::Note, "upgrade the control plane first"),
        _ => (
            Effect::Unsupported,
            "upgrade the control plane first, one minor version at a time",
        ),
    };
    let detail = format!("kubelet {to} must not be newer than the API server, which is {api}");
    Some(Concern::new(effect, SKEW, &detail).advise(advice))
}

/// The control plane goes first, and meanwhile the present kubelet has to work with it.
fn left_behind(kubelet: Version, to: &Target, api: Version) -> Option<Concern> {
    let limit = kubelet.allowed_lag();
    (to.version().minors_ahead(api) > 0 && to.version().minors_ahead(kubelet) > limit).then(|| {
        let detail =
            format!("kubelet {kubelet} may trail the API server by {limit} minor versions, and {to} is further");
        Concern::new(Effect::Unsupported, SKEW, &detail).advise("upgrade this kubelet before the control plane")
    })
}
