//! A restart returns to the last working settings without an agent, and across a power loss.

use nodetend_lab::faults::{NEW, OLD};
use nodetend_lab::{Deployment, Lab, Node, QUICK, until, until_within};
use serde_json::{Value, json};

use crate::upgrade::{DROP_IN, assert_runs};

const ENVIRONMENT_FILE: &str = "/etc/default/kubelet";
const WATCHDOG_UNIT: &str = "/etc/systemd/system/nodetend-rollback.service";
/// Run by a new kubelet. Without a kubelet, nothing starts the agent's container again.
const KILL_AGENT_AND_EXIT: &str = "kill -KILL $(pgrep -f '^/nodetend run'); touch /root/started; exit 1";

fn approve_plan(node: &Node) -> Value {
    let plan = node.withheld("does not allow kubelet repairs")["plan"].clone();
    node.set("annotations", &json!({"nodetend.io/approve": plan}));
    plan
}

fn lift_halts(lab: &Lab) {
    lab.sh("kubectl -n nodetend delete leases --all");
}

#[track_caller]
fn assert_watchdog_removed(node: &Node) {
    until_within(200, "the watchdog has removed itself", || {
        node.sh("find /etc/systemd/system /var/lib/nodetend -name 'nodetend-rollback*' -o -name rollback")
            .is_empty()
    });
}

#[test]
#[ignore = "long suite"]
fn a_kubelet_that_cannot_start_is_rolled_back_by_a_reset_or_by_undo_without_an_agent() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(&QUICK.replace("slot: 40s", "slot: 10m"), Deployment::WithDrain);
    node.install_treacherous_kubelet("/usr/local/bin/kubelet", KILL_AGENT_AND_EXIT);
    node.write_kubespray_unit();
    let plan = approve_plan(&node);
    until("the new kubelet has failed", || node.has("/root/started"));
    node.sh("sync");
    lab.run(&["reset", "1"]);
    until("the old kubelet is back", || {
        node.succeeds("[ $(readlink /proc/$(systemctl show kubelet -P MainPID)/exe) = /usr/bin/kubelet ]")
    });
    assert_eq!(node.sh("systemctl show kubelet -P NRestarts"), "0");
    assert_watchdog_removed(&node);
    node.repair(1, "rolled_back");
    assert_runs(&node, OLD);

    lift_halts(&lab);
    node.sh("rm /root/started");
    node.set("annotations", &json!({"nodetend.io/approve": plan}));
    until("the new kubelet has failed again", || node.has("/root/started"));
    let undo = format!("undo {}", plan.as_str().unwrap());
    let findings = node.check().of("repair.journal").to_string();
    assert!(findings.contains(DROP_IN) && findings.contains(&undo), "{findings}");
    assert!(node.nodetend(&undo).contains("rolled_back"));
    assert_watchdog_removed(&node);
    node.repair(2, "rolled_back");
    assert_runs(&node, OLD);
}

#[test]
#[ignore = "long suite"]
fn a_pending_proxy_blocks_the_restart_and_a_failed_restart_restores_the_files() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(&format!("{QUICK}  restartWait: 0s\n"), Deployment::WithDrain);
    let original = node.sh(&format!("cat {ENVIRONMENT_FILE}"));
    let edited = format!("{original} --v=3");
    node.write(
        ENVIRONMENT_FILE,
        format!("{edited}\nHTTPS_PROXY=http://bob:PLANTED@127.0.0.1:9\n"),
    );
    node.check().fails("kubelet.restart-pending", &["--v", "HTTPS_PROXY"]);
    node.allow("kubelet", true);
    node.withheld("HTTPS_PROXY has changed");
    assert!(!node.nodetend("snapshot").contains("PLANTED") && !node.object().to_string().contains("PLANTED"));

    // This binary accepts every flag and setting, and then fails to open a device.
    node.sh("sed s,/dev/kmsg,/dev/none,g /lab/new/kubelet >/usr/bin/.new; chmod +x /usr/bin/.new; mv /usr/bin/.new /usr/bin/kubelet");
    node.write(ENVIRONMENT_FILE, &edited);
    let notes = node.repair(1, "rolled_back")["notes"].to_string();
    assert!(notes.contains("/etc/default/.kubelet.nodetend-"), "{notes}");
    assert!(notes.contains("/usr/bin/.kubelet.nodetend-"), "{notes}");
    assert_eq!(node.sh(&format!("cat {ENVIRONMENT_FILE}")), original);
    assert_eq!(node.sh("cat /etc/default/.kubelet.nodetend-*"), edited);
    assert_runs(&node, OLD);
    assert_watchdog_removed(&node);
}

#[test]
#[ignore = "long suite"]
fn install_refuses_during_a_repair_and_the_watchdog_keeps_a_healthy_kubelet() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    let workstation = lab.workstation();
    let config = QUICK.replace("stayUp: 4s", "stayUp: 30s");
    node.write("/etc/nodetend.yaml", &config);
    workstation
        .nodetend(&format!(
            "install --image lab.test/nodetend:1 --config <(echo '{config}')"
        ))
        .expect(0, &[]);
    node.install_like_kubespray();
    approve_plan(&node);
    until("the new kubelet has reported", || node.version() == NEW);
    let kubelet_pid = node.sh("systemctl show kubelet -P MainPID");
    workstation
        .nodetend("install --image lab.test/nodetend:wrong --wait 0")
        .expect(2, &["a repair is running on n1"]);

    lab.sh("kubectl -n nodetend set image daemonset/nodetend nodetend=lab.test/nodetend:wrong");
    assert!(node.has(WATCHDOG_UNIT));
    assert_watchdog_removed(&node);
    assert_eq!(node.history()[0]["outcome"], "running");
    workstation
        .nodetend("install --image lab.test/nodetend:1 --force")
        .expect(0, &[]);
    node.repair(1, "repaired");
    assert_runs(&node, NEW);
    assert_eq!(node.sh("systemctl show kubelet -P MainPID"), kubelet_pid);
}

#[test]
#[ignore = "long suite"]
fn an_undo_whose_kubelet_does_not_stay_up_restores_the_repaired_one() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::WithDrain);
    node.install_like_kubespray();
    let plan = approve_plan(&node);
    node.repair(1, "repaired");
    node.install_treacherous_kubelet("/usr/bin/kubelet", "exit 1");
    node.nodetend(&format!("undo {}", plan.as_str().unwrap()));
    let record = node.repair(2, "undo_failed");
    assert!(
        record["notes"]
            .to_string()
            .contains("restored the last working settings"),
        "{record:#}"
    );
    assert_runs(&node, NEW);
    assert_watchdog_removed(&node);
}
