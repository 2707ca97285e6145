//! The files and directories that are read or written for a new pod.

use crate::distribution::Style;
use crate::facts::network::{cni, flannel};
use crate::model::{CNI_CACHE_DIR, ContainerdConfig, FlannelOwner, Found, Runtime, Severity, Snapshot};

/// A service says there that it has started. Without that, systemd stops it again.
pub const SYSTEMD_NOTIFY: &str = "/run/systemd/notify";
const CGROUPS: &str = "/sys/fs/cgroup";
/// The kubelet or runc makes a pod's cgroup in each of these.
const V1_CONTROLLERS: [&str; 8] = [
    "blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids",
];
const NO_NEW_POD: &str = "no new pod can start";

/// Whose view of the file system counts. Either may have mounts of its own.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum User {
    Runtime,
    Kubelet,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Need {
    pub path: String,
    pub user: User,
    /// What has to be there. `None` for a directory that is made when it is needed.
    pub must_be: Option<Found>,
    /// Only some nodes have it, and those need it.
    pub is_optional: bool,
    pub is_written: bool,
    pub must_have_content: bool,
    pub severity: Severity,
    /// Completes "…, so".
    pub consequence: &'static str,
}

impl Need {
    fn written(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            user: User::Runtime,
            must_be: None,
            is_optional: false,
            is_written: true,
            must_have_content: false,
            severity: Severity::Critical,
            consequence: NO_NEW_POD,
        }
    }

    fn present(path: impl Into<String>, kind: Found) -> Self {
        Self {
            is_written: matches!(kind, Found::Directory | Found::Cgroup),
            must_be: Some(kind),
            ..Self::written(path)
        }
    }

    /// A directory that holds what is in use.
    fn filled(path: impl Into<String>) -> Self {
        Self {
            is_written: false,
            must_have_content: true,
            ..Self::present(path, Found::Directory)
        }
    }

    fn if_there(self) -> Self {
        Self {
            is_optional: true,
            ..self
        }
    }

    fn by_kubelet(self) -> Self {
        Self {
            user: User::Kubelet,
            ..self
        }
    }

    /// Pods start without it.
    fn or_else(self, consequence: &'static str) -> Self {
        Self {
            severity: Severity::Warning,
            consequence,
            ..self
        }
    }
}

pub fn needs(snapshot: &Snapshot) -> Vec<Need> {
    let mut needs = vec![Need::present("/dev/null", Found::Device)];
    needs.push(Need::present(SYSTEMD_NOTIFY, Found::Socket).or_else("the runtime would not come back from a restart"));
    of_kubelet(snapshot, &mut needs);
    of_cgroups(snapshot, &mut needs);
    if let Some(runtime) = snapshot.runtime.seen() {
        if let Some(config) = &runtime.containerd {
            of_containerd(runtime, config, &mut needs);
            of_running_pods(runtime, config, &mut needs);
        }
        if let Some(config) = &runtime.crio {
            needs.extend(config.stores().map(Need::written));
            needs.push(Need::written("/var/run/netns"));
        }
    }
    if let Some(config) = cni::any_active(snapshot) {
        needs.push(Need::written(CNI_CACHE_DIR));
        needs.extend(
            [&config.lease_dir, &config.data_dir]
                .into_iter()
                .flatten()
                .map(Need::written),
        );
        let subnet_dir = config.subnet_file.as_ref().and_then(|file| file.rsplit_once('/'));
        needs.extend(subnet_dir.map(|(dir, _)| Need::written(dir).or_else("flanneld would not start again")));
    }
    if let Some(FlannelOwner::Container { .. }) = flannel::owner(snapshot) {
        let dir = snapshot.cni.seen().map(|cni| Need::written(&cni.dir));
        needs.extend(dir.map(|need| need.or_else("flannel's next pod cannot install its config")));
    }
    needs
}

fn of_kubelet(snapshot: &Snapshot, needs: &mut Vec<Need>) {
    let Some(settings) = snapshot.settings() else { return };
    needs.push(Need::written(format!("{}/pods", settings.root_dir)).by_kubelet());
    needs.push(Need::written(&settings.pod_logs_dir).by_kubelet());
    // k3s and its like choose a file inside their process, where no flag shows it.
    let style = snapshot.host.seen().map(|host| host.distribution().style);
    let is_known = !matches!(style, Some(Style::Inside(_))) || settings.origins.contains_key("resolvConf");
    // The running kubelet may have been started with another. `kubelet.next-start` then has it.
    let next = snapshot.kubelet.seen().and_then(|kubelet| kubelet.next.seen());
    let is_new = |path: &String| next.is_some_and(|next| next.bad_files.iter().any(|bad| bad.path == *path));
    if let Some(path) = settings.resolv_conf.as_ref().filter(|path| is_known && !is_new(path)) {
        needs.push(Need::present(path, Found::File).by_kubelet());
    }
}

