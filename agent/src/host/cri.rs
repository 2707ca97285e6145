//! The container runtime, over CRI.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::cri_messages as cri;
use super::grpc::{Grpc, Named};
use super::{Root, containerd, crio};
use crate::model::{Container, Image, PodId, Runtime, RuntimeFaultKind, Sandbox};
use crate::{clock, sort, text};

/// How many deadlines all of its lists together may take.
pub const LIST_DEADLINES: u32 = 5;

pub async fn connect(root: &Root, socket: &str) -> anyhow::Result<Grpc> {
    Grpc::connect(&root.locate_off_thread(socket).await?).await
}

/// Why the runtime could not be read.
pub struct Away {
    /// Set if the runtime is to blame.
    pub fault: Option<RuntimeFaultKind>,
    pub why: String,
}

impl Away {
    fn late(fault: Option<RuntimeFaultKind>, limit: Duration) -> Self {
        let why = format!("the container runtime gave no answer within {}", text::duration(limit));
        Self { fault, why }
    }

    fn unreachable(socket: &str, error: &anyhow::Error) -> Self {
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
        let denied = causes.any(|cause| cause.kind() == std::io::ErrorKind::PermissionDenied);
        Self {
            fault: if denied { None } else { Some(RuntimeFaultKind::Down) },
            why: format!("cannot connect to {socket}: {}", text::error_chain(error.as_ref())),
        }
    }

    fn refused(socket: &str, status: &Status) -> Self {
        Self {
            fault: match status.code() {
                Code::Unimplemented => Some(RuntimeFaultKind::NoCri { disabled_in: None }),
                _ => None,
            },
            why: format!("the runtime on {socket} answered: {}", text::redact(status.message())),
        }
    }
}

/// A runtime is hung if it cannot even say its version within `deadline`. The lists of a busy one may take longer.
pub async fn observe(
    root: &Root,
    socket: &str,
    earlier: Option<&Runtime>,
    deadline: Duration,
) -> Result<Runtime, Away> {
    let refused = |status: Status| Away::refused(socket, &status);
    let greeting = async {
        let grpc = connect(root, socket).await;
        let grpc = grpc.map_err(|error| Away::unreachable(socket, &error))?;
        let runtime = identify(&grpc, socket).await.map_err(refused)?;
        Ok((grpc, runtime))
    };
    let Ok(greeted) = timeout(deadline, greeting).await else {
        return Err(Away::late(Some(RuntimeFaultKind::Hung), deadline));
    };
    let (grpc, runtime) = greeted?;
    let limit = deadline * LIST_DEADLINES;
    let mut runtime = match timeout(limit, complete(&grpc, runtime, earlier)).await {
        Ok(answer) => answer.map_err(refused)?,
        Err(_) => return Err(Away::late(Some(RuntimeFaultKind::HungOnLists), limit)),
    };
    // Without an answer, those who need the config read its files.
    if runtime.is_crio()
        && let Ok(Ok(config)) = timeout(deadline, crio::config::ask(root, socket)).await
    {
        // Before 1.28 CRI-O has no `RuntimeConfig`.
        runtime.cgroup_driver.get_or_insert(config.cgroup_manager.clone());
        runtime.crio = Some(config);
    }
    Ok(runtime)
}

/// `earlier` supplies the addresses of sandboxes, which cost a call each and never change.
pub async fn read(grpc: &Grpc, socket: &str, earlier: Option<&Runtime>) -> Result<Runtime, Status> {
    complete(grpc, identify(grpc, socket).await?, earlier).await
}

async fn identify(grpc: &Grpc, socket: &str) -> Result<Runtime, Status> {
    let version: cri::VersionReply = grpc.call("/runtime.v1.RuntimeService/Version", ()).await?;
    Ok(Runtime {
        name: version.name,
        version: version.version,
        socket: socket.into(),
        ..Runtime::default()
    })
}

