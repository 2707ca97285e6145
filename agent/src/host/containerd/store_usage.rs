//! Divides containerd's store among images, leases and other namespaces, by the references that its GC follows.

use std::collections::{HashMap, HashSet};

use tonic::{Code, Status};

use super::messages::{
    Blob, Blobs, Images, Ingests, LeaseResources, Leases, Names, SnapshotKey, SnapshotUsage, Snapshots,
};
use super::{KUBERNETES, LIST_IMAGES, LIST_LEASED, LIST_LEASES};
use crate::host::grpc::{Grpc, Named};
use crate::model::{Runtime, Size};

const LIST_CONTENT: &str = "/containerd.services.content.v1.Content/List";
const LIST_INGESTS: &str = "/containerd.services.content.v1.Content/ListStatuses";
const LIST_NAMESPACES: &str = "/containerd.services.namespaces.v1.Namespaces/List";
const LIST_SNAPSHOTS: &str = "/containerd.services.snapshots.v1.Snapshots/List";
const SNAPSHOT_USAGE: &str = "/containerd.services.snapshots.v1.Snapshots/Usage";

/// Each blob and snapshot of the Kubernetes namespace is counted once.
#[derive(Debug, Default, PartialEq)]
pub struct StoreUsage {
    pub images_in_use: Size,
    /// What removing every unused image would free.
    pub images_unused: Size,
    /// What each lease retains beyond the images in use.
    pub leases: Vec<LeaseUsage>,
    pub other_namespaces: Vec<(String, Size)>,
}

#[derive(Debug, PartialEq)]
pub struct LeaseUsage {
    pub id: String,
    /// Pulls and imports create leases that expire.
    pub expires: bool,
    pub size: Size,
}

enum Resource {
    Blob(String),
    Ingest(String),
    Snapshot { snapshotter: String, key: String },
}

/// The resources of one namespace. Each is removed when it is counted.
struct Graph<'a> {
    grpc: &'a Grpc,
    namespace: &'a str,
    blobs: HashMap<String, Blob>,
    ingest_bytes: HashMap<String, u64>,
    /// The parent of each snapshot, by snapshotter. Listed at first use.
    parents: HashMap<String, HashMap<String, String>>,
}

impl<'a> Graph<'a> {
    async fn read(grpc: &'a Grpc, namespace: &'a str) -> Result<Self, Status> {
        let pages: Vec<Blobs> = grpc.stream(LIST_CONTENT, Some(namespace), ()).await?;
        let blobs = pages.into_iter().flat_map(|page| page.items);
        let ingests: Ingests = grpc.call_in(LIST_INGESTS, Some(namespace), ()).await?;
        let ingests = ingests.items.into_iter();
        Ok(Self {
            grpc,
            namespace,
            blobs: blobs.map(|blob| (blob.digest.clone(), blob)).collect(),
            ingest_bytes: ingests.map(|ingest| (ingest.reference, ingest.written_bytes)).collect(),
            parents: HashMap::new(),
        })
    }

    async fn get_parents(&mut self, snapshotter: &str) -> &mut HashMap<String, String> {
        let mut pages: Vec<Snapshots> = Vec::new();
        if !self.parents.contains_key(snapshotter) {
            let request = SnapshotKey {
                snapshotter: snapshotter.into(),
                key: String::new(),
            };
            // This fails if the namespace has never used the snapshotter, or the snapshotter is not loaded.
            let listing = self.grpc.stream(LIST_SNAPSHOTS, Some(self.namespace), request).await;
            pages = listing.unwrap_or_default();
        }
        let parents = self.parents.entry(snapshotter.into()).or_default();
        let snapshots = pages.into_iter().flat_map(|page| page.items);
        parents.extend(snapshots.map(|snapshot| (snapshot.name, snapshot.parent)));
        parents
    }

    /// The size of `pending` and of everything that it refers to, without what an earlier call has counted.
    async fn count_reachable(&mut self, mut pending: Vec<Resource>) -> Result<Size, Status> {
        let mut size = Size::default();
        while let Some(resource) = pending.pop() {
            match resource {
                Resource::Blob(digest) => {
                    if let Some(blob) = self.blobs.remove(&digest) {
                        size += Size {
                            bytes: blob.size,
                            inodes: 1,
                        };
                        pending.extend(blob.labels.into_iter().filter_map(parse_gc_label));
                    }
                }
                Resource::Ingest(reference) => {
                    if let Some(bytes) = self.ingest_bytes.remove(&reference) {
                        size += Size { bytes, inodes: 1 };
                    }
                }
                Resource::Snapshot { snapshotter, key } => {
                    if let Some(parent) = self.get_parents(&snapshotter).await.remove(&key) {
                        size += self.measure_snapshot(snapshotter.clone(), key).await?;
                        pending.push(Resource::Snapshot {
                            snapshotter,
                            key: parent,
                        });
                    }
                }
            }
        }
        Ok(size)
    }

