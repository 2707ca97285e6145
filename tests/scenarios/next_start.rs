//! The way back from a restart, beyond the kubelet's flags and config. Each verdict is held against a real restart.

use nodetend_lab::faults::{NEW, OLD};
use nodetend_lab::{Lab, Node, pod, until};

use crate::kubelet::starts;

const CHECK: &str = "kubelet.next-start";
const CONFIG: &str = "/etc/containerd/config.toml";
const RUNTIME_UNIT: &str = "/usr/lib/systemd/system/containerd.service";
const KUBELET_UNIT: &str = "/usr/lib/systemd/system/kubelet.service";
const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf";

fn runtime_starts(node: &Node) -> bool {
    node.succeeds(
        "systemctl stop containerd || :; systemctl daemon-reload; systemctl reset-failed containerd || :
         timeout 60 systemctl start containerd; ctr plugins ls | grep -E 'grpc.v1 +cri .* ok'",
    )
}

#[track_caller]
fn passes(node: &Node) {
    let findings = node.check();
    assert_eq!(findings.of(CHECK)["status"], "pass", "{:#}", findings.of(CHECK));
}

/// The "By hand" lines of all its findings, which have to hold each of `parts`.
#[track_caller]
pub fn advice(node: &Node, parts: &[&str]) -> String {
    let findings = node.check();
    findings.fails(CHECK, parts);
    let all = findings.of(CHECK)["findings"].as_array().unwrap();
    let lines = all.iter().flat_map(|finding| finding["fix"].as_array().unwrap());
    lines.map(|line| line.as_str().unwrap()).collect::<Vec<_>>().join("\n")
}

/// Breaks the file `$f`, sees it named and the start fail, and puts it back.
#[track_caller]
fn stops(node: &Node, start: fn(&Node) -> bool, file: &str, harm: &str, words: &str) {
    node.sh(&format!("f={file}; cp -a $f /root/saved; {harm}"));
    advice(node, &[file.rsplit('/').next().unwrap(), words]);
    assert!(!start(node), "{file}: {harm}");
    node.sh(&format!("rm -f {file}; mv /root/saved {file}"));
    assert!(start(node), "{file}: {harm}");
}

/// The same for a fault that the finding's own commands mend.
#[track_caller]
fn stops_until_advice_is_pasted(node: &Node, start: fn(&Node) -> bool, harm: &str, words: &str) {
    node.sh(harm);
    let commands = advice(node, &[words]);
    assert!(!start(node), "{harm}");
    node.sh(&commands);
    assert!(start(node), "{commands}");
}

#[test]
fn every_verdict_on_the_runtimes_next_start_is_what_containerd_then_does() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.start(&pod("web", "n1", ""));
    passes(&node);
    runtime_config(&node);
    runtime_unit_and_files(&node);
    what_only_a_boot_shows(&node);
    defaults_take_over(&node);
}

fn runtime_config(node: &Node) {
    let stops = |harm: &str, words: &str| stops(node, runtime_starts, CONFIG, harm, words);
    stops("echo 'oops = [' >>$f", "it says: failed to");
    stops("sed -i '1a oom_score = \"low\"' $f", "it says: failed to");
    stops(
        "sed -i '1a disabled_plugins = [\"io.containerd.grpc.v1.cri\"]' $f",
        "disabled_plugins has",
    );
    stops(
        "sed -i '1a imports = [\"gone.toml\"]' $f",
        "/etc/containerd/gone.toml: it does not exist",
    );

    // Root alone can read these, and a pattern may match nothing.
    node.sh(&format!(
        "umask 077; mkdir /etc/containerd/more; head -1 {CONFIG} >/etc/containerd/more/a.toml; chmod 600 {CONFIG}
         sed -i '1a imports = [\"/etc/containerd/more/*.toml\", \"/nowhere/*.toml\"]\\nno_such_key = 1' {CONFIG}"
    ));
    passes(node);
    assert!(runtime_starts(node));
    self::stops(
        node,
        runtime_starts,
        "/etc/containerd/more/a.toml",
        "echo '[[' >>$f",
        "it says: failed to",
    );
}

