//! What CRI does not say, from containerd's own API: where images came from, whether they can be pulled again, and what uses its store.

mod messages;
mod provenance;
pub mod registry;
pub mod settings;
pub mod store_usage;

use std::collections::BTreeSet;

use tonic::{Code, Status};

use self::messages::{Blob, BlobReply, ContainerReply, ImageRecord, ImageReply, Images, Names};
use self::provenance::Store;
use super::grpc::{Grpc, Named};
use crate::model::Image;

const KUBERNETES: &str = "k8s.io";
const VERSION: &str = "/containerd.services.version.v1.Version/Version";
const CONTENT_INFO: &str = "/containerd.services.content.v1.Content/Info";
const GET_IMAGE: &str = "/containerd.services.images.v1.Images/Get";
const LIST_CONTAINERS: &str = "/containerd.services.containers.v1.Containers/ListStream";
const LIST_IMAGES: &str = "/containerd.services.images.v1.Images/List";
const LIST_LEASES: &str = "/containerd.services.leases.v1.Leases/List";
const LIST_LEASED: &str = "/containerd.services.leases.v1.Leases/ListResources";

/// Sets `pulled_at` on the images that provably came from a registry and that nothing outside Kubernetes holds,
/// and `pinned` where CRI does not.
pub async fn add_provenance(grpc: &Grpc, images: &mut [Image]) -> Result<(), Status> {
    if images.is_empty() {
        return Ok(());
    }
    let version: Named = grpc.call(VERSION, ()).await?;
    let records = records(grpc, images).await?;
    let manifests = manifests(grpc, &records, images).await?;
    let mut store = Store::new(&version.name, records, manifests);
    // These include the containers that `ctr` or `nerdctl` made, which CRI does not list. All are listed, as are the leases:
    // a lease cannot be looked up by what it holds, and a filter that a containerd does not know would match nothing.
    let containers: Vec<ContainerReply> = grpc.stream(LIST_CONTAINERS, Some(KUBERNETES), ()).await?;
    for container in containers.into_iter().filter_map(|reply| reply.container) {
        store.held.insert(container.image);
    }
    let leases: Names = grpc.call_in(LIST_LEASES, Some(KUBERNETES), ()).await?;
    for lease in leases.items {
        match grpc.call_in::<Names>(LIST_LEASED, Some(KUBERNETES), lease).await {
            Ok(resources) => store.held.extend(resources.items.into_iter().map(|item| item.name)),
            Err(status) if status.code() == Code::NotFound => {}
            Err(status) => return Err(status),
        }
    }
    for image in images {
        image.pinned |= store.is_pinned(image);
        image.origin_checked = true;
        image.pulled_at = store.pulled_at(image);
    }
    Ok(())
}

/// The records of one image are asked for by name. A name that has none keeps its image from counting as pulled.
async fn records(grpc: &Grpc, images: &[Image]) -> Result<Vec<ImageRecord>, Status> {
    let [image] = images else {
        let all: Images = grpc.call_in(LIST_IMAGES, Some(KUBERNETES), ()).await?;
        return Ok(all.items);
    };
    let mut records = Vec::new();
    for name in &image.names {
        let request = Named { name: name.clone() };
        match grpc.call_in::<ImageReply>(GET_IMAGE, Some(KUBERNETES), request).await {
            Ok(reply) => records.extend(reply.image),
            Err(status) if status.code() == Code::NotFound => {}
            Err(status) => return Err(status),
        }
    }
    Ok(records)
}

/// Each is asked for by itself, because a listing of the content leaves out when its labels changed.
async fn manifests(grpc: &Grpc, records: &[ImageRecord], images: &[Image]) -> Result<Vec<Blob>, Status> {
    let names: BTreeSet<_> = images.iter().flat_map(|image| &image.names).collect();
    let wanted = records.iter().filter(|record| names.contains(&record.name));
    let digests: BTreeSet<_> = wanted
        .filter_map(|record| record.target.as_ref())
        .map(|target| &target.digest)
        .collect();
    let mut manifests = Vec::new();
    for digest in digests {
        let request = Named { name: digest.clone() };
        match grpc.call_in::<BlobReply>(CONTENT_INFO, Some(KUBERNETES), request).await {
            Ok(reply) => manifests.extend(reply.blob),
            Err(status) if status.code() == Code::NotFound => {}
            Err(status) => return Err(status),
        }
    }
    Ok(manifests)
}
