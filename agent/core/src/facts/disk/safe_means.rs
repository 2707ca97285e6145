//! What a safe clean-up could free on one disk.

use std::collections::BTreeMap;

use super::gauge::Gauge;
use super::images::list_candidates;
use super::severity::get_severity;
use crate::model::{Availability, Image, Removable, Resource, Severity, Size, Snapshot, total_bytes};
use crate::sort;
use crate::text::{bytes, count, list};

pub struct SafeMeans<'a> {
    /// In the order of their kinds, and then the oldest first.
    pub files: Vec<&'a Removable>,
    /// The least recently used first.
    pub images: Vec<&'a Image>,
    /// Why there may be more.
    pub incomplete: Option<String>,
    /// Why unused images stay, where that holds for all of them.
    pub images_kept: Option<String>,
    /// The images that are kept only because their registry was not seen to serve them, with the reason.
    pub unavailable_images: Option<String>,
    resource: Resource,
}

impl<'a> SafeMeans<'a> {
    pub fn new(snapshot: &'a Snapshot, gauge: &Gauge<'a>) -> Self {
        let mut files: Vec<_> = gauge.fs.removable.iter().collect();
        sort::by_key(&mut files, |file| (&file.kind, file.modified_at, &file.path));
        let mut images = Vec::new();
        if gauge.fs.has_role("imagefs") {
            images = list_candidates(snapshot);
        }
        let is_query_pending = get_severity(snapshot, gauge) > Some(Severity::Info)
            && images.iter().any(|image| image.availability.is_none());
        let pending = is_query_pending.then(|| "the registries of unused images have not been queried yet".to_owned());
        let unavailable_images = describe_unavailable(&images);
        images.retain(|image| image.availability == Some(Availability::Available));
        sort::by_key(&mut images, |image| (image.used_at.max(image.pulled_at), &image.id));
        Self {
            files,
            images,
            incomplete: incomplete(snapshot, gauge).or(pending),
            unavailable_images,
            images_kept: images_kept(snapshot, gauge),
            resource: gauge.resource,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.images.is_empty()
    }

    /// At least this much, since containerd reports images compressed and nothing reports their inodes.
    pub fn estimate(&self) -> u64 {
        let mut size: Size = self.files.iter().map(|file| file.size).sum();
        size.bytes = size.bytes.saturating_add(total_bytes(self.images.iter().copied()));
        size.get(self.resource)
    }
}

fn describe_unavailable(images: &[&Image]) -> Option<String> {
    let mut names_by_reason = BTreeMap::<Availability, Vec<&str>>::new();
    for image in images {
        if let Some(reason) = image.availability.filter(|reason| *reason != Availability::Available) {
            names_by_reason.entry(reason).or_default().push(image.name());
        }
    }
    let groups = names_by_reason
        .iter()
        .map(|(reason, names)| format!("{} ({reason})", list(names)));
    (!names_by_reason.is_empty()).then(|| groups.collect::<Vec<_>>().join("; "))
}

fn images_kept(snapshot: &Snapshot, gauge: &Gauge) -> Option<String> {
    let runtime = snapshot.runtime.seen()?;
    let freeable = runtime.unused_image_bytes();
    if !runtime.is_crio() || !gauge.fs.has_role("imagefs") || freeable == 0 {
        return None;
    }
    Some(format!(
        "{} ({}), since CRI-O does not record whether an image can be pulled again",
        count(runtime.unused_images().len(), "unused image"),
        bytes(freeable)
    ))
}

fn incomplete(snapshot: &Snapshot, gauge: &Gauge) -> Option<String> {
    if let Err(why) = snapshot.pods.need() {
        return Some(format!("the node's pods are not known: {}", why.reason()));
    }
    let runtime = match snapshot.runtime.need() {
        Ok(runtime) => runtime,
        Err(why) => return Some(format!("the runtime could not be asked: {}", why.reason())),
    };
    if gauge.fs.removable_partial {
        let reason = gauge.fs.removable_partial_reason.as_deref();
        return Some(
            reason
                .unwrap_or("the search for removable files or images failed")
                .into(),
        );
    }
    // The list of images can be newer than the search.
    let unchecked = |image: &&Image| image.pulled_at.is_none() && !image.origin_checked;
    if runtime.name == "containerd" && gauge.fs.has_role("imagefs") && runtime.unused_images().iter().any(unchecked) {
        return Some("containerd has not yet said where its unused images came from".into());
    }
    None
}
