//! Has containerd resolve an image's names in their registries, with its own mirrors, certificates and proxy.
//!
//! containerd has no call that only resolves. A pull through its transfer service resolves first, and then adds the
//! manifest to the caller's lease. With a lease that does not exist it stops there, before any download or write, and
//! its error tells whether the resolved manifest is one that the node has. Any other result counts as unavailable.

use std::collections::BTreeSet;
use std::time::Duration;

use prost::Message;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::KUBERNETES;
use super::messages::{Any, OciRegistry, RegistryResolver, TransferRequest};
use crate::host::Root;
use crate::host::grpc::Grpc;
use crate::host::runtime_start::config;
use crate::model::{Availability, Image, RegistryConfig, Runtime, qualify_image_name};
use crate::parse::flags::{Flags, sourced};

/// Whether containerd reads these without a `config_path` depends on its version.
const DEFAULT_CONFIG_PATH: &str = "/etc/containerd/certs.d:/etc/docker/certs.d";
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(10);

/// Reads containerd's config file `main_path` and its imports. containerd 2 does not report these settings over CRI.
pub fn read_config(root: &Root, main_path: &str) -> RegistryConfig {
    let files = config::read(root, &Flags::parse(&sourced(["--config", main_path], "")));
    let mut registry_config = RegistryConfig::default();
    for path in &files.inputs {
        let settings = config::parse(&root.text(path).unwrap_or_default()).unwrap_or_default();
        for section in config::cri_sections(&settings, "images") {
            let registry = &section["registry"];
            if let Some(config_path) = registry["config_path"].as_str().filter(|path| !path.is_empty()) {
                registry_config.config_path = Some(config_path.into());
            }
            let mirrors = registry["mirrors"].as_object().into_iter().flatten();
            registry_config
                .inline_mirrors
                .extend(mirrors.map(|(host, _)| host.clone()));
        }
    }
    registry_config
}

/// The registry of a fully qualified image name.
pub fn get_host(name: &str) -> &str {
    name.split('/').next().unwrap_or_default()
}

/// `Available` only if every tag and digest of `image` resolves to a manifest that the node has.
pub async fn query_availability(root: &Root, runtime: &Runtime, image: &Image) -> Availability {
    let mut availability = Availability::NotFound;
    for name in &image.names {
        let Some(host_dir) = find_host_dir(root, runtime, get_host(name)).await else {
            return Availability::Unsupported;
        };
        availability = match timeout(RESOLVE_TIMEOUT, resolve_name(root, &runtime.socket, name, host_dir)).await {
            Ok(Ok(availability)) => availability,
            Ok(Err(_)) | Err(_) => Availability::Unreachable,
        };
        if availability != Availability::Available {
            break;
        }
    }
    availability
}

/// Those of a pod's image `references` that a pull is seen to fail for. One that needs credentials is taken as pullable.
pub async fn list_unpullable_images(root: &Root, runtime: &Runtime, references: BTreeSet<String>) -> Vec<String> {
    let mut unreachable_hosts = BTreeSet::new();
    let mut unpullable = Vec::new();
    for reference in references {
        let image = Image {
            names: vec![qualify_image_name(&reference)],
            ..Image::default()
        };
        let host = get_host(image.name());
        // Each query of an unreachable registry could take its whole timeout.
        let availability = if unreachable_hosts.contains(host) {
            Availability::Unreachable
        } else {
            query_availability(root, runtime, &image).await
        };
        if availability == Availability::Unreachable {
            unreachable_hosts.insert(host.to_owned());
        }
        if matches!(availability, Availability::Unreachable | Availability::NotFound) {
            unpullable.push(reference);
        }
    }
    unpullable
}

/// The directory that has the `hosts.toml` for `host`; empty if there is none.
///
/// `None` if the transfer service might contact other servers than a CRI pull does.
async fn find_host_dir(root: &Root, runtime: &Runtime, host: &str) -> Option<String> {
    let config = runtime.registry_config.as_ref()?;
    if config
        .inline_mirrors
        .iter()
        .any(|mirrored| mirrored == host || mirrored == "*")
    {
        return None;
    }
    let escaped_host = host.rsplit_once(':').map(|(name, port)| format!("{name}_{port}_"));
    for directory in config.config_path.as_deref().unwrap_or(DEFAULT_CONFIG_PATH).split(':') {
        for entry in [escaped_host.as_deref().unwrap_or(host), host, "_default"] {
            if root.locate_off_thread(&format!("{directory}/{entry}")).await.is_ok() {
                // Before containerd 2 the transfer service ignores `host_dir`.
                let is_supported = config.config_path.is_some() && runtime.major_version() >= Some(2);
                return is_supported.then(|| directory.to_owned());
            }
        }
    }
    Some(String::new())
}

/// Uses a client of its own, since this is the only call that sends a lease. Fails if `socket` does not connect.
async fn resolve_name(root: &Root, socket: &str, name: &str, host_dir: String) -> anyhow::Result<Availability> {
    let source = OciRegistry {
        reference: name.into(),
        resolver: Some(RegistryResolver { host_dir }),
    };
    let request = TransferRequest {
        source: Some(Any {
            type_url: "containerd.types.transfer.OCIRegistry".into(),
            value: source.encode_to_vec(),
        }),
        // Without a name in the destination, no image record can be created.
        destination: Some(Any {
            type_url: "containerd.types.transfer.ImageStore".into(),
            value: Vec::new(),
        }),
    };
    let grpc = Grpc::connect(&root.locate_off_thread(socket).await?).await?;
    Ok(match grpc.dry_run_transfer(KUBERNETES, request).await {
        Ok(()) => Availability::Unsupported,
        Err(status) => classify_error(&status),
    })
}

/// The message can contain URLs with tokens, so only its class is kept.
fn classify_error(status: &Status) -> Availability {
    let message = status.message();
    if message.starts_with("failed to resolve image") {
        let markers = [
            "401 Unauthorized",
            "403 Forbidden",
            "authorization failed",
            "failed to authorize",
        ];
        return match status.code() {
            _ if markers.iter().any(|marker| message.contains(marker)) => Availability::Unauthorized,
            Code::NotFound => Availability::NotFound,
            _ => Availability::Unreachable,
        };
    }
    match (
        message.contains("lease does not exist"),
        message.contains("unable to lease content"),
    ) {
        (true, true) => Availability::Available,
        (true, false) => Availability::TagMoved,
        (false, _) => Availability::Unsupported,
    }
}
