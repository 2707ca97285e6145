//! Who may allow a repair, and what an agent's own credentials can do.

use nodetend_lab::{Deployment, Lab, QUICK, holds, pod, until};
use serde_json::json;

#[test]
fn an_agents_token_is_confined_to_reporting_on_its_own_node() {
    let lab = Lab::with_nodes(2, &[]);
    lab.deploy(QUICK, Deployment::WithDrain);
    let node = lab.node(1);
    node.set(
        "annotations",
        &json!({"nodetend.io/repair": "none", "nodetend.io/approve": "0123abcd"}),
    );
    let pods_token = node.sh(&format!(
        "cat /proc/{}/root/var/run/secrets/kubernetes.io/serviceaccount/token",
        node.agent_pid()
    ));
    let unbound = lab.sh("kubectl -n nodetend create token nodetend");
    let try_as = |token: &str, command: &str| {
        let output = lab.output(&["hub", "sh", "-c", &command.replace("TOKEN", token)], b"");
        (
            output.status.success(),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        )
    };
    let kubectl = |command: &str| format!("kubectl --token TOKEN {command}");
    // kubectl would read the subresource first, which an agent may not.
    let status = |node: &str, patch: serde_json::Value| {
        let headers = "-H 'Authorization: Bearer TOKEN' -H 'Content-Type: application/strategic-merge-patch+json'";
        format!(
            "curl -s --fail-with-body --cacert ${{KUBECONFIG%/*}}/ca.crt {headers} -X PATCH -d '{patch}' https://192.168.77.1/api/v1/nodes/{node}/status"
        )
    };
    let annotate =
        |key: &str, value: serde_json::Value| status("n1", json!({"metadata": {"annotations": {key: value}}}));
    let store_report = |node: &str| {
        let report = json!({"apiVersion": "nodetend.io/v1", "kind": "NodeReport", "metadata": {"name": node}});
        format!("echo '{report}' | kubectl --token TOKEN create --validate=false -f -")
    };
    let refused = [
        (
            status("n2", json!({"metadata": {"annotations": {"nodetend.io/report": "{}"}}})),
            "only its own Node",
        ),
        (
            kubectl(r#"patch node n2 -p '{"spec": {"unschedulable": true}}'"#),
            "only its own Node",
        ),
        (annotate("nodetend.io/repair", json!("all")), "only its own annotations"),
        (annotate("nodetend.io/repair", json!(null)), "only its own annotations"),
        (
            annotate("nodetend.io/allow-disruption", json!("true")),
            "only its own annotations",
        ),
        (
            annotate("nodetend.io/approve", json!("ffffffff")),
            "only its own annotations",
        ),
        (
            kubectl("annotate node n1 nodetend.io/allow-disruption=true"),
            "only its own annotations",
        ),
        (
            status("n1", json!({"metadata": {"labels": {"nodetend.io/policy": "safe"}}})),
            "labels",
        ),
        // The policy does not name this field, as it cannot name those of a later Kubernetes.
        (status("n1", json!({"metadata": {"generateName": "other-"}})), "labels"),
        (
            status("n1", json!({"status": {"capacity": {"example.com/gpu": "1"}}})),
            "only its own conditions",
        ),
        (kubectl("taint node n1 a=b:NoSchedule"), "no taint but"),
        (
            kubectl("taint node n1 nodetend.io/problem=x:NoSchedule"),
            "only a Node that has a policy",
        ),
        (
            kubectl("taint node n1 nodetend.io/problem=x:NoExecute"),
            "only with NoSchedule",
        ),
        (
            annotate("silence.nodetend.io/disk.pressure", json!("{}")),
            "only its own annotations",
        ),
        (
            annotate("ops.nodetend.io/request", json!("{}")),
            "only its own annotations",
        ),
        (store_report("n2"), "only its own Node's report"),
        (
            status(
                "n1",
                json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
            ),
            "only its own conditions",
        ),
        (
            status(
                "n1",
                json!({"status": {"conditions": [{"type": "NotConfigured", "status": "True"}]}}),
            ),
            "only its own conditions",
        ),
        (
            annotate("ops.nodetend.io/conditions", json!("Ready")),
            "may list as its own only",
        ),
        (kubectl("-n nodetend delete lease halt-disk.pressure"), "forbidden"),
        (kubectl("-n nodetend patch configmap nodetend -p '{}'"), "forbidden"),
    ];
    for token in [pods_token.as_str(), "agent-token-n1"] {
        for (command, why) in &refused {
            let (allowed, error) = try_as(token, command);
            assert!(!allowed && error.contains(why), "{command}: {error}");
        }
    }
    assert!(
        try_as(&unbound, &annotate("nodetend.io/report", json!("{}")))
            .1
            .contains("not bound to a Node")
    );
    assert!(try_as(&pods_token, &annotate("nodetend.io/approve", json!(null))).0);
    lab.sh("kubectl cordon n1");
    assert!(
        try_as(&pods_token, &kubectl("uncordon n1"))
            .1
            .contains("someone else's cordon")
    );
}

#[test]
fn mistakes_a_dry_run_and_full_slots_withhold_a_repair_and_say_so() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    let config = QUICK.replace("attempts: 20", "attempts: 2, safe: 1");
    node.grant_host_services();
    node.write("/etc/nodetend.yaml", &config);
    node.write(
        "/etc/systemd/system/nodetend.service.d/dry.conf",
        "[Service]\nEnvironment=NODETEND_DRY_RUN=true\n",
    );
    node.install_host_service(true);
    lab.start(&pod("web", "n1", ""));
    let forwarding = || node.sh("sysctl -n net.ipv4.ip_forward");
    let sabotage = || node.sh("sysctl -w net.ipv4.ip_forward=0");
    sabotage();

    node.allow("netwrok", false);
    node.withheld("did you mean `network`?");
    until("the mistake raises an Event", || {
        node.events("InvalidPermission").len() == 1
    });
    node.set("annotations", &json!({"nodetend.io/repair": null}));
    node.set("labels", &json!({"nodetend.io/policy": "nightly"}));
    node.withheld("the config has no policy `nightly`");

    node.write(
        "/etc/nodetend.yaml",
        format!("{config}policies: {{nightly: {{repair: [network]}}}}"),
    );
    let rehearsed = node.withheld("this is a dry run");
    node.write("/etc/nodetend.yaml", "limits:\n  atempts: 1\n");
    until("the broken config raises an Event", || {
        node.events("InvalidConfig")
            .iter()
            .any(|message| message.contains("line 2: unknown key `atempts`; did you mean `attempts`?"))
    });
    node.withheld("this is a dry run");
    assert_eq!(forwarding(), "0");

    // A node that died holds the only slot, until an operator frees it. Then two agents on one node make one repair.
    node.write(
        "/etc/nodetend.yaml",
        format!("{config}policies: {{nightly: {{repair: [network]}}}}"),
    );
    let lease = |seconds: u32| {
        let now = lab.sh("date -u +%FT%T.%6NZ");
        lab.apply(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "safe-0", "namespace": "nodetend"},
                          "spec": {"holderIdentity": "dead", "renewTime": now, "leaseDurationSeconds": seconds}}));
    };
    lease(3600);
    node.sh("rm /etc/systemd/system/nodetend.service.d/dry.conf; systemctl daemon-reload; systemctl restart nodetend");
    lab.deploy(
        &format!("{config}policies: {{nightly: {{repair: [network]}}}}"),
        Deployment::Plain,
    );
    node.withheld("held by: dead");
    until("the DaemonSet's agent runs too", || !node.metrics().is_empty());
    lease(2);
    let halted = node.withheld("dead fell silent during a repair");
    assert_eq!(halted["allow"][0], "kubectl -n nodetend delete lease safe-0");
    lab.sh(halted["allow"][0].as_str().unwrap());
    assert_eq!(node.repair(1, "repaired")["plan"], rehearsed["plan"]);
    holds(5, "it was repaired once", || {
        forwarding() == "1" && node.history().len() == 1
    });

    sabotage();
    node.repair(2, "repaired");
    sabotage();
    node.withheld("the fault keeps returning: 2 attempts");
    assert_eq!(forwarding(), "0");
}
