//! Disks that fill, under a real kubelet.

mod advice;
mod causes;
mod cleanup;
mod eviction;
mod growth;
mod limits;

pub use eviction::fat_empty_dir_is_diagnosed_and_evicted;
use nodetend_lab::Node;
use serde_json::Value;

const NO_IMAGE_GC: &str = "imageGCHighThresholdPercent: 100";

/// A soft threshold with a long grace period holds the taint without evicting, as in the incident.
pub const SOFT_EVICTION: &str = "imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 1%}
evictionSoft: {nodefs.available: 40%}
evictionSoftGracePeriod: {nodefs.available: 24h}";

fn log_dir(pod: &Value) -> String {
    format!(
        "/var/log/pods/default_{}_{}/app",
        pod["metadata"]["name"].as_str().unwrap(),
        pod["metadata"]["uid"].as_str().unwrap()
    )
}

fn empty_dir(pod: &Value) -> String {
    format!(
        "/var/lib/kubelet/pods/{}/volumes/kubernetes.io~empty-dir/scratch",
        pod["metadata"]["uid"].as_str().unwrap()
    )
}

/// Runs a finding's "By hand" lines as they stand, and answers yes where one asks. Returns what they print.
#[track_caller]
fn paste(node: &Node, finding: &Value) -> String {
    let mut printed = Vec::new();
    for line in finding["fix"].as_array().unwrap() {
        let line = line.as_str().unwrap();
        printed.push(if line.starts_with("kubectl") {
            node.lab.sh(line)
        } else {
            node.sh(&format!("exec < <(yes)\n{line}"))
        });
    }
    printed.join("\n")
}

/// Runs the commands in the finding's `# if …: COMMAND` comments, as an operator who confirms each condition.
fn paste_conditional_commands(node: &Node, finding: &Value) {
    let lines = finding["fix"].as_array().unwrap().iter();
    let commands = lines.filter_map(|line| Some(line.as_str()?.strip_prefix("# if ")?.split_once(": ")?.1));
    paste(node, &serde_json::json!({"fix": commands.collect::<Vec<_>>()}));
}
