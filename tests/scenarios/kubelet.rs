//! "Will this node survive its next restart?" Each verdict is held against what the real kubelet then does.

use nodetend_lab::faults::NEW;
use nodetend_lab::{Deployment, Lab, Node, QUICK, pod, until};

const CONFIG: &str = "/etc/kubernetes/kubelet-config.yaml";
const DROP_INS: &str = "/etc/kubernetes/more";
const SAVE: &str = "cp -a /etc/kubernetes /etc/default /etc/containerd /etc/systemd/system/kubelet.service.d /root";
const RESTORE: &str = "umount /proc/swaps 2>/dev/null || :; : >/etc/fstab; rm -rf /etc/systemd/system/kubelet.service.d /var/lib/kubelet/pki/kubelet-client*
    cp -a /root/{kubernetes,default,containerd} /etc; cp -a /root/kubelet.service.d /etc/systemd/system";
const SWAP_ON: &str = "printf 'Filename Type Size Used Priority\\n/swapfile file 1024 0 -2\\n' >/run/swaps; mount --bind /run/swaps /proc/swaps";

/// Restarts the kubelet, and says whether it came up and stayed.
pub fn starts(node: &Node) -> bool {
    if !node.succeeds(
        "systemctl daemon-reload; systemctl stop kubelet; systemctl reset-failed kubelet; systemctl start kubelet",
    ) {
        return false;
    }
    let mut healthy = 0;
    let mut crashed = false;
    until("the kubelet is healthy or has crashed", || {
        crashed = node.sh("systemctl show kubelet -P NRestarts") != "0";
        healthy += u8::from(node.succeeds("curl -fs 127.0.0.1:10248/healthz"));
        crashed || healthy == 4
    });
    !crashed
}

fn flag(flag: &str) -> String {
    format!("sed -i 's|$| {flag}|' /etc/default/kubelet")
}

fn setting(setting: &str) -> String {
    format!("echo '{setting}' >>{CONFIG}")
}

fn unit_drop_in(lines: &str) -> String {
    format!("printf '[Service]\\n{lines}\\n' >/etc/systemd/system/kubelet.service.d/20-more.conf")
}

/// A file for `--config-dir` that root alone can read, which starts with these lines of the main config.
fn config_drop_in(header_lines: &str, setting: &str) -> String {
    format!(
        "(umask 077; mkdir -p {DROP_INS}; {{ sed -n {header_lines}p {CONFIG}; echo '{setting}'; }} >{DROP_INS}/more.conf)"
    )
}

/// Makes a change, compares the verdict with what the kubelet then does, and takes the change back.
#[track_caller]
fn judge(node: &Node, change: &str, obstacle: Option<&str>) {
    node.sh(change);
    let findings = node.check();
    if let Some(text) = obstacle {
        findings.fails("kubelet.next-start", &[text]);
    } else {
        let check = findings.of("kubelet.next-start");
        assert_eq!(check["status"], "pass", "{change}: {check:#}");
    }
    assert_eq!(starts(node), obstacle.is_none(), "{change}");
    node.sh(RESTORE);
    assert!(starts(node));
}

#[track_caller]
fn stops(node: &Node, change: &str, obstacle: &str) {
    judge(node, change, Some(obstacle));
}

#[track_caller]
fn works(node: &Node, change: &str) {
    judge(node, change, None);
}

/// One cluster serves every case, since booting one is slow.
#[test]
fn every_verdict_on_the_next_start_is_what_the_kubelet_then_does() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    node.sh(SAVE);
    command_lines(&node);
    settings(&node);
    config_drop_ins(&node);
    unit_and_host(&node);
    reboot(&node);
}