    async fn measure_snapshot(&self, snapshotter: String, key: String) -> Result<Size, Status> {
        let request = SnapshotKey { snapshotter, key };
        let usage: SnapshotUsage =
            default_if_deleted(self.grpc.call_in(SNAPSHOT_USAGE, Some(self.namespace), request).await)?;
        Ok(Size {
            bytes: usage.bytes,
            inodes: usage.inodes,
        })
    }
}

/// A resource can be deleted between its listing and a request for it.
fn default_if_deleted<T: Default>(result: Result<T, Status>) -> Result<T, Status> {
    match result {
        Err(status) if status.code() == Code::NotFound => Ok(T::default()),
        result => result,
    }
}

fn parse_gc_label((label, value): (String, String)) -> Option<Resource> {
    let kind = label.strip_prefix("containerd.io/gc.ref.")?;
    if kind.starts_with("content") {
        return Some(Resource::Blob(value));
    }
    let snapshotter = kind.strip_prefix("snapshot.")?.split('/').next()?.to_owned();
    Some(Resource::Snapshot {
        snapshotter,
        key: value,
    })
}

pub async fn measure_store(grpc: &Grpc, runtime: &Runtime) -> Result<StoreUsage, Status> {
    let unused_images = runtime.unused_images();
    let unused_names: HashSet<_> = unused_images
        .iter()
        .flat_map(|image| image.names.iter().chain([&image.id]))
        .collect();
    let records: Images = grpc.call_in(LIST_IMAGES, Some(KUBERNETES), ()).await?;
    let (mut used_roots, mut unused_roots) = (Vec::new(), Vec::new());
    for record in records.items {
        let roots = if unused_names.contains(&record.name) {
            &mut unused_roots
        } else {
            &mut used_roots
        };
        roots.extend(record.target.map(|target| Resource::Blob(target.digest)));
    }
    // In this order, so that nothing which an image in use or a lease retains counts as freeable.
    let mut graph = Graph::read(grpc, KUBERNETES).await?;
    Ok(StoreUsage {
        images_in_use: graph.count_reachable(used_roots).await?,
        leases: measure_leases(&mut graph, runtime).await?,
        images_unused: graph.count_reachable(unused_roots).await?,
        other_namespaces: measure_other_namespaces(grpc).await?,
    })
}

async fn measure_leases(graph: &mut Graph<'_>, runtime: &Runtime) -> Result<Vec<LeaseUsage>, Status> {
    let leases: Leases = graph.grpc.call_in(LIST_LEASES, Some(KUBERNETES), ()).await?;
    let mut usages = Vec::new();
    // A sandbox's lease holds its writable layer, which the scan has counted already.
    for lease in leases
        .items
        .into_iter()
        .filter(|lease| runtime.sandbox(&lease.id).is_none())
    {
        let request = Named { name: lease.id.clone() };
        let resources: LeaseResources =
            default_if_deleted(graph.grpc.call_in(LIST_LEASED, Some(KUBERNETES), request).await)?;
        let roots = resources
            .items
            .into_iter()
            .filter_map(|resource| match resource.kind.as_str() {
                "content" => Some(Resource::Blob(resource.id)),
                "ingests" => Some(Resource::Ingest(resource.id)),
                kind => Some(Resource::Snapshot {
                    snapshotter: kind.strip_prefix("snapshots/")?.into(),
                    key: resource.id,
                }),
            });
        usages.push(LeaseUsage {
            size: graph.count_reachable(roots.collect()).await?,
            expires: lease.labels.contains_key("containerd.io/gc.expire"),
            id: lease.id,
        });
    }
    Ok(usages)
}

async fn measure_other_namespaces(grpc: &Grpc) -> Result<Vec<(String, Size)>, Status> {
    const SNAPSHOTTER: &str = "overlayfs";
    let namespaces: Names = grpc.call(LIST_NAMESPACES, ()).await?;
    let mut sizes = Vec::new();
    for Named { name } in namespaces.items.into_iter().filter(|item| item.name != KUBERNETES) {
        let mut graph = Graph::read(grpc, &name).await?;
        let mut roots: Vec<_> = graph.blobs.keys().cloned().map(Resource::Blob).collect();
        roots.extend(graph.ingest_bytes.keys().cloned().map(Resource::Ingest));
        roots.extend(
            graph
                .get_parents(SNAPSHOTTER)
                .await
                .keys()
                .map(|key| Resource::Snapshot {
                    snapshotter: SNAPSHOTTER.into(),
                    key: key.clone(),
                }),
        );
        let size = graph.count_reachable(roots).await?;
        sizes.push((name, size));
    }
    Ok(sizes)
}