async fn complete(grpc: &Grpc, mut runtime: Runtime, earlier: Option<&Runtime>) -> Result<Runtime, Status> {
    read_settings(grpc, &mut runtime).await?;
    // Images before containers: one that comes into use in between is then seen as used.
    let images: cri::Images = grpc.call("/runtime.v1.ImageService/ListImages", ()).await?;
    runtime.images = images.items.into_iter().map(image).collect();
    sort::by(&mut runtime.images, |a, b| a.id.cmp(&b.id));
    let containers: cri::Containers = grpc.call("/runtime.v1.RuntimeService/ListContainers", ()).await?;
    runtime.containers = containers.items.into_iter().map(container).collect();
    sort::by(&mut runtime.containers, |a, b| a.id.cmp(&b.id));
    runtime.sandboxes = sandboxes_with_addresses(grpc, earlier).await?;
    note_image_use(&mut runtime, earlier);
    Ok(runtime)
}

async fn read_settings(grpc: &Grpc, runtime: &mut Runtime) -> Result<(), Status> {
    // `true` encodes as field 1, which is `verbose`.
    let status: cri::StatusReply = grpc.call("/runtime.v1.RuntimeService/Status", true).await?;
    read_verbose_status(&status.info, runtime);
    let config = grpc.call("/runtime.v1.RuntimeService/RuntimeConfig", ()).await;
    if let Ok(cri::RuntimeConfigReply { linux: Some(linux) }) = config {
        runtime.announces_driver = true;
        runtime.cgroup_driver = Some(cgroup_driver(linux.cgroup_driver == cri::DRIVER_SYSTEMD));
    }
    let filesystems: cri::ImageFsReply = grpc.call("/runtime.v1.ImageService/ImageFsInfo", ()).await?;
    let image_dir = filesystems
        .items
        .into_iter()
        .find_map(|filesystem| filesystem.mount_point);
    runtime.image_dir = image_dir.map(|path| path.name);
    Ok(())
}

fn cgroup_driver(is_systemd: bool) -> String {
    if is_systemd { "systemd" } else { "cgroupfs" }.into()
}

async fn sandboxes_with_addresses(grpc: &Grpc, earlier: Option<&Runtime>) -> Result<Vec<Sandbox>, Status> {
    let mut known = HashMap::new();
    for old in earlier.iter().flat_map(|earlier| &earlier.sandboxes) {
        if old.ready {
            known.insert(&old.id, &old.addresses);
        }
    }
    let known = &known;
    let add_addresses = |mut sandbox: Sandbox| async move {
        if sandbox.ready {
            sandbox.addresses = match known.get(&sandbox.id) {
                Some(addresses) => Vec::clone(addresses),
                None => addresses(grpc, &sandbox.id).await?,
            };
        }
        Ok::<_, Status>(sandbox)
    };
    let mut answers = stream::iter(sandboxes(grpc).await?).map(add_addresses).buffered(8);
    let mut found = Vec::new();
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(sandbox) => found.push(sandbox),
            // It was removed after it was listed.
            Err(status) if status.code() == Code::NotFound => {}
            Err(status) => return Err(status),
        }
    }
    Ok(found)
}

fn note_image_use(runtime: &mut Runtime, earlier: Option<&Runtime>) {
    let references = runtime.references(&[]);
    let now = clock::now();
    let earlier_images = earlier.iter().flat_map(|earlier| &earlier.images);
    let last_used: HashMap<_, _> = earlier_images.map(|old| (&old.id, old.used_at)).collect();
    for image in &mut runtime.images {
        image.used_at = if image.is_among(&references) {
            Some(now)
        } else {
            last_used.get(&image.id).copied().flatten()
        };
    }
}

/// A list takes the locks that a runtime hangs on, and an empty one costs nothing to read.
pub async fn list_nothing(grpc: &Grpc) -> Result<(), Status> {
    let id = Named { name: "0".repeat(64) };
    let request = cri::ContainersRequest { filter: Some(id) };
    grpc.call("/runtime.v1.RuntimeService/ListContainers", request).await
}