fn command_lines(node: &Node) {
    let removed = flag("--container-runtime=remote --network-plugin cni");
    stops(node, &removed, "flag --network-plugin from /etc/default/kubelet");
    works(
        node,
        &flag("--container-runtime-endpoint=unix:///run/containerd/containerd.sock --"),
    );
    stops(node, &flag("--max-pods=many"), "flag --max-pods");
    stops(
        node,
        &flag("--node-ip"),
        "flag --node-ip from /etc/default/kubelet (it needs a value)",
    );
    stops(node, &flag("-- --max-pods=60"), "unknown command");
    stops(
        node,
        &flag("--max-pods=60 # more pods"),
        "command line from /etc/default/kubelet (unknown command #",
    );
    stops(
        node,
        &flag("--node-labels=node-role.kubernetes.io/worker=true"),
        "flag --node-labels",
    );

    node.sh(&flag("--hostname-override --max-pods=60"));
    let check = node.check().of("kubelet.next-start").clone();
    assert!(
        check["status"] == "unknown" && check.to_string().contains("takes the next flag"),
        "{check:#}"
    );
    node.sh(RESTORE);
}

fn settings(node: &Node) {
    let removed_gate = setting("featureGates: {CSIMigration: true}");
    stops(
        node,
        &removed_gate,
        "feature gate CSIMigration from /etc/kubernetes/kubelet-config.yaml",
    );
    works(
        node,
        &setting("featureGates: {GracefulNodeShutdown: true}\n---\nmaxPods: [1"),
    );
    let too_low = setting("imageGCHighThresholdPercent: 70");
    stops(node, &too_low, "80 must be less than imageGCHighThresholdPercent");
    stops(
        node,
        &setting("maxPods: \"250\""),
        "cannot unmarshal string into Go struct field KubeletConfiguration.maxPods",
    );
    stops(
        node,
        &setting("evictionSoft: {nodefs.available: 1%}"),
        "has no grace period for nodefs.available",
    );
    settings_that_fail_late(node);
    let unusual = setting("noSuchKey: 1\nlogging: {format: json, verbosity: 4}");
    works(node, &format!("chmod 600 {CONFIG}; {unusual}"));
    stops(node, &setting("maxPods: [1"), "kubelet-config.yaml: line");
    stops(node, &format!("rm {CONFIG}"), "kubelet-config.yaml: it does not exist");
    let on_windows = format!("sed -i 's/$/\\r/; 1s/^/\\xef\\xbb\\xbf# saved on Windows\\r\\n/' {CONFIG}");
    works(node, &format!("{on_windows}; sed -i 's/$/\\r/' /etc/default/kubelet"));

    let mut aliases = vec!["a0: &a0 [x]".to_owned()];
    for level in 1..=12 {
        let below = vec![format!("*a{}", level - 1); 9].join(", ");
        aliases.push(format!("a{level}: &a{level} [{below}]"));
    }
    stops(node, &setting(&aliases.join("\n")), "excessive aliasing");
}

/// The kubelet's own validation lets these through.
fn settings_that_fail_late(node: &Node) {
    stops(node, &setting("tlsMinVersion: TLS1.2"), "tlsMinVersion is TLS1.2");
    stops(node, &flag("--tls-cipher-suites=AES128-SHA"), "AES128-SHA");
    stops(node, &setting("cgroupRoot: /kube"), "no such cgroup");
    let fitting = "tlsMinVersion: VersionTLS12\ntlsCipherSuites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]\n\
                   kubeReserved: {memory: 100Mi}\ncgroupRoot: /";
    works(node, &setting(fitting));

    // It answers as healthy for a moment before it fails on this one.
    node.sh(&setting("kubeReserved: {memory: 500Ti}"));
    node.check().fails("kubelet.next-start", &["kubeReserved and"]);
    node.sh("systemctl restart kubelet");
    until("the kubelet has crashed", || {
        node.sh("systemctl show kubelet -P NRestarts") != "0"
    });
    node.sh(RESTORE);
    assert!(starts(node));
}

/// Neither file can be judged without the other.
fn config_drop_ins(node: &Node) {
    let main = format!(
        "{}; {}",
        setting("imageGCHighThresholdPercent: 75"),
        flag(&format!("--config-dir={DROP_INS}"))
    );
    let with_low = |low: u8| {
        format!(
            "{main}; {}",
            config_drop_in("1,2", &format!("imageGCLowThresholdPercent: {low}"))
        )
    };
    works(node, &with_low(60));
    stops(node, &with_low(78), "78 must be less than");
    let unversioned = config_drop_in("2", "imageGCLowThresholdPercent: 60");
    stops(
        node,
        &format!("{main}; {unversioned}"),
        "/etc/kubernetes/more/more.conf, unknown apiVersion/kind",
    );
}