fn of_cgroups(snapshot: &Snapshot, needs: &mut Vec<Need>) {
    match snapshot.host.seen().map(|host| host.cgroup_v1) {
        Some(true) => {
            let hierarchy = |name| Need::present(format!("{CGROUPS}/{name}"), Found::Cgroup);
            needs.extend(V1_CONTROLLERS.map(hierarchy));
            needs.push(hierarchy("systemd").if_there());
            needs.push(
                hierarchy("unified")
                    .if_there()
                    .or_else("systemd cannot start any service"),
            );
        }
        Some(false) => needs.push(Need::present(CGROUPS, Found::Cgroup)),
        None => {}
    }
}

fn of_containerd(runtime: &Runtime, config: &ContainerdConfig, needs: &mut Vec<Need>) {
    // It copies this for each sandbox.
    needs.push(Need::present("/etc/hosts", Found::File));
    needs.push(
        Need::present(format!("{}.ttrpc", runtime.socket), Found::Socket)
            .or_else("containerd does not learn when a new container exits"),
    );
    if let Some(root) = &config.root {
        needs.push(Need::present(format!("{root}/tmpmounts"), Found::Directory));
        needs.push(Need::written(format!("{root}/io.containerd.grpc.v1.cri/sandboxes")));
        needs.push(Need::written(format!("{root}/io.containerd.grpc.v1.cri/containers")));
        needs.push(Need::written(format!("{root}/io.containerd.runtime.v2.task/k8s.io")));
        let content = format!("{root}/io.containerd.content.v1.content");
        needs.push(Need::written(format!("{content}/ingest")).or_else("no image can be pulled"));
        if !runtime.images.is_empty() {
            needs.push(Need::filled(format!("{content}/blobs/sha256")));
        }
        let database = Need::present(format!("{root}/io.containerd.metadata.v1.bolt/meta.db"), Found::File);
        needs.push(database.or_else("containerd forgets its containers and images when it restarts"));
    }
    if let Some(dir) = runtime.image_dir.as_ref().filter(|dir| dir.ends_with(".v1.overlayfs")) {
        needs.push(Need::present(format!("{dir}/snapshots"), Found::Directory));
    }
    if let Some(state) = &config.state {
        needs.push(Need::written(format!("{state}/io.containerd.grpc.v1.cri/sandboxes")));
        needs.push(Need::written(format!("{state}/io.containerd.grpc.v1.cri/containers")));
        needs.push(Need::written(format!("{state}/io.containerd.runtime.v2.task/k8s.io")));
    }
    if !config.netns_under_state {
        needs.push(Need::written("/var/run/netns"));
    }
    if let Some(root) = &config.runc_root {
        needs.push(Need::written(format!("{root}/k8s.io")));
        needs.push(Need::written("/run/containerd/s"));
        // The shim hands runc each command in a file there.
        needs.push(Need::present("/tmp", Found::Directory).or_else("exec probes and `kubectl exec` fail"));
    }
}

/// What containerd and runc keep for the pods that run.
fn of_running_pods(runtime: &Runtime, config: &ContainerdConfig, needs: &mut Vec<Need>) {
    let is_plain = |id: &str| {
        runtime
            .sandbox(id)
            .is_some_and(|pod| pod.ready && pod.handler.is_empty())
    };
    let mut containers = runtime.containers.iter();
    if !containers.any(|container| container.running && is_plain(&container.sandbox)) {
        return;
    }
    if let Some(dir) = runtime.image_dir.as_ref().filter(|dir| dir.ends_with(".v1.overlayfs")) {
        needs.push(Need::filled(format!("{dir}/snapshots")));
        let database = Need::present(format!("{dir}/metadata.db"), Found::File);
        needs.push(database.or_else("containerd forgets its layers when it restarts"));
    }
    if let Some(state) = &config.state {
        let tasks = Need::filled(format!("{state}/io.containerd.runtime.v2.task/k8s.io"));
        needs.push(tasks.or_else("containerd loses the running containers when it restarts"));
    }
    if let Some(root) = &config.runc_root {
        needs.push(Need::filled(format!("{root}/k8s.io")).or_else("running containers cannot be entered or stopped"));
    }
}
