//! Tells a pulled image from an imported one, by containerd's records.
//!
//! A repo digest proves nothing, since imports can have one. A pull labels the manifest with its source, and then
//! writes the image's record. k3s and RKE2 give their air-gap imports the same label, but after the record.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::messages::{Blob, ImageRecord, Time};
use crate::model::Image;

pub struct Store {
    /// Whether this is the containerd that k3s and RKE2 bring.
    of_k3s: bool,
    records: HashMap<String, ImageRecord>,
    blobs: HashMap<String, Blob>,
    /// The names and digests that a container or a lease refers to.
    pub held: HashSet<String>,
}

/// A pull labels the manifest first, and creates the image's record when the layers are there.
const LONGEST_PULL: jiff::SignedDuration = jiff::SignedDuration::from_mins(30);

impl Store {
    pub fn new(version: &str, records: Vec<ImageRecord>, blobs: Vec<Blob>) -> Self {
        Self {
            of_k3s: version.contains("k3s") || version.contains("rke2"),
            records: records
                .into_iter()
                .map(|record| (record.name.clone(), record))
                .collect(),
            blobs: blobs.into_iter().map(|blob| (blob.digest.clone(), blob)).collect(),
            held: HashSet::new(),
        }
    }

    /// By `io.cri-containerd.pinned`, which an old containerd does not pass on, or by a label like `io.cattle.k3s.pinned`.
    pub fn is_pinned(&self, image: &Image) -> bool {
        let records = image.names.iter().filter_map(|name| self.records.get(name));
        let mut labels = records.flat_map(|record| &record.labels);
        labels.any(|(key, value)| key.rsplit('.').next() == Some("pinned") && value == "pinned")
    }

    /// `None` unless every name of the image was pulled, and nothing holds it.
    pub fn pulled_at(&self, image: &Image) -> Option<Timestamp> {
        let mut labelled = Vec::new();
        let mut created = Vec::new();
        let mut updated = Vec::new();
        for name in &image.names {
            let record = self.records.get(name)?;
            let manifest = self.blobs.get(&record.target.as_ref()?.digest)?;
            let held = [name, &image.id, &manifest.digest]
                .iter()
                .any(|key| self.held.contains(*key));
            if held || !has_source(manifest, name) {
                return None;
            }
            // A name that came long after the pull was given on the node, even if it is of the same repository.
            if timestamp(record.created_at)?.duration_since(timestamp(manifest.updated_at)?) > LONGEST_PULL {
                return None;
            }
            labelled.push(timestamp(manifest.updated_at)?);
            created.push(timestamp(record.created_at)?);
            updated.push(timestamp(record.updated_at)?);
        }
        let labelled_at = labelled.into_iter().max()?;
        let pulled_at = updated.into_iter().max()?;
        // k3s updates its imports' records whenever it unpins them, so there only their creation counts.
        let recorded_at = if self.of_k3s {
            created.into_iter().min()?
        } else {
            pulled_at
        };
        (labelled_at <= recorded_at).then_some(pulled_at)
    }
}

fn timestamp(time: Option<Time>) -> Option<Timestamp> {
    let time = time?;
    Timestamp::new(time.seconds, time.nanoseconds).ok()
}

/// A name given with `ctr images tag` exists in no registry, even if the content does.
fn has_source(manifest: &Blob, name: &str) -> bool {
    let Some((registry, rest)) = name.split_once('/') else {
        return false;
    };
    // The label has no port, tag or digest.
    let host = registry.split(':').next().unwrap_or_default();
    let repository = rest.split([':', '@']).next().unwrap_or_default();
    let label = manifest
        .labels
        .get(&format!("containerd.io/distribution.source.{host}"));
    label.is_some_and(|repositories| repositories.split(',').any(|source| source == repository))
}

#[cfg(test)]
mod tests {
    use super::super::messages::Descriptor;
    use super::*;

    const NAME: &str = "docker.io/rancher/mirrored-coredns:1.12";
    const K3S: &str = "v2.0.5-k3s1";

    fn image() -> Image {
        Image {
            names: vec![NAME.into()],
            ..Image::default()
        }
    }

    #[test]
    fn a_tag_given_long_after_the_pull_does_not_count_as_pulled() {
        assert!(store("v2.0.5", 100, 160, 160).pulled_at(&image()).is_some());
        assert!(store("v2.0.5", 100, 9000, 9000).pulled_at(&image()).is_none());
    }

    /// The times are in seconds.
    fn store(version: &str, labelled: i64, created: i64, updated: i64) -> Store {
        let time = |seconds| {
            Some(Time {
                seconds,
                nanoseconds: 0,
            })
        };
        let record = ImageRecord {
            name: NAME.into(),
            labels: HashMap::new(),
            target: Some(Descriptor {
                digest: "sha256:1".into(),
            }),
            created_at: time(created),
            updated_at: time(updated),
        };
        let source = (
            "containerd.io/distribution.source.docker.io".into(),
            "rancher/mirrored-coredns".into(),
        );
        let manifest = Blob {
            digest: "sha256:1".into(),
            size: 1,
            updated_at: time(labelled),
            labels: [source].into(),
        };
        Store::new(version, vec![record], vec![manifest])
    }

    #[test]
    fn an_image_labelled_before_its_record_was_pulled() {
        for version in ["1.6.20", K3S] {
            assert_eq!(
                store(version, 1, 2, 2).pulled_at(&image()),
                Timestamp::from_second(2).ok()
            );
        }
        let pulled_again = store("1.6.20", 8, 2, 9);
        assert_eq!(pulled_again.pulled_at(&image()), Timestamp::from_second(9).ok());
    }

    #[test]
    fn an_air_gap_import_is_not_pulled_even_after_k3s_has_unpinned_it() {
        assert_eq!(store("1.7.0", 3, 1, 2).pulled_at(&image()), None);
        assert_eq!(store(K3S, 3, 1, 2).pulled_at(&image()), None);
        assert_eq!(store(K3S, 3, 1, 900).pulled_at(&image()), None);
    }

    #[test]
    fn an_image_that_a_lease_or_a_foreign_container_holds_is_not_offered() {
        for holder in [NAME, "sha256:1"] {
            let mut store = store("1.6.20", 1, 2, 2);
            store.held.insert(holder.into());
            assert_eq!(store.pulled_at(&image()), None);
        }
    }

    #[test]
    fn rke2s_own_pin_counts() {
        let mut store = store(K3S, 1, 2, 2);
        assert!(!store.is_pinned(&image()));
        for record in store.records.values_mut() {
            record.labels.insert("io.cattle.rke2.pinned".into(), "pinned".into());
        }
        assert!(store.is_pinned(&image()));
    }
}
