//! Which directories of CRI-O's store belong to whom.

use super::owner::Owner;
use crate::host::Root;
use crate::host::crio::storage::{ContainerRecord, Store};
use crate::model::{Category, CrioConfig, Runtime};

/// `None` if the store's records cannot be read, or its driver does not keep layers in plain directories.
pub fn of(root: &Root, config: &CrioConfig, runtime: Option<&Runtime>) -> Option<Vec<(String, Owner)>> {
    let driver = &config.storage_driver;
    let below_store = match driver.as_str() {
        "overlay" => "overlay",
        "vfs" => "vfs/dir",
        _ => return None,
    };
    let store = Store::read(root, config).ok()?;
    let layers = store.layer_use(runtime);
    let mut claims = Vec::new();
    for top in config.stores() {
        // No removal of images frees the rest, such as Podman's volumes or what an interrupted pull has left.
        claims.push((top.to_owned(), Owner::new(Category::Other, "")));
        let layer_dir = |id: &str| format!("{top}/{below_store}/{id}");
        for id in &layers.in_use {
            claims.push((layer_dir(id), Owner::new(Category::ImagesInUse, "")));
        }
        for id in layers.unused.keys() {
            claims.push((layer_dir(id), Owner::new(Category::ImagesUnused, "")));
        }
        for container in &store.containers {
            let owner = owner(container, runtime);
            claims.push((format!("{top}/{driver}-containers/{}", container.id), owner.clone()));
            claims.push((layer_dir(&container.layer), owner));
        }
    }
    Some(claims)
}

fn owner(container: &ContainerRecord, runtime: Option<&Runtime>) -> Owner {
    if container.is_of_a_pod() {
        return Owner::of_writable_layer(runtime, &container.id);
    }
    let name = container.names.first().unwrap_or(&container.id);
    Owner::new(
        Category::OtherRuntime,
        format!("Podman's or Buildah's container {name}"),
    )
}
