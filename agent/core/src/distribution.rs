//! Where each Kubernetes distribution keeps things. Every area reads this one table.

/// Where the kubelet's code runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// A program of its own, started by its own unit.
    Unit,
    /// A `kubelet` process that something else starts: a supervisor, or Talos.
    Supervised,
    /// Inside the process whose name starts with this.
    Inside(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Distribution {
    pub name: &'static str,
    /// Any of these paths identifies it.
    pub markers: &'static [&'static str],
    /// Or this `ID` in os-release.
    pub os: &'static str,
    pub style: Style,
    /// The first of these that exists runs the kubelet. Empty without systemd.
    pub units: &'static [&'static str],
    /// A provider writes the unit, and would overwrite or be surprised by a drop-in.
    pub managed: bool,
    /// The kubelet brings `mount.nfs` and its like, so the node needs none.
    pub own_mount_helpers: bool,
    pub kubeconfig: &'static str,
    pub runtime_socket: &'static str,
    pub runtime_config: &'static str,
    pub cni_dir: &'static str,
    pub kubelet_root: &'static str,
    pub image_dir: &'static str,
    /// Kubelet flags that it passes inside its process, where no command line shows them.
    pub built_in_flags: &'static [&'static str],
    /// A file of further flags, one a line.
    pub flags_file: Option<&'static str>,
}

/// Where kubelets get installed.
pub const KUBELET_PATHS: [&str; 4] = [
    "/usr/bin/kubelet",
    "/usr/local/bin/kubelet",
    "/opt/bin/kubelet",
    "/home/kubernetes/bin/kubelet",
];

pub const CRIO_SOCKET: &str = "/var/run/crio/crio.sock";
pub const CRIO_STORAGE: &str = "/var/lib/containers/storage";

/// k3s has flannel built in unless this directory is missing.
pub const K3S_FLANNEL_DIR: &str = "/var/lib/rancher/k3s/agent/etc/flannel";
/// From 1.32 k3s writes its kubelet's defaults here.
pub const K3S_KUBELET_DROP_INS: &str = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d";
/// What the other paths of k3s start with, unless its `data-dir` says otherwise.
pub const K3S_DATA_DIR: &str = "/var/lib/rancher/k3s";
pub const K3S_CONFIG: &str = "/etc/rancher/k3s/config.yaml";

pub const KUBEADM: Distribution = Distribution {
    name: "kubeadm",
    markers: &[],
    os: "",
    style: Style::Unit,
    units: &["kubelet.service"],
    managed: false,
    own_mount_helpers: false,
    kubeconfig: "/etc/kubernetes/kubelet.conf",
    runtime_socket: "/run/containerd/containerd.sock",
    runtime_config: "/etc/containerd/config.toml",
    cni_dir: "/etc/cni/net.d",
    kubelet_root: "/var/lib/kubelet",
    image_dir: "/var/lib/containerd",
    built_in_flags: &[],
    flags_file: None,
};

pub const MANAGED: Distribution = Distribution {
    managed: true,
    ..KUBEADM
};

