//! Capacity, and `nodetend fleet`.

use nodetend_lab::{Deployment, Lab, Node, QUICK, cache, deployment, pod, until};
use serde_json::Value;

pub fn problems<'a>(view: &'a Value, cause: &str) -> Vec<&'a Value> {
    view["problems"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|problem| problem["cause"] == cause)
        .collect()
}

#[test]
fn a_full_node_and_an_old_kubectl_are_explained_with_and_without_an_agent() {
    let lab = Lab::with_nodes(1, &[("LAB_KUBELET_CONFIG", "maxPods: 5")]);
    let node = lab.node(1);
    assert!(
        lab.fleet("")["problems"]
            .as_array()
            .unwrap()
            .iter()
            .all(|problem| problem["severity"] == "info")
    );
    let view = full_node_and_old_kubectl_are_diagnosed(&lab);
    assert_eq!(view["agents"], 0);

    // The agent's priority makes room for it even here.
    lab.deploy(QUICK, Deployment::Plain);
    agent_names_the_pod_limit(&node);
    let plugin = lab.sh(&format!("cd {0}/run; mkdir bin; ln -s {0}/agent/nodetend bin/kubectl-nodetend; PATH=$PWD/bin:$PATH kubectl nodetend --context lab || [ $? = 1 ]", cache().display()));
    assert!(
        plugin.contains("1 node, 1 agent reporting") && !plugin.contains('\u{1b}'),
        "{plugin}"
    );

    // Long before a heartbeat is missed.
    let is_missed = |why: &str| {
        let view = lab.fleet("");
        let silent = problems(&view, "fleet.agent-silent");
        view["agents"] == 0 && silent.first().is_some_and(|problem| problem.to_string().contains(why))
    };
    let bad_argument =
        r#"[{"op": "add", "path": "/spec/template/spec/containers/0/args", "value": ["no-such-command"]}]"#;
    lab.sh(&format!(
        "kubectl -n nodetend patch daemonset nodetend --type=json -p '{bad_argument}'"
    ));
    until("the crash loop is seen", || {
        is_missed("does not run (CrashLoopBackOff)") || is_missed("does not run (Error)")
    });
    lab.sh("kubectl -n nodetend delete daemonset nodetend");
    until("the agent is missed", || is_missed("its pod is gone"));

    let limited = lab.sh(&format!(
        "cd {}/run; kubectl create serviceaccount viewer >&2; kubectl create clusterrole nodes --verb=list --resource=nodes >&2
         kubectl create clusterrolebinding viewer --clusterrole=nodes --serviceaccount=default:viewer >&2
         sed \"s/token: admin/token: $(kubectl create token viewer)/\" admin.conf >viewer.conf; echo $PWD/viewer.conf",
        cache().display()
    ));
    let view = lab.fleet(&format!("KUBECONFIG={limited}"));
    assert!(
        view["nodes"] == 1
            && view["not_checked"][1]
                .as_str()
                .unwrap()
                .starts_with("Pending pods: the API server answered: pods is forbidden"),
        "{view:#}"
    );
}

pub fn agent_names_the_pod_limit(node: &Node) {
    let lab = node.lab;
    let summary =
        "5 of 5 pod slots are taken, 2 by DaemonSets; the limit is maxPods (/etc/kubernetes/kubelet-config.yaml)";
    until("the node names the limit", || {
        node.condition("NodetendCapacityProblem")["message"] == summary
    });
    until("fleet repeats it", || {
        problems(&lab.fleet(""), "capacity.pods")
            .first()
            .is_some_and(|problem| problem["affected"][0]["detail"] == summary)
    });
}

/// Incident 4, on a node with `maxPods: 5`. Returns what `fleet` said.
pub fn full_node_and_old_kubectl_are_diagnosed(lab: &Lab) -> Value {
    lab.create(&deployment(&pod("web", "n1", ""), 5));
    until("the scheduler turns a pod away", || {
        lab.get("/api/v1/namespaces/default/pods")
            .to_string()
            .contains("Too many pods")
    });
    let view = lab.fleet(&format!("PATH={}/k8s-ancient/bin", cache().display()));
    assert_eq!(
        problems(&view, "fleet.pod-limit")[0]["title"],
        "Pods are Pending because nodes are at their pod limit (5 on 1 node)"
    );
    assert!(
        problems(&view, "fleet.kubectl-skew")[0]["affected"][0]["detail"]
            .as_str()
            .unwrap()
            .starts_with("v1.24.3 against the API server's v1.34.3")
    );
    view
}

