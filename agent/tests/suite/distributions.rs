//! Each distribution's files, laid out in a directory with a made-up /proc, and read with no flag but `--host-root`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nodetend::model::{Amount, Snapshot};

use crate::cli::nodetend;

struct Layout {
    name: &'static str,
    /// Paths with their content.
    files: &'static [(&'static str, &'static str)],
    /// The process that holds the kubelet.
    command: &'static str,
    kubeconfig: &'static str,
    socket: &'static str,
    cni_dir: &'static str,
    root_dir: &'static str,
    node_threshold: Amount,
}

const CONFIG: &str = "kind: KubeletConfiguration\n";
const USUAL: Layout = Layout {
    name: "kubeadm",
    files: &[("/var/lib/kubelet/config.yaml", CONFIG)],
    command: "/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml",
    kubeconfig: "/etc/kubernetes/kubelet.conf",
    socket: "/run/containerd/containerd.sock",
    cni_dir: "/etc/cni/net.d",
    root_dir: "/var/lib/kubelet",
    node_threshold: Amount::Percent(10.0),
};
const PROVIDER: Layout = Layout {
    kubeconfig: "/var/lib/kubelet/kubeconfig",
    ..USUAL
};
const RANCHER: Layout = Layout {
    socket: "/run/k3s/containerd/containerd.sock",
    node_threshold: Amount::Percent(5.0),
    ..USUAL
};
const K3S: Layout = Layout {
    name: "k3s",
    files: &[],
    command: "/usr/local/bin/k3s-server",
    kubeconfig: "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    cni_dir: "/var/lib/rancher/k3s/agent/etc/cni/net.d",
    ..RANCHER
};

const LAYOUTS: [Layout; 15] = [
    USUAL,
    Layout {
        name: "kubespray",
        files: &[
            ("/etc/kubernetes/kubelet.env", ""),
            ("/etc/kubernetes/kubelet-config.yaml", CONFIG),
        ],
        command: "/usr/local/bin/kubelet --config=/etc/kubernetes/kubelet-config.yaml",
        ..USUAL
    },
    Layout {
        name: "minikube",
        command: "/var/lib/minikube/binaries/v1.33.4/kubelet --config=/var/lib/kubelet/config.yaml",
        ..USUAL
    },
    K3S,
    Layout {
        files: &[
            (
                "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf",
                "kind: KubeletConfiguration\nevictionHard: {nodefs.available: 5%}",
            ),
            (
                "/etc/rancher/k3s/config.yaml",
                "token: PLANTED\nkubelet-arg:\n  - eviction-hard=nodefs.available<2Gi\n",
            ),
        ],
        node_threshold: Amount::Count(2 << 30),
        ..K3S
    },
    Layout {
        name: "rke2",
        files: &[(
            "/var/lib/rancher/rke2/agent/etc/kubelet.conf.d/00-rke2-defaults.conf",
            "kind: KubeletConfiguration\nevictionHard: {nodefs.available: 5%}",
        )],
        command: "/var/lib/rancher/rke2/bin/kubelet --config-dir=/var/lib/rancher/rke2/agent/etc/kubelet.conf.d",
        kubeconfig: "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
        ..RANCHER
    },
    Layout {
        name: "k0s",
        files: &[("/run/k0s/kubelet/config.yaml", CONFIG)],
        command: "/var/lib/k0s/bin/kubelet --root-dir=/var/lib/k0s/kubelet --config=/run/k0s/kubelet/config.yaml",
        kubeconfig: "/var/lib/k0s/kubelet.conf",
        socket: "/run/k0s/containerd.sock",
        root_dir: "/var/lib/k0s/kubelet",
        ..USUAL
    },
    Layout {
        name: "microk8s",
        files: &[(
            "/var/snap/microk8s/current/args/kubelet",
            "--kubeconfig=${SNAP_DATA}/credentials/kubelet.config\n--root-dir=${SNAP_COMMON}/var/lib/kubelet\n# --max-pods=1\n\
             --eviction-hard=\"memory.available<100Mi,nodefs.available<1Gi,imagefs.available<1Gi\"\n",
        )],
        command: "/snap/microk8s/1/kubelite",
        kubeconfig: "/var/snap/microk8s/current/credentials/kubelet.config",
        socket: "/var/snap/microk8s/common/run/containerd.sock",
        cni_dir: "/var/snap/microk8s/current/args/cni-network",
        root_dir: "/var/snap/microk8s/common/var/lib/kubelet",
        node_threshold: Amount::Count(1 << 30),
    },
    Layout {
        name: "eks",
        files: &[
            (
                "/etc/kubernetes/kubelet/config.json",
                r#"{"kind": "KubeletConfiguration", "evictionHard": {"nodefs.available": "10%"}}"#,
            ),
            (
                "/etc/kubernetes/kubelet/config.json.d/40-nodeadm.conf",
                r#"{"kind": "KubeletConfiguration", "evictionHard": {"nodefs.available": "7%"}}"#,
            ),
        ],
        command: "/usr/bin/kubelet --config=/etc/kubernetes/kubelet/config.json --config-dir=/etc/kubernetes/kubelet/config.json.d",
        node_threshold: Amount::Percent(7.0),
        ..PROVIDER
    },
    Layout {
        name: "eks",
        files: &[(
            "/etc/kubernetes/kubelet/kubelet-config.json",
            r#"{"kind": "KubeletConfiguration"}"#,
        )],
        command: "/usr/bin/kubelet --config /etc/kubernetes/kubelet/kubelet-config.json",
        ..PROVIDER
    },
    Layout {
        name: "aks",
        files: &[("/opt/azure/containers/provision.sh", "")],
        command: "/opt/bin/kubelet --eviction-hard=memory.available<750Mi,nodefs.available<10%,nodefs.inodesFree<5%",
        ..PROVIDER
    },
    Layout {
        name: "gke",
        files: &[("/home/kubernetes/kubelet-config.yaml", CONFIG)],
        command: "/home/kubernetes/bin/kubelet --config /home/kubernetes/kubelet-config.yaml",
        ..PROVIDER
    },
    Layout {
        name: "bottlerocket",
        files: &[
            ("/etc/os-release", "NAME=Bottlerocket\nID=bottlerocket\n"),
            ("/etc/kubernetes/kubelet/config", CONFIG),
        ],
        command: "/usr/bin/kubelet --config /etc/kubernetes/kubelet/config",
        kubeconfig: "/etc/kubernetes/kubelet/kubeconfig",
        ..USUAL
    },
    Layout {
        name: "openshift",
        files: &[
            ("/usr/local/bin/kubenswrapper", "#!/bin/sh\n"),
            ("/etc/kubernetes/kubelet.conf", CONFIG),
        ],
        command: "/usr/bin/kubelet --config=/etc/kubernetes/kubelet.conf",
        socket: "/var/run/crio/crio.sock",
        cni_dir: "/etc/kubernetes/cni/net.d",
        ..PROVIDER
    },
    Layout {
        name: "talos",
        files: &[
            ("/etc/os-release", "ID=talos\n"),
            ("/etc/kubernetes/kubelet.yaml", CONFIG),
        ],
        command: "/usr/local/bin/kubelet --config=/etc/kubernetes/kubelet.yaml",
        kubeconfig: "/etc/kubernetes/kubeconfig-kubelet",
        ..USUAL
    },
];