fn unit_and_host(node: &Node) {
    stops(
        node,
        &unit_drop_in("EnvironmentFile=/etc/kubernetes/gone.env"),
        "gone.env: it does not exist",
    );
    stops(node, &unit_drop_in("ExecStart=/usr/bin/kubelet"), "2 ExecStart lines");
    works(node, SWAP_ON);
    stops(
        node,
        &format!("{SWAP_ON}; sed -i /failSwapOn/d {CONFIG}"),
        "swap is on (/swapfile)",
    );
    if node.file("/sys/fs/cgroup/cgroup.controllers").exists() {
        works(node, &setting("failCgroupV1: true"));
    } else {
        stops(node, &setting("failCgroupV1: true"), "this host uses cgroup v1");
    }
    let pinned = setting("cpuManagerPolicy: static\nreservedSystemCPUs: \"0\"");
    stops(node, &pinned, "cpu_manager_state holds the policy none");
    let checkpoint = "/var/lib/kubelet/memory_manager_state";
    node.sh(&format!(": >{checkpoint}"));
    node.check()
        .fails("kubelet.next-start", &["this checkpoint is damaged"]);
    assert!(!starts(node));
    node.sh(&format!("rm {checkpoint}"));
    assert!(starts(node));
}

/// The reboot is played: swap comes on, and systemd starts what is enabled.
fn reboot(node: &Node) {
    node.sh(&format!(
        "echo '/swapfile none swap sw 0 0' >/etc/fstab; sed -i /failSwapOn/d {CONFIG}"
    ));
    node.sh("systemctl disable kubelet; systemctl daemon-reload");
    node.check().fails(
        "kubelet.next-start",
        &["/etc/fstab turns on swap", "kubelet.service is disabled"],
    );
    assert!(!node.succeeds("systemctl stop kubelet; systemctl start multi-user.target; systemctl is-active kubelet"));
    node.sh(SWAP_ON);
    assert!(!starts(node));
}

#[test]
fn certificates_and_the_runtime_are_named_as_the_cause() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    node.sh(SAVE);
    let issue = |days: i32| {
        lab.sh(&format!(
            "cd {}/run; openssl req -new -key api.key -subj /O=system:nodes/CN=system:node:n1 | openssl x509 -req -CA ca.crt -CAkey ca.key -days {days} -extfile <(echo extendedKeyUsage=clientAuth); cat api.key",
            nodetend_lab::cache().display()
        )) + "\n"
    };
    node.write("/root/expired.pem", issue(-1));
    node.write("/var/lib/kubelet/pki/kubelet-client-current.pem", issue(300));
    node.sh(&format!(
        "pem=$(base64 -w0 /root/expired.pem); sed -i \"s|token: [^}}]*|client-certificate-data: $pem, client-key-data: $pem|\" /etc/kubernetes/kubelet.conf
         echo 'rotateCertificates: true' >>{CONFIG}; sed -i 's|$| --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf|' /etc/default/kubelet"
    ));
    node.check().fails(
        "kubelet.certificates",
        &[
            "/etc/kubernetes/kubelet.conf expired",
            "ignores the rotated /var/lib/kubelet/pki/kubelet-client-current.pem",
        ],
    );
    assert!(!starts(&node));
    // The fix that the finding gives.
    let current = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    node.sh(&format!("sed -i 's|client-certificate-data: [^}}]*|client-certificate: {current}, client-key: {current}|' /etc/kubernetes/kubelet.conf"));
    assert!(starts(&node));
    let findings = node.check();
    assert!(
        findings.of("kubelet.certificates")["status"] == "pass"
            && findings.of("kubelet.version-skew")["status"] == "pass"
    );

    node.sh(&format!("rm {current}"));
    node.check().fails("kubelet.next-start", &[current, "does not exist"]);
    assert!(!starts(&node));

    node.sh(&format!("{RESTORE}; sed -i '1a disabled_plugins = [\"io.containerd.grpc.v1.cri\"]' /etc/containerd/config.toml; systemctl restart containerd"));
    node.check()
        .fails("kubelet.runtime", &["disabled_plugins in /etc/containerd/config.toml"]);
    assert!(!starts(&node));
    until("the runtime is given as the cause", || {
        node.check().first("kubelet.service")["caused_by"] == "kubelet.runtime"
    });

    node.sh(&format!("{RESTORE}; systemctl restart containerd"));
    another_cgroup_driver_is_a_fault_unless_the_runtime_announces_its_own(&node);

    node.write(
        "/etc/nodetend.yaml",
        QUICK.replace("sourceDeadline: 10s", "sourceDeadline: 3s"),
    );
    node.sh("systemctl kill --kill-who=main -s STOP containerd");
    node.check().fails("kubelet.runtime", &["does not answer"]);
}