#[test]
fn secrets_planted_in_each_source_reach_no_output() {
    let lab = Lab::with_nodes(
        1,
        &[(
            "LAB_KUBELET_ARGS",
            "--provider-id=https://user:PLANTED1@cloud.test/?key=PLANTED2",
        )],
    );
    let node = lab.node(1);
    node.sh(r#"
        echo 'API_TOKEN=PLANTED3' >>/etc/default/kubelet
        echo 'staticPodURLHeader: {Authorization: ["Bearer PLANTED4"]}' >>/etc/kubernetes/kubelet-config.yaml
        printf '[plugins."io.containerd.grpc.v1.cri".registry.configs."r.test".auth]\nusername = "u"\npassword = "PLANTED5"\n' >>/etc/containerd/config.toml
        echo '{"name": "other", "cniVersion": "0.3.1", "plugins": [{"type": "calico", "policy": {"k8s_auth_token": "PLANTED6"}}]}' >/etc/cni/net.d/20-other.conflist
        sed -i 's|ARGS$|ARGS --manifest-url-header=Authorization:PLANTED7|' /etc/systemd/system/kubelet.service.d/10-kubeadm.conf
        mkdir /mnt/share; exec 3<>/dev/fuse; mount -i -t fuse.smb -o fd=3,rootmode=40000,user_id=0,group_id=0 //user:PLANTED8@files.test/share /mnt/share; exec 3>&-
        systemctl daemon-reload; systemctl restart containerd kubelet"#);
    node.set("annotations", &serde_json::json!({"example.test/token": "PLANTED9"}));
    let mut holder = pod("holder", "n1", "echo password=PLANTED10");
    holder["metadata"]["annotations"] = serde_json::json!({"secret": "PLANTED11"});
    holder["spec"]["containers"][0]["env"] = serde_json::json!([{"name": "KEY", "value": "PLANTED12"}]);
    lab.start(&holder);
    lab.deploy(QUICK, Deployment::Plain);
    node.install_like_kubespray();
    node.sh("sed -i '1s/$/ --bootstrap-token=PLANTED13/' /etc/default/kubelet; echo 'broken: [PLANTED14' >>/etc/kubernetes/kubelet-config.yaml");
    node.wait_status("kubelet.next-start", "fail");
    node.check()
        .fails("storage.mounts", &["//[redacted]@files.test/share", "is stale"]);

    let snapshot = node.nodetend("snapshot --usage");
    let logs = node.sh("cat /var/log/pods/nodetend_*/*/*.log /run/nodetend/memory.json");
    let events = lab.get("/api/v1/namespaces/default/events?fieldSelector=source%3Dnodetend");
    let object = node.object();
    let written = format!(
        "{} {}",
        object["status"]["conditions"], object["metadata"]["annotations"]["nodetend.io/report"]
    );
    for output in [
        &snapshot,
        &node.nodetend("check"),
        &node.check().0.to_string(),
        &node.metrics(),
        &logs,
        &events.to_string(),
        &written,
        &lab.fleet("").to_string(),
    ] {
        assert!(
            output.len() > 100 && !output.contains("PLANTED") && !output.contains("kubelet-token"),
            "{output}"
        );
    }

    // Anyone gets the same findings and plans from the snapshot.
    node.write("/tmp/snapshot.json", &snapshot);
    let replayed = node.sh("unshare --net setpriv --reuid=65534 --regid=65534 --clear-groups /lab/agent/nodetend check --from /tmp/snapshot.json --only kubelet -o json || [ $? = 1 ]");
    let replayed = nodetend_lab::Findings(serde_json::from_str(&replayed).unwrap());
    let live = node.check();
    for check in ["kubelet.exec-start", "kubelet.next-start"] {
        assert_eq!(replayed.of(check), live.of(check));
    }
    assert!(replayed.first("kubelet.exec-start")["repair"]["plan"].is_string());
}