/// Every sandbox, without its addresses.
pub async fn sandboxes(grpc: &Grpc) -> Result<Vec<Sandbox>, Status> {
    let listed: cri::Sandboxes = grpc.call("/runtime.v1.RuntimeService/ListPodSandbox", ()).await?;
    let sandbox = |item: cri::Sandbox| Sandbox {
        id: item.id,
        pod: item.pod.map_or_default(|pod| PodId {
            namespace: pod.namespace,
            name: pod.name,
            uid: pod.uid,
        }),
        ready: item.state == cri::SANDBOX_READY,
        created_at: Timestamp::from_nanosecond(item.created_nanos.into()).unwrap_or_default(),
        addresses: Vec::new(),
        handler: item.handler,
    };
    let mut sandboxes: Vec<_> = listed.items.into_iter().map(sandbox).collect();
    sort::by(&mut sandboxes, |a, b| (&a.pod, &a.id).cmp(&(&b.pod, &b.id)));
    Ok(sandboxes)
}

async fn addresses(grpc: &Grpc, id: &str) -> Result<Vec<IpAddr>, Status> {
    let reply: cri::SandboxStatusReply = grpc
        .call("/runtime.v1.RuntimeService/PodSandboxStatus", Named { name: id.into() })
        .await?;
    let status = reply.status.unwrap_or_default();
    // CRI-O reports the node's address for a pod on the node's network.
    let namespaces = status.linux.and_then(|linux| linux.namespaces?.options);
    if namespaces.is_some_and(|options| options.network == cri::NAMESPACE_OF_NODE) {
        return Ok(Vec::new());
    }
    let network = status.network.unwrap_or_default();
    let mut addresses = vec![network.ip];
    addresses.extend(network.more.into_iter().map(|ip| ip.name));
    Ok(addresses.iter().filter_map(|ip| ip.parse().ok()).collect())
}

fn image(item: cri::Image) -> Image {
    Image {
        id: item.id,
        names: [item.tags, item.digests].concat(),
        bytes: item.size,
        freeable_bytes: None,
        pinned: item.pinned,
        pulled_at: None,
        origin_checked: false,
        availability: None,
        used_at: None,
    }
}

fn container(item: cri::Container) -> Container {
    let metadata = item.metadata.unwrap_or_default();
    let mut image_refs = vec![item.image.unwrap_or_default().name, item.image_ref, item.image_id];
    image_refs.retain(|reference| !reference.is_empty());
    image_refs.dedup();
    let created_at = Timestamp::from_nanosecond(item.created_nanos.into()).ok();
    Container {
        id: item.id,
        sandbox: item.sandbox,
        name: metadata.name,
        attempt: metadata.attempt,
        running: item.state == cri::CONTAINER_RUNNING,
        exited_since: created_at.filter(|_| item.state == cri::CONTAINER_EXITED),
        image_refs,
    }
}

/// containerd's verbose status also holds registry passwords, so only these fields are taken from it.
fn read_verbose_status(info: &HashMap<String, String>, runtime: &mut Runtime) {
    let json = |key: &str| {
        info.get(key)
            .and_then(|text| serde_json::from_str::<Value>(text).ok())
            .unwrap_or_default()
    };
    let config = json("config");
    let cni = json("cniconfig");
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
    runtime.sandbox_image = text(&config["sandboxImage"]);
    runtime.cni_dir = text(&cni["PluginConfDir"]).or_else(|| text(&config["cni"]["confDir"]));
    let plugin_dirs = cni["PluginDirs"].as_array().into_iter().flatten();
    runtime.cni_plugin_dirs = plugin_dirs.filter_map(text).collect();
    let networks = cni["Networks"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|network| text(&network["Config"]["Name"]));
    runtime.cni_network = networks.into_iter().find(|name| name != "cni-loopback");
    runtime.containerd = containerd::settings::read(&config, &cni);
    let default_handler = config["containerd"]["defaultRuntimeName"].as_str().unwrap_or("runc");
    let handler = &config["containerd"]["runtimes"][default_handler];
    let handler_type = handler["runtimeType"].as_str().unwrap_or_default();
    if handler_type.starts_with("io.containerd.runc.") {
        runtime.cgroup_driver = Some(cgroup_driver(handler["options"]["SystemdCgroup"] == true));
    }
}