/// The first match counts, and kubeadm's layout is what remains.
pub const ALL: [Distribution; 13] = [
    Distribution {
        name: "rke2",
        markers: &["/var/lib/rancher/rke2/agent"],
        style: Style::Supervised,
        units: &["rke2-server.service", "rke2-agent.service"],
        kubeconfig: "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
        runtime_socket: "/run/k3s/containerd/containerd.sock",
        runtime_config: "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
        image_dir: "/var/lib/rancher/rke2/agent/containerd",
        ..MANAGED
    },
    Distribution {
        name: "k3s",
        markers: &["/var/lib/rancher/k3s/agent"],
        style: Style::Inside("k3s"),
        units: &["k3s.service", "k3s-agent.service"],
        kubeconfig: "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
        runtime_socket: "/run/k3s/containerd/containerd.sock",
        runtime_config: "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
        cni_dir: "/var/lib/rancher/k3s/agent/etc/cni/net.d",
        image_dir: "/var/lib/rancher/k3s/agent/containerd",
        built_in_flags: &[
            "--eviction-hard=imagefs.available<5%,nodefs.available<5%",
            "--eviction-minimum-reclaim=imagefs.available=10%,nodefs.available=10%",
            "--fail-swap-on=false",
        ],
        ..MANAGED
    },
    Distribution {
        name: "k0s",
        markers: &["/var/lib/k0s/bin/kubelet"],
        style: Style::Supervised,
        units: &["k0sworker.service", "k0scontroller.service"],
        kubeconfig: "/var/lib/k0s/kubelet.conf",
        runtime_socket: "/run/k0s/containerd.sock",
        runtime_config: "/etc/k0s/containerd.toml",
        kubelet_root: "/var/lib/k0s/kubelet",
        image_dir: "/var/lib/k0s/containerd",
        ..MANAGED
    },
    Distribution {
        name: "microk8s",
        markers: &["/var/snap/microk8s/current/args/kubelet"],
        style: Style::Inside("kubelite"),
        units: &["snap.microk8s.daemon-kubelite.service"],
        kubeconfig: "/var/snap/microk8s/current/credentials/kubelet.config",
        runtime_socket: "/var/snap/microk8s/common/run/containerd.sock",
        runtime_config: "/var/snap/microk8s/current/args/containerd.toml",
        cni_dir: "/var/snap/microk8s/current/args/cni-network",
        kubelet_root: "/var/snap/microk8s/common/var/lib/kubelet",
        image_dir: "/var/snap/microk8s/common/var/lib/containerd",
        flags_file: Some("/var/snap/microk8s/current/args/kubelet"),
        ..MANAGED
    },
    Distribution {
        name: "talos",
        os: "talos",
        style: Style::Supervised,
        units: &[],
        own_mount_helpers: true,
        kubeconfig: "/etc/kubernetes/kubeconfig-kubelet",
        runtime_config: "/etc/cri/containerd.toml",
        ..MANAGED
    },
    Distribution {
        name: "bottlerocket",
        os: "bottlerocket",
        kubeconfig: "/etc/kubernetes/kubelet/kubeconfig",
        ..MANAGED
    },
    Distribution {
        name: "openshift",
        markers: &["/usr/local/bin/kubenswrapper", "/etc/machine-config-daemon"],
        kubeconfig: "/var/lib/kubelet/kubeconfig",
        runtime_socket: CRIO_SOCKET,
        cni_dir: "/etc/kubernetes/cni/net.d",
        image_dir: CRIO_STORAGE,
        ..MANAGED
    },
    Distribution {
        name: "eks",
        markers: &[
            "/etc/eks",
            "/etc/kubernetes/kubelet/config.json",
            "/etc/kubernetes/kubelet/kubelet-config.json",
        ],
        kubeconfig: "/var/lib/kubelet/kubeconfig",
        ..MANAGED
    },
    Distribution {
        name: "gke",
        markers: &["/home/kubernetes/bin/kubelet"],
        own_mount_helpers: true,
        kubeconfig: "/var/lib/kubelet/kubeconfig",
        ..MANAGED
    },
    Distribution {
        name: "aks",
        markers: &["/opt/azure/containers"],
        kubeconfig: "/var/lib/kubelet/kubeconfig",
        ..MANAGED
    },
    // `minikube start` writes the unit and starts it. It is disabled on purpose.
    Distribution {
        name: "minikube",
        markers: &["/var/lib/minikube/binaries"],
        ..MANAGED
    },
    Distribution {
        name: "kubespray",
        markers: &["/etc/kubernetes/kubelet.env"],
        ..KUBEADM
    },
    KUBEADM,
];

pub fn named(name: &str) -> Option<Distribution> {
    ALL.into_iter()
        .find(|distribution| distribution.name.eq_ignore_ascii_case(name.trim()))
}