fn runtime_unit_and_files(node: &Node) {
    let stops = |file: &str, harm: &str, words: &str| stops(node, runtime_starts, file, harm, words);
    stops(
        "/usr/bin/containerd",
        "rm $f; echo garbage >$f; chmod +x $f",
        "is not a program",
    );
    stops(RUNTIME_UNIT, "rm $f", "its unit file is gone");
    stops(RUNTIME_UNIT, "echo garbage >$f", "it has no ExecStart");
    let pasted = |harm: &str, words: &str| stops_until_advice_is_pasted(node, runtime_starts, harm, words);
    pasted(
        "chmod -x /usr/bin/containerd",
        "/usr/bin/containerd: it is not executable",
    );
    pasted("systemctl mask containerd", "containerd.service is masked");
    pasted(
        "d=/var/lib/containerd; mount --bind $d $d; mount -o remount,bind,ro $d",
        "/var/lib/containerd, where containerd writes when it starts, is read-only",
    );

    // containerd would trip over the damage at its next transaction, so it is stopped first.
    let database = "/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db";
    node.sh("systemctl stop containerd");
    stops(
        database,
        "dd if=/dev/zero of=$f bs=8k count=1 conv=notrunc",
        "both headers",
    );
    passes(node);
}

/// The virtual machine has the reboot. Here the findings come, and go with their own advice.
fn what_only_a_boot_shows(node: &Node) {
    node.sh(
        "echo 'UUID=0bad /data ext4 defaults 0 2' >>/etc/fstab; echo net.ipv4.ip_forward=0 >/etc/sysctl.d/99-cis.conf
             rm /etc/systemd/system/multi-user.target.wants/{containerd,kubelet}.service",
    );
    let parts = [
        "UUID=0bad at /data without nofail",
        "99-cis.conf sets net.ipv4.ip_forward to 0",
        "containerd.service is disabled",
        "kubelet.service is disabled",
    ];
    node.sh(&advice(node, &parts));
    passes(node);
}

fn defaults_take_over(node: &Node) {
    node.sh(&format!("rm {CONFIG}"));
    advice(
        node,
        &[
            CONFIG,
            "the sandbox image from lab.test/pause:1 to registry.k8s.io/pause",
        ],
    );
    assert!(runtime_starts(node));
    node.lab.create(&pod("late", "n1", ""));
    until("a new pod fails for want of that image", || {
        let events = node
            .lab
            .list("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3Dlate");
        events
            .iter()
            .any(|event| event["message"].to_string().contains("registry.k8s.io/pause"))
    });
}

#[test]
fn the_files_that_a_kubelet_opens_at_its_start_are_judged_as_it_does() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    let stops = |file: &str, harm: &str, words: &str| stops(&node, starts, file, harm, words);
    stops("/etc/kubernetes/kubelet.conf", ": >$f", "names no current context");
    stops("/dev/kmsg", "rm $f", "does not exist");
    stops(KUBELET_UNIT, r"printf '\xff\n' >>$f", "is not UTF-8");
    stops(KUBELET_UNIT, "rm $f", "its unit file is gone");
    let library = node.sh("ldd /usr/bin/kubelet | awk '/libresolv/ {print $3}' | xargs realpath");
    stops(&library, "rm $f", "/usr/bin/kubelet needs it");

    let pasted = |harm: &str, words: &str| stops_until_advice_is_pasted(&node, starts, harm, words);
    pasted(
        "rm /var/lib/kubelet/pki/kubelet.key",
        "kubelet.key: it does not exist, but",
    );
    pasted(
        "sed -i 's/entries/entriez/' /var/lib/kubelet/allocated_pods_state",
        "allocated_pods_state: this checkpoint is damaged",
    );

    node.sh(&format!("mv {DROP_IN} /root/saved; rm /etc/machine-id"));
    advice(&node, &["the next start has no --kubeconfig", DROP_IN]);
    node.sh(&format!("mv /root/saved {DROP_IN}"));
    passes(&node);
    assert!(starts(&node));
    a_wrapper_is_followed(&node);
}

fn a_wrapper_is_followed(node: &Node) {
    let wrapper = "/usr/local/bin/start-node";
    node.write(
        wrapper,
        "#!/bin/sh\nset -e\nBIN=/usr/bin\nexec $BIN/kubelet --v=1 \"$@\"\n",
    );
    node.sh(&format!(
        "chmod +x {wrapper}; sed -i 's|=/usr/bin/kubelet|={wrapper}|' {DROP_IN}"
    ));
    passes(node);
    assert!(starts(node));
    stops(
        node,
        starts,
        wrapper,
        "sed -i 's/--v=1/--network-plugin=cni/' $f",
        "flag --network-plugin",
    );

    node.install_like_kubespray();
    let old = format!("through {wrapper}, starts /usr/bin/kubelet ({OLD}), but /usr/local/bin/kubelet is {NEW}");
    assert!(node.check().fails("kubelet.exec-start", &[&old])["repair"].is_null());
}
