//! Helm, and a real Prometheus with the shipped alerts and dashboard.

use nodetend_lab::{Deployment, Lab, Node, QUICK, cache, pod, repository, until};
use serde_json::Value;

use crate::prometheus::{self, KERNEL_REPORTS, query};

/// The cordon and the taint of an agent.
const MARK_NODE: &str = "kubectl patch node n1 -p '{\"metadata\": {\"annotations\": {\"nodetend.io/cordoned\": \"0123abcd\"}},
    \"spec\": {\"unschedulable\": true, \"taints\": [{\"key\": \"nodetend.io/problem\", \"effect\": \"NoSchedule\"}]}}'";

/// Whether the Node has no condition, report, cordon or taint of nodetend's.
fn is_cleared(node: &Node) -> bool {
    let mut object = node.object();
    object["metadata"]["managedFields"].take();
    let text = object.to_string();
    let traces = [
        "Nodetend",
        "nodetend.io/report",
        "nodetend.io/cordoned",
        "nodetend.io/problem",
    ];
    !node.cordoned() && !traces.iter().any(|trace| text.contains(trace))
}

#[test]
#[ignore = "long suite"]
fn an_agent_clears_its_node_when_it_is_removed_but_not_in_a_rollout() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::WithDrain);
    let get_transition_time = || node.condition("NodetendCapacityProblem")["lastTransitionTime"].clone();
    until("the condition is settled", || {
        node.condition("NodetendCapacityProblem")["status"] == "False"
    });
    let transition_time = get_transition_time();
    lab.sh(
        "kubectl -n nodetend rollout restart daemonset nodetend; kubectl -n nodetend rollout status daemonset nodetend",
    );
    assert_eq!(get_transition_time(), transition_time);

    let removals = [
        r#"kubectl -n nodetend patch daemonset nodetend -p '{"spec": {"template": {"spec": {"nodeSelector": {"pool": "none"}}}}}'"#,
        "kubectl -n nodetend delete daemonset nodetend",
    ];
    for removal in removals {
        lab.deploy(QUICK, Deployment::WithDrain);
        lab.sh("kubectl annotate node n1 nodetend.io/cordoned=0123abcd; kubectl cordon n1");
        lab.sh(removal);
        until(&format!("the Node is cleared after {removal}"), || is_cleared(&node));
        lab.sh("kubectl -n nodetend delete daemonset nodetend --ignore-not-found");
    }
}

/// The commands of a section of `docs/install.md`.
fn documented(heading: &str) -> String {
    let page = std::fs::read_to_string(repository().join("docs/install.md")).unwrap();
    page.split_once(heading)
        .unwrap()
        .1
        .split_once("```sh\n")
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0
        .to_owned()
}

#[test]
fn helm_installs_upgrades_and_uninstalls_what_prometheus_scrapes() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    let sh = |script: &str| {
        lab.sh(&format!(
            "cd {}; export HOME={}/run IMAGE=lab.test/nodetend:1; {script}",
            repository().display(),
            cache().display()
        ))
    };
    let objects = |manifests: &str| {
        let list = sh(&format!(
            "{manifests} | kubectl create --dry-run=client --validate=false -f - -o json"
        ));
        let mut all: Vec<Value> = serde_json::Deserializer::from_str(&list)
            .into_iter()
            .map(Result::unwrap)
            .collect();
        all.retain(|object| object["kind"] != "Namespace");
        all.sort_by_key(|object| format!("{} {}", object["kind"], object["metadata"]["name"]));
        all
    };
    assert_eq!(
        objects("helm template nodetend manifests -n nodetend --set image=nodetend:0.2.0"),
        objects("kubectl kustomize manifests")
    );

    sh(&documented("## With Helm"));
    until("the agent reports", || {
        node.condition("NodetendDiskProblem")["status"] == "False"
    });
    let pid = node.agent_pid();
    let upgrade = "helm upgrade nodetend manifests -n nodetend --reuse-values";
    let refusal = sh(&format!("! {upgrade} --set config.disk.margn=5% 2>&1"));
    assert!(refusal.contains("unknown key `margn`"), "{refusal}");
    assert!(!sh("kubectl -n nodetend get configmap nodetend -o yaml").contains("margn"));
    std::fs::write(
        lab.file("values.yaml"),
        format!(
            "drain: true\nconfig:\n  custom: {{app: {{log: /var/log/app.log, pattern: out of sockets}}}}\n  disk: {{margin: 30%}}{}",
            QUICK.replace('\n', "\n  ")
        ),
    )
    .unwrap();
    // The kubelet refreshes a mounted ConfigMap at the next change of its pod, or within a minute or so.
    sh(&format!(
        "{upgrade} -f ~/values.yaml; kubectl -n nodetend annotate pods --all refreshed=1"
    ));
    assert_eq!(
        sh("kubectl auth can-i create pods --subresource eviction --as system:serviceaccount:nodetend:nodetend"),
        "yes"
    );
    node.sh("touch /var/log/app.log");
    node.fill("/var/log/syslog", 35);
    node.wait_status("disk.pressure", "fail");
    assert_eq!(node.agent_pid(), pid, "the config is reloaded without a restart");

    prometheus::start(&lab);
    until("the alert fires", || {
        query(r#"ALERTS{alertname="NodetendProblem",alertstate="firing",node="n1",check="disk.pressure"}"#).len() == 1
    });
    // A node in namespaces has no kernel log, so the virtual machine tries that panel.
    prometheus::wait_for_panels(|expression| !expression.contains(KERNEL_REPORTS));

    lab.start(&pod("web", "n1", ""));
    node.allow("network", false);
    node.sh("sysctl -w net.ipv4.ip_forward=0");
    node.repair(1, "repaired");
    // A stopped agent neither lifts the taint nor clears the Node as it ends, so only the chart's hook can.
    node.sh(&format!("kill -STOP {pid}"));
    sh(MARK_NODE);
    sh("helm uninstall nodetend -n nodetend");
    assert!(is_cleared(&node), "{:#}", node.object());
    assert_eq!(
        node.object()["metadata"]["annotations"]["nodetend.io/repair"],
        "network"
    );
    assert_eq!(
        sh("kubectl get clusterroles,serviceaccounts,jobs -A -o name | grep nodetend || true"),
        ""
    );
    sh(&format!(
        "PATH={}/agent:$PATH\n{} --yes",
        cache().display(),
        documented("## Uninstall").trim_end()
    ));
    let mut object = node.object();
    object["metadata"]["managedFields"].take();
    object["status"]["images"].take();
    assert!(
        !object.to_string().to_lowercase().contains("nodetend") && node.is("Ready"),
        "{object:#}"
    );
    assert_eq!(
        lab.list("/apis/coordination.k8s.io/v1/namespaces/nodetend/leases"),
        [] as [serde_json::Value; 0]
    );
    assert!(node.file("/var/lib/nodetend/journal").exists());
}
