use crate::checks::{Check, Verdict};
use crate::facts::disk::settings;
use crate::model::{Finding, Severity, Snapshot};
use crate::text::list;

pub const CHECK: Check = Check {
    id: "disk.eviction-config",
    title: "A partial evictionHard has switched other thresholds off",
    symptom: "A disk fills to 100%, and the kubelet never reports DiskPressure.",
    cause: "Setting any signal in `evictionHard` drops the defaults of all the others. It is a warning when free bytes on a \
            disk are left unguarded, and information when only other signals are. A signal set to 0% is off on purpose, and a \
            distribution's own choice is not reported.",
    fix: "List every signal, or from 1.33 set `mergeDefaultEvictionSettings: true` in the same file.",
    repair: None,
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let settings = settings(snapshot)?;
    let filesystems = &snapshot.disks.need()?.filesystems;
    let set_by_distribution = snapshot.host.need()?.distribution().managed;
    let mut dropped: Vec<_> = settings.eviction_dropped.iter().collect();
    dropped.retain(|signal| !settings.eviction_soft.contains_key(*signal));
    // An empty map, or thresholds of 0% as kind sets them, mean no eviction at all.
    if dropped.is_empty() || settings.eviction_hard.is_empty() {
        return Ok(Vec::new());
    }
    let bytes_dropped = |role: &String| dropped.contains(&&format!("{role}.available"));
    let unguarded = filesystems.iter().any(|fs| fs.roles.iter().all(bytes_dropped));
    if set_by_distribution && !unguarded {
        return Ok(Vec::new());
    }
    let origin = settings.origin("evictionHard");
    let summary = format!(
        "evictionHard ({origin}) sets only {}, which switches off {}",
        list(settings.eviction_hard.keys()),
        list(dropped)
    );
    let severity = if unguarded { Severity::Warning } else { Severity::Info };
    let fix = format!("# add the missing signals to {origin}, or set mergeDefaultEvictionSettings: true there (1.33+)");
    Ok(vec![Finding::new(severity, "evictionHard", summary).fix(fix)])
}