pub fn lay_out_kubeadm(root: &Path) {
    lay_out(root, &USUAL);
}

pub fn lay_out_k3s(root: &Path) {
    lay_out(root, &K3S);
}

pub fn lay_out_bottlerocket(root: &Path) {
    let layout = LAYOUTS.iter().find(|layout| layout.name == "bottlerocket");
    lay_out(root, layout.unwrap());
}

fn lay_out(root: &Path, layout: &Layout) {
    let write = |path: &str, content: &str| {
        let path = root.join(&path[1..]);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    };
    layout.files.iter().for_each(|(path, content)| write(path, content));
    let program = layout.command.split(' ').next().unwrap();
    write(program, "");
    std::fs::set_permissions(root.join(&program[1..]), Permissions::from_mode(0o755)).unwrap();
    // No cluster is named, so nothing is contacted.
    // With no context, no client is made of it.
    write(
        layout.kubeconfig,
        "clusters: [{name: c, cluster: {server: 'https://api.invalid'}}]\n",
    );
    write(
        &format!("{}/10-net.conflist", layout.cni_dir),
        r#"{"name": "net", "plugins": [{"type": "cilium-cni"}]}"#,
    );
    let wrapper = if layout.name == "openshift" {
        "/usr/local/bin/kubenswrapper \\\n  "
    } else {
        ""
    };
    write(
        "/etc/systemd/system/kubelet.service",
        &format!("[Service]\nExecStart={wrapper}{}\n", layout.command.replace('%', "%%")),
    );
    write("/proc/uptime", "1000.00 0");
    write("/proc/1/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n");
    write("/proc/70/comm", program.rsplit('/').next().unwrap());
    write("/proc/70/status", "Name:\tx\nUid:\t0\t0\t0\t0\n");
    write("/proc/70/cmdline", &layout.command.replace(' ', "\0"));
    for (pid, ticks) in [(1, 99_000), (70, 100_000)] {
        write(
            &format!("/proc/{pid}/stat"),
            &format!("{pid} (x) S {}{ticks}{}", "0 ".repeat(18), " 0".repeat(30)),
        );
    }
    write("/proc/1/cmdline", "");
    std::os::unix::fs::symlink(program, root.join("proc/70/exe")).unwrap();
}

