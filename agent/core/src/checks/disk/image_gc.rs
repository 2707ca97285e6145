use crate::checks::{Check, Verdict};
use crate::facts::disk::{blame, gauges, get_severity, image_gc, settings};
use crate::model::{Finding, Severity, Snapshot, skipped, unknown};
use crate::text::{bytes, count};

pub const CHECK: Check = Check {
    id: "disk.image-gc",
    title: "Image garbage collection cannot reach its goal",
    symptom: "Every five minutes the Node gets `FreeDiskSpaceFailed` or `ImageGCFailed`: `failed to garbage collect required amount \
              of images. Wanted to free … bytes, but freed 0 bytes`, or `Insufficient free disk space`.",
    cause: "Above its high threshold the kubelet removes unused images until it is down to the low one. If something other than \
            unused images fills the disk, usage stays above the high threshold and every run fails.",
    fix: "Remove what the finding names. Removing unused images is not enough.",
    repair: None,
    explained_by: &["disk.pressure"],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let gauges = gauges(snapshot)?;
    let settings = settings(snapshot)?;
    if settings.image_gc_high >= 100 {
        return skipped("image GC is switched off");
    }
    let runtime = snapshot.runtime.need()?;
    let unused = runtime.unused_images().len();
    let mut findings = Vec::new();
    for gauge in &gauges {
        let Some(excess) = image_gc::get_excess_bytes(snapshot, gauge) else {
            continue;
        };
        let freeable = gauge.get_unused_image_bytes(snapshot);
        if freeable >= excess && !runtime.knows_unused_image_bytes() {
            return unknown("CRI-O's store could not be read, so it is not known what image GC can free");
        }
        if freeable >= excess {
            continue;
        }
        let reason = match unused {
            0 => "there are no unused images".to_owned(),
            _ => format!(
                "removing {} frees only {}",
                count(unused, "unused image"),
                bytes(freeable)
            ),
        };
        // While `disk.pressure` reports this disk, its `to_free` is the report's only target.
        let to_free = get_severity(snapshot, gauge).is_none().then(|| bytes(excess));
        let summary = format!(
            "image GC cannot bring {} below its high threshold of {}%: {reason}{}",
            gauge.fs.mount_point,
            settings.image_gc_high,
            blame(snapshot, gauge)
        );
        let thresholds = format!(
            "high {}%, low {}% ({})",
            settings.image_gc_high,
            settings.image_gc_low,
            settings.origin("imageGCHighThresholdPercent")
        );
        let finding = Finding::new(Severity::Warning, gauge.subject(), summary)
            .with("thresholds", thresholds)
            .with("to_free", to_free)
            .with("images_in_use", runtime.images.len() - unused)
            .fix("nodetend check --only disk --usage  # shows what fills the disk");
        findings.push(finding);
    }
    Ok(findings)
}
