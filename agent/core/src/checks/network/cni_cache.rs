//! Empty files among the cached CNI results.

use crate::checks::{Check, Verdict};
use crate::facts::network::{cache, cni};
use crate::model::{CNI_CACHE_DIR, Finding, Severity, Snapshot};
use crate::plans::network::{ids, remove_empty_cache};
use crate::text::{count, shell};

pub const CHECK: Check = Check {
    id: ids::CNI_CACHE,
    title: "Empty CNI cache files block the teardown of pods",
    symptom: "After a power loss, pods stay Terminating or Unknown, and the runtime repeats `failed to destroy network for \
              sandbox … unexpected end of JSON input`.",
    cause: "A result in `/var/lib/cni/results` was cut to zero bytes. CNI DEL reads it first, and fails every time. \
            From containerd 2 and CRI-O 1.31, or below `cniVersion` 0.4.0, such a file does no harm and is only information.",
    fix: "Delete the empty files of sandboxes that are not running.",
    repair: Some("Deletes those files, if they are still empty. Safe."),
    explained_by: &[],
    run,
};

const MOST_COMMANDS: usize = 20;

fn run(snapshot: &Snapshot) -> Verdict {
    cni::skip_before_join(snapshot)?;
    let files = cache::empty_files(snapshot)?;
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let runtime = snapshot.runtime.need()?;
    let mut stuck = Vec::new();
    for file in &files {
        if let Some(sandbox) = runtime.sandbox(&file.sandbox)
            && cache::blocks_teardown(snapshot, file)
        {
            stuck.push(sandbox.pod.to_string());
        }
    }
    let severity = if stuck.is_empty() {
        Severity::Info
    } else {
        Severity::Warning
    };
    let summary = format!(
        "{CNI_CACHE_DIR} holds {} of sandboxes that are not running",
        count(files.len(), "empty file")
    );
    let mut finding = Finding::new(severity, CNI_CACHE_DIR, summary).with("stuck_pods", stuck);
    for file in files.iter().take(MOST_COMMANDS) {
        finding = finding.fix(format!("rm {}", shell(&format!("{CNI_CACHE_DIR}/{}", file.name))));
    }
    Ok(vec![finding.plan(remove_empty_cache::plan(snapshot, &files))])
}