#[test]
fn each_distribution_is_recognised_with_its_paths_and_thresholds() {
    for layout in &LAYOUTS {
        let root = tempfile::tempdir().unwrap();
        lay_out(root.path(), layout);
        let (_, json, error) = nodetend(&["snapshot", "--host-root", root.path().to_str().unwrap()], b"");
        let mut snapshot: Snapshot = serde_json::from_str(&json).expect(&error);
        let kubelet = snapshot.kubelet.need().unwrap();
        let settings = kubelet.settings.need().unwrap();
        assert_eq!(snapshot.host.need().unwrap().distribution, layout.name);
        assert!(
            kubelet.joined
                && kubelet.process.as_ref().is_some_and(|process| process.pid == 70)
                && !json.contains("PLANTED"),
            "{}",
            layout.name
        );
        assert_eq!(
            (settings.root_dir.as_str(), settings.eviction_hard["nodefs.available"]),
            (layout.root_dir, layout.node_threshold)
        );
        assert_eq!(snapshot.runtime_fault.as_ref().unwrap().socket, layout.socket);
        assert_eq!(
            snapshot.cni.need().unwrap().active_file().unwrap().path,
            format!("{}/10-net.conflist", layout.cni_dir)
        );

        // The directory is on this machine's disk, whose state is not what is tested.
        let disk = &mut snapshot.disks.seen_mut().unwrap().filesystems[0];
        disk.available = disk.capacity;
        assert_eq!(nodetend::checks::run(&snapshot).problems(), [], "{}", layout.name);
    }
}

#[test]
fn the_config_overrides_what_is_found() {
    let root = tempfile::tempdir().unwrap();
    lay_out(root.path(), &USUAL);
    let config = root.path().join("config.yaml");
    std::fs::write(
        &config,
        "host: {distribution: EKS, runtimeSocket: 'unix:///run/other.sock', cniDir: /opt/net.d/, kubeletRoot: /data}",
    )
    .unwrap();
    let json = nodetend(
        &[
            "snapshot",
            "--host-root",
            root.path().to_str().unwrap(),
            "--config",
            config.to_str().unwrap(),
        ],
        b"",
    )
    .1;
    let snapshot: Snapshot = serde_json::from_str(&json).unwrap();
    let root_dir = &snapshot.kubelet.need().unwrap().settings.need().unwrap().root_dir;
    let found = [
        &snapshot.host.need().unwrap().distribution,
        &snapshot.runtime_fault.as_ref().unwrap().socket,
        &snapshot.cni.need().unwrap().dir,
        root_dir,
    ];
    assert_eq!(found, ["eks", "/run/other.sock", "/opt/net.d", "/data"]);
}

#[test]
fn a_renamed_k3s_unit_masked_swap_and_an_unused_serving_certificate_are_understood() {
    let root = tempfile::tempdir().unwrap();
    let files = &[
        ("/etc/systemd/system/multi-user.target.wants/k3s-node.service", ""),
        (
            "/etc/systemd/system/k3s-node.service",
            "[Service]\nExecStart=/usr/local/bin/k3s agent --kubelet-arg=max-pods=7",
        ),
        (
            "/etc/fstab",
            "/swap.img none swap sw\nUUID=ab-cd none swap sw\n/dev/sdb2 none swap sw\n",
        ),
        (
            "/var/lib/kubelet/pki/kubelet-server-current.pem",
            "left from when serverTLSBootstrap was on",
        ),
    ];
    lay_out(root.path(), &Layout { files, ..K3S });
    for unit in ["swap.img.swap", r"dev-disk-by\x2duuid-ab\x2dcd.swap"] {
        std::os::unix::fs::symlink("/dev/null", root.path().join("etc/systemd/system").join(unit)).unwrap();
    }
    std::fs::create_dir_all(root.path().join("dev/null")).unwrap();
    let json = nodetend(&["snapshot", "--host-root", root.path().to_str().unwrap()], b"").1;
    let snapshot: Snapshot = serde_json::from_str(&json).unwrap();
    assert_eq!(snapshot.settings().unwrap().max_pods, 7);
    assert_eq!(snapshot.host.need().unwrap().swap_at_boot, ["/dev/sdb2"]);
    assert_eq!(snapshot.kubelet.need().unwrap().certificates.need().unwrap(), &[]);
}

#[test]
fn a_wide_and_too_deep_tree_is_counted_as_far_as_it_goes_and_says_so() {
    let root = tempfile::tempdir().unwrap();
    lay_out(root.path(), &USUAL);
    let data = root.path().join("var/lib/docker");
    std::fs::create_dir_all(data.join("d/".repeat(300))).unwrap();
    (0..1000).for_each(|index| std::fs::create_dir_all(data.join(format!("{index}/inner"))).unwrap());
    let json = nodetend(
        &["snapshot", "--usage", "--host-root", root.path().to_str().unwrap()],
        b"",
    )
    .1;
    let snapshot: Snapshot = serde_json::from_str(&json).unwrap();
    let usage = snapshot.disks.need().unwrap().filesystems[0].usage.need().unwrap();
    let docker = usage
        .entries
        .iter()
        .find(|entry| entry.name == "/var/lib/docker")
        .unwrap();
    // The 200 levels that are entered begin at the mount point, and the entries of the last one still count.
    assert_eq!(docker.size.inodes, 1 + 2000 + 198);
    assert!(usage.partial.as_ref().unwrap().contains("too deep"));
}
