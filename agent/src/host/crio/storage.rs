//! The records of containers/storage, which CRI-O shares with Podman and Buildah.
//!
//! They are the same for an image that was pulled and for one that was loaded from an archive, so they prove no image safe
//! to remove.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::host::Root;
use crate::host::root::{missing, read_file_up_to};
use crate::model::{CrioConfig, Image, Runtime};

/// A record takes about 1 KiB.
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Layer {
    id: String,
    parent: String,
    /// Unpacked; negative if it is not known.
    #[serde(rename = "diff-size")]
    bytes: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ImageRecord {
    id: String,
    layer: String,
    /// Copies of the top layer for user namespaces.
    #[serde(rename = "mapped-layers")]
    mapped_layers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerRecord {
    pub id: String,
    pub names: Vec<String>,
    /// Its writable layer.
    pub layer: String,
    image: String,
    /// JSON that is up to the program which made the container.
    metadata: String,
}

impl ContainerRecord {
    pub fn is_of_a_pod(&self) -> bool {
        let metadata: serde_json::Value = serde_json::from_str(&self.metadata).unwrap_or_default();
        metadata["pod-id"].is_string()
    }
}

/// The stores that CRI-O writes to. Its additional image stores are read-only, and are left out.
pub struct Store {
    layers: HashMap<String, Layer>,
    images: Vec<ImageRecord>,
    pub containers: Vec<ContainerRecord>,
}

/// The layers of images, by what the kubelet's image GC can do with them.
pub struct LayerUse<'a> {
    pub in_use: HashSet<&'a str>,
    /// Each with the first of the unused images that has it.
    pub unused: HashMap<&'a str, &'a str>,
}

impl Store {
    pub fn read(root: &Root, config: &CrioConfig) -> anyhow::Result<Self> {
        let image_dir = config.image_dir();
        ensure!(root.exists(&image_dir), "{image_dir} does not exist");
        let layers: Vec<Layer> = records(root, config, "layers")?;
        Ok(Self {
            layers: layers.into_iter().map(|layer| (layer.id.clone(), layer)).collect(),
            images: records(root, config, "images")?,
            containers: records(root, config, "containers")?,
        })
    }

    /// CRI-O refuses to remove the image of any container, also of one that CRI does not list.
    pub fn layer_use(&self, runtime: Option<&Runtime>) -> LayerUse<'_> {
        let mut needed: HashSet<_> = self.containers.iter().map(|container| &container.image).collect();
        if let Some(runtime) = runtime {
            let unused: HashSet<_> = runtime.unused_images().iter().map(|image| &image.id).collect();
            let ids = runtime.images.iter().map(|image| &image.id);
            needed.extend(ids.filter(|id| !unused.contains(id)));
        }
        let mut in_use = HashSet::new();
        for image in self.images.iter().filter(|image| needed.contains(&image.id)) {
            in_use.extend(self.layers_of(image));
        }
        let mut unused = HashMap::new();
        for image in &self.images {
            for layer in self.layers_of(image).difference(&in_use) {
                unused.entry(*layer).or_insert(image.id.as_str());
            }
        }
        LayerUse { in_use, unused }
    }

    fn layers_of(&self, image: &ImageRecord) -> HashSet<&str> {
        let mut found = HashSet::new();
        for top in image.mapped_layers.iter().chain([&image.layer]) {
            let mut next = top;
            // Stopping at a layer that was met before also ends a loop in a damaged file.
            while let Some(layer) = self.layers.get(next)
                && found.insert(layer.id.as_str())
            {
                next = &layer.parent;
            }
        }
        found
    }

    /// The runtime's images with `freeable_bytes`. That is zero for one that lies in a read-only store.
    pub fn measure_images(&self, runtime: &Runtime) -> Vec<Image> {
        let mut freeable = HashMap::<&str, u64>::new();
        for (layer, image) in self.layer_use(Some(runtime)).unused {
            let bytes = u64::try_from(self.layers[layer].bytes).unwrap_or(0);
            let sum = freeable.entry(image).or_default();
            *sum = sum.saturating_add(bytes);
        }
        let mut images = runtime.images.clone();
        for image in &mut images {
            image.freeable_bytes = Some(freeable.get(image.id.as_str()).copied().unwrap_or(0));
        }
        images
    }
}

/// CRI-O's containers and their layers are in the volatile files, which are written without `fsync`.
fn records<T: DeserializeOwned>(root: &Root, config: &CrioConfig, kind: &str) -> anyhow::Result<Vec<T>> {
    let mut records = Vec::new();
    for store in config.stores() {
        for prefix in ["", "volatile-"] {
            let path = format!("{store}/{}-{kind}/{prefix}{kind}.json", config.storage_driver);
            records.extend(read_list(root, &path).with_context(|| format!("cannot read {path}"))?);
        }
    }
    Ok(records)
}

fn read_list<T: DeserializeOwned>(root: &Root, path: &str) -> anyhow::Result<Vec<T>> {
    let content = root
        .locate(path)
        .and_then(|file| read_file_up_to(&file, MAX_FILE_BYTES));
    let content = match content {
        Err(error) if missing(&error) => return Ok(Vec::new()),
        content => content?,
    };
    if content.is_empty() {
        return Ok(Vec::new());
    }
    // Go writes an empty list as `null`.
    Ok(serde_json::from_slice::<Option<_>>(&content)?.unwrap_or_default())
}
