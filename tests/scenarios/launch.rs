//! `--launch`, on a cluster that has never seen nodetend.

use nodetend_lab::{Lab, Workstation, pod, until};

const LAUNCH: &str = "--launch --image lab.test/nodetend:1";

fn leftovers(lab: &Lab) -> String {
    lab.sh("kubectl get jobs,pods -n kube-system -o name")
}

#[test]
fn one_command_names_three_faults_without_an_agent_and_leaves_nothing() {
    let lab = Lab::with_nodes(2, &[]);
    let (first, second) = (lab.node(1), lab.node(2));
    let laptop = lab.workstation();
    // A fault has to be older than these waits.
    let config = "--config <(echo 'timing: {grace: 5s, settle: 2s, sourceDeadline: 10s}')";
    lab.start(&pod("before", "n1", ""));
    lab.stop("before");
    first.rejoin();
    first.restart_flanneld();
    first.install_like_kubespray();
    second.fill("/var/log/syslog", 10);
    until("the kubelet refuses ordinary pods", || second.tainted());

    let objects = || {
        lab.sh("kubectl get -A -o name namespaces,serviceaccounts,configmaps,clusterroles,clusterrolebindings,leases,jobs; kubectl get nodes -o json | grep -ci nodetend.io || true")
    };
    let before = objects();
    laptop.nodetend("fleet").expect(
        2,
        &["could not be seen from inside", "Next: kubectl nodetend fleet --launch"],
    );
    let fleet = laptop.nodetend(&format!("fleet {LAUNCH} {config}"));
    fleet.expect(
        1,
        &[
            "2 seen through 2 pods",
            "network.bridge-address",
            "kubelet.exec-start",
            "disk.pressure",
            "/var/log/syslog",
        ],
    );
    assert_eq!(leftovers(&lab), "");
    assert_eq!(objects(), before);
    for node in [&first, &second] {
        assert!(!node.has("/var/lib/nodetend") && !node.has("/run/nodetend"));
    }

    laptop
        .nodetend(&format!("node n2 {LAUNCH} {config}"))
        .expect(1, &["What fills", "/var/log/syslog"]);
    first.sh("echo 'maxPods: many' >>/etc/kubernetes/kubelet-config.yaml");
    laptop.nodetend("preflight").expect(2, &["no agent has reported there"]);
    let preflight = laptop.nodetend(&format!("preflight -l kubernetes.io/hostname=n1 {LAUNCH} {config}"));
    preflight.expect(1, &["Will not survive a restart", "kubelet-config.yaml", "1 of 1 node"]);

    a_node_that_cannot_be_reached_is_named(&laptop);
    nothing_is_left_after_an_interrupt_or_a_kill(&laptop);
}

fn a_node_that_cannot_be_reached_is_named(laptop: &Workstation) {
    let unreached = laptop.nodetend("fleet --only capacity --launch --image lab.test/missing:1 --parallel 1");
    unreached.expect(
        2,
        &["No pod could look at these nodes", "n1: ", "n2: ", "lab.test/missing:1"],
    );
    laptop.lab.sh(
        "kubectl create namespace strict; kubectl label namespace strict pod-security.kubernetes.io/enforce=baseline",
    );
    laptop
        .nodetend(&format!("node n1 {LAUNCH} --launch-namespace strict"))
        .expect(2, &["violates PodSecurity"]);
    laptop
        .nodetend(&format!("node n1 {LAUNCH} --launch-namespace none"))
        .expect(2, &["cannot start Jobs in the namespace none"]);
    assert_eq!(leftovers(laptop.lab), "");
}

fn nothing_is_left_after_an_interrupt_or_a_kill(laptop: &Workstation) {
    // A stopped kubelet keeps the pod Pending, so the signal finds the command waiting.
    laptop.lab.node(1).sh("kill -STOP $(pidof kubelet)");
    let signalled = |signal: &str, timeout: &str| {
        laptop.shell(&format!(
            "set -m; kubectl-nodetend node n1 {LAUNCH} --timeout {timeout} & command=$!
             until kubectl get pods -n kube-system -o name | grep -q look; do kill -0 $command || exit 9; sleep 0.2; done
             kill -{signal} $command; wait $command"
        ))
    };
    signalled("INT", "3m").expect(2, &["interrupted"]);
    assert_eq!(leftovers(laptop.lab), "");
    signalled("KILL", "8s").expect(137, &[]);
    assert!(leftovers(laptop.lab).contains("job"));
    until("the cluster removes what a killed command has left", || {
        leftovers(laptop.lab).is_empty()
    });
}
