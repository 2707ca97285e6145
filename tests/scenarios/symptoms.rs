//! Faults that only their symptom shows: a Node that is not Ready, a pod that does not start, a kubelet that is cut off.

use nodetend_lab::{Deployment, Lab, Node, QUICK, pod, until};
use serde_json::{Value, json};

const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/20-fault.conf";

/// Waits until a single `check`, with the kubelet's credentials, fails with each of `parts`. Returns the finding.
#[track_caller]
fn named(node: &Node, check: &str, parts: &[&str]) -> Value {
    let mut finding = Value::Null;
    until(&format!("{check} names {parts:?}"), || {
        let output = node.output("/lab/agent/nodetend --config /etc/nodetend.yaml check --output json");
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(!printed.contains("PLANTED"), "{printed}");
        let findings = nodetend_lab::Findings(serde_json::from_str(&printed).unwrap());
        finding = findings.first(check).clone();
        parts.iter().all(|part| finding.to_string().contains(part))
    });
    finding
}

fn paste(node: &Node, finding: &Value) {
    for line in finding["fix"].as_array().unwrap() {
        node.sh(line.as_str().unwrap());
    }
}

#[track_caller]
fn recovers(node: &Node) {
    until("a single check finds nothing", || {
        node.succeeds("/lab/agent/nodetend --config /etc/nodetend.yaml check")
    });
}

fn remove_pod(lab: &Lab, name: &str) {
    lab.sh(&format!("kubectl delete pod {name} --force --grace-period=0"));
}

#[test]
fn a_pod_that_cannot_start_names_what_the_node_lacks() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::Plain);
    until("every check has a verdict", || node.quiet());
    pods_with_faults_of_their_own_are_not_the_nodes(&node);

    node.sh("mv /etc/hosts /root");
    lab.create(&pod("no-hosts", "n1", ""));
    named(
        &node,
        "kubelet.pod-start",
        &["1 pod cannot get a sandbox", "open /etc/hosts"],
    );
    until("the DaemonSet's agent quotes the error", || {
        let message = node.condition("NodetendKubeletProblem")["message"].to_string();
        message.contains("open /etc/hosts")
    });
    node.sh("mv /root/hosts /etc");
    remove_pod(&lab, "no-hosts");

    let containers = "/var/lib/containerd/io.containerd.grpc.v1.cri/containers";
    node.sh(&format!("mount --bind -o ro {containers} {containers}"));
    lab.create(&pod("read-only", "n1", ""));
    named(
        &node,
        "kubelet.pod-start",
        &["cannot get a container", containers, "read-only"],
    );
    node.sh(&format!("umount -l {containers}"));
    remove_pod(&lab, "read-only");
    until("the finding clears", || node.quiet());

    node.sh("mv /etc/cni/net.d/* /root");
    let finding = named(
        &node,
        "kubelet.ready",
        &["the kubelet says", "cni plugin not initialized"],
    );
    assert_eq!(finding["caused_by"], "network.cni-config");
    node.wait_status("kubelet.ready", "fail");

    node.sh("echo '[' >>/etc/containerd/config.toml; systemctl restart containerd || true");
    named(&node, "kubelet.runtime", &["its last error", "TOML"]);
}

fn pods_with_faults_of_their_own_are_not_the_nodes(node: &Node) {
    let lab = node.lab;
    let sysctl = json!({"sysctls": [{"name": "net.ipv4.ip_local_port_range", "value": "none"}]});
    let faults = [
        (
            "image",
            "/spec/containers/0/image",
            json!("lab.test/missing:1"),
            "Failed to pull",
        ),
        (
            "command",
            "/spec/containers/0/command",
            json!(["/missing"]),
            "stat /missing",
        ),
        (
            "secret",
            "/spec/volumes/0",
            json!({"name": "scratch", "secret": {"secretName": "missing"}}),
            "FailedMount",
        ),
        ("kernel", "/spec/securityContext", sysctl, "FailedCreatePodSandBox"),
    ];
    for (name, field, value, _) in &faults {
        let mut object = pod(name, "n1", "");
        object["spec"]["securityContext"] = json!({});
        *object.pointer_mut(field).unwrap() = value.clone();
        lab.create(&object);
    }
    for (name, _, _, error) in faults {
        let events = format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3D{name}");
        until(&format!("the pod {name} fails"), || {
            lab.get(&events).to_string().contains(error)
        });
    }
    assert_eq!(node.check().of("kubelet.pod-start")["status"], "pass");
    remove_pod(lab, "image command secret kernel");
}