fn another_cgroup_driver_is_a_fault_unless_the_runtime_announces_its_own(node: &Node) {
    node.sh(&format!(
        "sed -i s/cgroupfs/systemd/ {CONFIG}; systemctl restart kubelet"
    ));
    if node.sh("containerd --version").contains("containerd/v2") {
        node.lab.start(&pod("unharmed", "n1", ""));
        assert_eq!(node.check().of("kubelet.runtime")["status"], "pass");
        return;
    }
    until("the mismatch is found", || {
        let result = node.check().of("kubelet.runtime").to_string();
        result.contains("uses the systemd cgroup driver")
    });
    assert!(node.check().fails("kubelet.runtime", &["containerd uses cgroupfs"])["repair"].is_null());
}

#[test]
fn a_pending_restart_waits_and_runs_only_if_the_next_start_would_work() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    node.sh(&format!(
        "mkdir {DROP_INS}; {}",
        flag(&format!("--config-dir={DROP_INS}"))
    ));
    assert!(starts(&node));
    lab.deploy(&format!("{QUICK}  restartWait: 8s\n"), Deployment::WithDrain);
    node.allow("kubelet", false);
    until("every check has a verdict", || node.quiet());
    node.sh(&format!("echo '# only a comment' >>{CONFIG}"));
    assert_eq!(
        node.check().of("kubelet.restart-pending")["findings"],
        serde_json::json!([])
    );

    node.sh("sed -i 's/$/ --container-runtime=remote/' /etc/default/kubelet");
    node.withheld("kubelet.next-start does not pass");
    node.check().fails(
        "kubelet.restart-pending",
        &["--container-runtime unset to a value that is not shown (/etc/default/kubelet)"],
    );
    node.sh("sed -i 's/ --container-runtime=remote//' /etc/default/kubelet");

    node.sh(&config_drop_in("2", "maxPods: 150"));
    node.withheld("unknown apiVersion/kind");
    node.sh("mount --rbind /var/lib/kubelet /var/lib/kubelet; mount -o remount,bind,ro /var/lib/kubelet");
    node.sh(&config_drop_in("1,2", "maxPods: 150"));
    node.withheld("/var/lib/kubelet, where the kubelet writes when it starts, is read-only");
    node.sh(&format!("mount -o remount,bind,rw /var/lib/kubelet; touch {CONFIG}"));
    node.withheld("an upgrade may be under way");
    node.check().fails("kubelet.restart-pending", &["maxPods 110 to 150"]);
    node.repair(1, "repaired");
    until("the setting has taken effect", || {
        node.object()["status"]["allocatable"]["pods"] == "150"
    });

    node.sh("cp /lab/new/kubelet /usr/bin/.new; mv /usr/bin/.new /usr/bin/kubelet");
    node.withheld("does not allow disruptive repairs");
    node.check().fails(
        "kubelet.restart-pending",
        &[&format!("/usr/bin/kubelet was replaced by {NEW}")],
    );
    node.allow("kubelet", true);
    node.repair(2, "repaired");
    assert!(node.version() == NEW && !node.cordoned());
    a_failed_disk_withholds_the_restart(&node);
}