#[test]
fn a_kubelet_that_is_cut_off_is_told_why() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    recovers(&node);
    node.sh(&format!("cp {KUBECONFIG} /root"));

    node.sh("kill -STOP $(pidof kubelet)");
    paste(&node, &named(&node, "kubelet.ready", &["stopped by a signal"]));
    recovers(&node);

    a_new_hostname_is_named_before_and_after_the_restart(&node);
    a_kubeconfig_that_does_not_work_is_named(&node);
    a_proxy_is_named_without_its_password(&node);

    // The Node stays Ready through a restart. A kubelet that has yet to register would create it again.
    until("the restarted kubelet has registered", || {
        let run = node.kubelet_invocation();
        node.succeeds(&format!(
            "journalctl -o cat _SYSTEMD_INVOCATION_ID={run} | grep 'Successfully registered node'"
        ))
    });
    lab.delete("/api/v1/nodes/n1");
    paste(&node, &named(&node, "kubelet.registration", &["has no Node named n1"]));
    until("the Node is back", || !node.object().is_null());

    a_waiting_request_for_a_certificate_is_named(&node);
}

fn a_new_hostname_is_named_before_and_after_the_restart(node: &Node) {
    node.sh("hostname renamed");
    named(
        node,
        "kubelet.registration",
        &["warning", "the hostname is renamed", "next start"],
    );
    node.sh("systemctl restart kubelet");
    paste(
        node,
        &named(node, "kubelet.registration", &["critical", "those of n1", "it logs"]),
    );
    recovers(node);
}

fn a_kubeconfig_that_does_not_work_is_named(node: &Node) {
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /dev/null";
    let earlier_ca = node
        .lab
        .sh(&format!("openssl req -x509 {key} -subj /CN=lab-ca | base64 -w0"));
    for (change, words) in [
        ("s|192.168.77.1|&:444|".to_owned(), "refused"),
        (
            "s|kubelet-token-n1|PLANTED|".to_owned(),
            "does not know the credentials",
        ),
        (
            format!("s|authority-data: [^}}]*|authority-data: {earlier_ca}|"),
            "has not signed",
        ),
    ] {
        node.sh(&format!("sed '{change}' /root/kubelet.conf >{KUBECONFIG}"));
        named(node, "kubelet.api-access", &[KUBECONFIG, words]);
    }
    node.sh(&format!("rm {KUBECONFIG}; systemctl restart kubelet"));
    named(node, "kubelet.service", &[KUBECONFIG, "its last error"]);
    node.sh(&format!(
        "cp /root/kubelet.conf {KUBECONFIG}; systemctl restart kubelet"
    ));
    recovers(node);
}

fn a_proxy_is_named_without_its_password(node: &Node) {
    node.write(
        DROP_IN,
        "[Service]\nEnvironment=HTTPS_PROXY=http://me:PLANTED@127.0.0.1:3128\n",
    );
    node.sh("systemctl daemon-reload; systemctl restart kubelet");
    let finding = named(node, "kubelet.api-access", &["HTTPS_PROXY", DROP_IN, "127.0.0.1:3128"]);
    assert!(!node.nodetend("snapshot").contains("PLANTED"));
    node.sh(&format!("echo Environment=NO_PROXY=192.168.77.0/24 >>{DROP_IN}"));
    paste(node, &finding);
    // The restart depends on that manual step, so it is commented out.
    let restart = finding["fix"].as_array().unwrap().last().unwrap().as_str().unwrap();
    node.sh(restart.strip_prefix("# ").unwrap());
    recovers(node);
}

fn a_waiting_request_for_a_certificate_is_named(node: &Node) {
    node.lab.sh(
        "kubectl create clusterrolebinding newcomer --clusterrole=system:node-bootstrapper --user=nodetend:node:n1",
    );
    node.sh(&format!(
        "sed s/kubelet-token/agent-token/ {KUBECONFIG} >/root/bootstrap.conf; rm {KUBECONFIG}
         sed -i 's|$| --bootstrap-kubeconfig=/root/bootstrap.conf --rotate-certificates|' /etc/default/kubelet
         systemctl restart kubelet"
    ));
    let finding = named(node, "kubelet.registration", &["waits for approval"]);
    for line in finding["fix"].as_array().unwrap() {
        node.lab
            .sh(line.as_str().unwrap().trim_start_matches("# if it is this machine's: "));
    }
    until("the kubelet has its certificate", || {
        node.has("/var/lib/kubelet/pki/kubelet-client-current.pem")
    });
    let findings = node.check();
    for check in ["kubelet.registration", "kubelet.api-access"] {
        assert_eq!(findings.of(check)["status"], "pass", "{}", findings.of(check));
    }
}