/// Comes last, since the disk does not recover.
fn a_failed_disk_withholds_the_restart(node: &Node) {
    node.sh("mount -o remount,abort /var");
    assert!(!node.succeeds("touch /var/lib/kubelet/new"));
    node.sh(&config_drop_in("1,2", "maxPods: 60"));
    node.withheld("is read-only");
    assert!(!starts(node));
}

/// k3s is not packaged. Here a real kubelet and containerd run under its names, paths and thresholds.
#[test]
fn a_node_laid_out_like_k3s_is_recognised_without_flags() {
    let lab = Lab::bare(&[]);
    let node = lab.boot(1, &[]);
    let agent = "/var/lib/rancher/k3s/agent";
    let thresholds = "--eviction-hard=imagefs.available<5%%,nodefs.available<5%% --eviction-minimum-reclaim=imagefs.available=10%%,nodefs.available=10%%";
    let command = format!(
        "/usr/local/bin/k3s --config={CONFIG} --kubeconfig={agent}/kubelet.kubeconfig --container-runtime-endpoint=unix:///run/k3s/containerd/containerd.sock {thresholds}"
    );
    node.write(
        "/etc/systemd/system/k3s-agent.service",
        format!(
            "[Service]\nExecStart={command}\nRestart=always\nRestartSec=1\n[Install]\nWantedBy=multi-user.target\n"
        ),
    );
    let network = serde_json::json!({"cniVersion": "0.3.1", "name": "cbr0", "plugins": [{"type": "flannel", "delegate": {"isDefaultGateway": true, "forceAddress": true}}]});
    node.write(
        &format!("{agent}/etc/cni/net.d/10-flannel.conflist"),
        network.to_string(),
    );
    // k3s has flannel inside, so no process of that name stays.
    node.start_flanneld_unit("10.244.0.0/16");
    node.sh("systemctl stop flanneld; rm /etc/systemd/system/flanneld.service");
    node.sh(&format!(
        "systemctl disable --now kubelet containerd; mv /usr/bin/kubelet /usr/local/bin/k3s; mv /etc/kubernetes/kubelet.conf {agent}/kubelet.kubeconfig
         rm -r /usr/lib/systemd/system/kubelet.service /etc/systemd/system/kubelet.service.d; mkdir {agent}/etc/containerd
         sed 's,/etc/cni,{agent}&,' /etc/containerd/config.toml >{agent}/etc/containerd/config.toml; rm /etc/containerd/config.toml
         systemd-run -q -p Delegate=yes containerd -c {agent}/etc/containerd/config.toml -a /run/k3s/containerd/containerd.sock --root {agent}/containerd --state /run/k3s/containerd
         systemctl daemon-reload; systemctl enable --now k3s-agent"
    ));
    node.wait_ready();
    lab.deploy(QUICK, Deployment::Plain);
    lab.start(&pod("web", "n1", ""));
    until("every check has a verdict", || node.quiet());
    assert!(node.nodetend("check").contains("k3s layout"));
    for check in [
        "network.bridge-address",
        "network.vxlan-address",
        "kubelet.runtime",
        "kubelet.service",
        "disk.image-gc",
    ] {
        assert!(node.checks_with("pass").contains(&check.to_owned()), "{check}");
    }

    // Incident 2: pressure starts under 5%, and the minimum reclaim holds it up to 15%.
    node.fill("/var/log/syslog", 3);
    until("the kubelet taints the Node", || node.tainted());
    node.sh("truncate -s -70M /var/log/syslog");
    node.check().fails(
        "disk.pressure",
        &["available<5% (hard", "the kubelet holds DiskPressure until"],
    );
    nodetend_lab::holds(22, "the kubelet holds it indeed", || node.tainted());
    node.sh("rm /var/log/syslog");
    until("the taint lifts", || !node.tainted());
}
