//! What Helm makes of the chart's values. `monitoring.rs` installs it, and compares it with the kustomization.

use std::io::Write;
use std::process::{Command, Stdio};

use nodetend::parse::yaml::first_document;
use nodetend_lab::repository;
use serde_json::{Value, json};

/// The objects, or Helm's refusal.
fn render(values: &Value, flags: &[&str]) -> Result<Vec<Value>, String> {
    let mut helm = Command::new("helm")
        .args([
            "template",
            "nodetend",
            "manifests",
            "--namespace",
            "ops",
            "--values",
            "-",
        ])
        .args(flags)
        .current_dir(repository())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("helm on PATH");
    write!(helm.stdin.take().unwrap(), "{values}").unwrap();
    let output = helm.wait_with_output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    let text = String::from_utf8(output.stdout).unwrap();
    Ok(text
        .split("\n---\n")
        .filter_map(|one| first_document(one).unwrap())
        .collect())
}

fn named<'a>(objects: &'a [Value], kind: &str, name: &str) -> Option<&'a Value> {
    objects
        .iter()
        .find(|one| one["kind"] == kind && one["metadata"]["name"] == name)
}

fn config(objects: &[Value]) -> Value {
    let text = named(objects, "ConfigMap", "nodetend").unwrap()["data"]["config.yaml"].as_str();
    first_document(text.unwrap()).unwrap().unwrap()
}

#[test]
fn every_value_reaches_its_object() {
    let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}});
    let values = json!({
        "image": {"repository": "registry.example.com/nodetend", "pullPolicy": "Always"},
        "imagePullSecrets": [{"name": "pull"}], "dryRun": true,
        "extraArgs": ["--log-format=text"], "extraEnv": [{"name": "A", "value": "b"}],
        "extraVolumes": [{"name": "more", "emptyDir": {}}], "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
        "tolerations": [], "affinity": affinity, "priorityClassName": "high", "updateStrategy": {"type": "OnDelete"},
        "commonLabels": {"team": "sre"}, "daemonsetAnnotations": {"a": "1"}, "podLabels": {"b": "2"}, "podAnnotations": {"c": "3"},
        "podMonitor": {"enabled": true, "labels": {"release": "kps"}, "interval": "15s"},
        "prometheusRule": {"enabled": true, "labels": {"release": "kps"}},
        "dashboard": {"enabled": true, "namespace": "grafana", "annotations": {"folder": "Nodes"}},
        "openShiftScc": false,
    });
    let objects = render(&values, &[]).unwrap();
    assert!(objects.iter().all(|one| one["metadata"]["labels"]["team"] == "sre"));
    assert_eq!(named(&objects, "Role", "nodetend-privileged"), None);

    let pod = |path: &str| format!("/spec/template/spec/{path}");
    let agent = |path: &str| pod(&format!("containers/0/{path}"));
    let expected = [
        (
            "DaemonSet",
            agent("image"),
            json!("registry.example.com/nodetend:0.2.0"),
        ),
        ("DaemonSet", agent("imagePullPolicy"), json!("Always")),
        ("DaemonSet", agent("args"), json!(["run", "--log-format=text"])),
        ("DaemonSet", agent("env/5/name"), json!("A")),
        (
            "DaemonSet",
            agent("env/6"),
            json!({"name": "NODETEND_DRY_RUN", "value": "true"}),
        ),
        ("DaemonSet", agent("volumeMounts/2/name"), json!("more")),
        ("DaemonSet", pod("volumes/2/name"), json!("more")),
        ("DaemonSet", pod("imagePullSecrets/0/name"), json!("pull")),
        (
            "DaemonSet",
            pod("tolerations"),
            json!([{"key": "nodetend.io/problem", "operator": "Exists"}]),
        ),
        ("DaemonSet", pod("affinity"), affinity),
        ("DaemonSet", pod("priorityClassName"), json!("high")),
        ("DaemonSet", "/spec/updateStrategy".into(), json!({"type": "OnDelete"})),
        ("DaemonSet", "/metadata/annotations/a".into(), json!("1")),
        ("DaemonSet", "/spec/template/metadata/labels/b".into(), json!("2")),
        ("DaemonSet", "/spec/template/metadata/annotations/c".into(), json!("3")),
        (
            "ResourceQuota",
            "/spec/scopeSelector/matchExpressions/0/values".into(),
            json!(["high"]),
        ),
        ("PodMonitor", "/metadata/labels/release".into(), json!("kps")),
        (
            "PodMonitor",
            "/spec/podMetricsEndpoints/0/interval".into(),
            json!("15s"),
        ),
        ("PrometheusRule", "/metadata/labels/release".into(), json!("kps")),
    ];
    for (kind, path, value) in expected {
        assert_eq!(
            named(&objects, kind, "nodetend").unwrap().pointer(&path),
            Some(&value),
            "{kind} {path}"
        );
    }
    let dashboard = named(&objects, "ConfigMap", "nodetend-dashboard").unwrap();
    let metadata = json!({"name": "nodetend-dashboard", "namespace": "grafana", "annotations": {"folder": "Nodes"},
                          "labels": {"grafana_dashboard": "1", "team": "sre"}});
    assert_eq!(dashboard["metadata"], metadata);
    assert_eq!(
        dashboard["data"]["nodetend.json"],
        include_str!("../../manifests/monitoring/dashboard.json")
    );
}

#[test]
fn programs_and_a_monitors_conditions_are_allowed_only_when_asked_for() {
    let allowed = |values: Value| {
        let objects = render(&values, &["--set", "image=mine:1"]).unwrap();
        let agent = named(&objects, "DaemonSet", "nodetend").unwrap().to_string();
        let policy = named(&objects, "ValidatingAdmissionPolicy", "nodetend").unwrap();
        let conditions = policy["spec"]["variables"][0]["expression"].clone();
        (agent.contains("NODETEND_ALLOW_PROGRAMS"), conditions)
    };
    assert_eq!(allowed(json!({})), (false, json!("[]")));
    assert_eq!(
        allowed(json!({"allowPrograms": true, "monitorConditions": ["RaidDegraded", "example.com/Gpu"]})),
        (true, json!(r#"["RaidDegraded","example.com/Gpu"]"#))
    );
}

#[test]
fn the_values_of_the_first_release_still_work() {
    let values = json!({"image": "mine:1", "imagePullSecrets": [], "config": {"Policies": {"night": {"repair": ["disk"]}}},
                        "drain": true, "prometheusOperator": true,
                        "resources": {"limits": {"memory": "1Gi"}}, "nodeSelector": {"pool": "a"}});
    let objects = render(&values, &[]).unwrap();
    for (kind, name) in [
        ("ClusterRole", "nodetend-drain"),
        ("PodMonitor", "nodetend"),
        ("PrometheusRule", "nodetend"),
    ] {
        assert!(named(&objects, kind, name).is_some(), "{kind}");
    }
    assert_eq!(config(&objects), values["config"]);
    let pod = &named(&objects, "DaemonSet", "nodetend").unwrap()["spec"]["template"]["spec"];
    assert_eq!(pod["nodeSelector"], json!({"kubernetes.io/os": "linux", "pool": "a"}));
    assert_eq!(pod["containers"][0]["image"], "mine:1");
    assert_eq!(
        pod["containers"][0]["resources"]["limits"],
        json!({"cpu": "1", "memory": "1Gi"})
    );
}

#[test]
fn one_setting_of_the_config_keeps_the_built_in_policy() {
    let objects = render(&json!({"image": "mine:1"}), &["--set", "config.disk.margin=5%"]).unwrap();
    let expected = json!({"disk": {"margin": "5%"}, "policies": {"safe": {"repair": ["all"]}}});
    assert_eq!(config(&objects), expected);
}

#[test]
fn a_wrong_value_is_refused_by_its_name() {
    let wrong = [
        ("drain.enabled=false", "drain"),
        ("drain=no", "drain"),
        ("dryrun=true", "dryrun"),
        ("extraArgs=--dry-run", "extraArgs"),
        ("podMonitor.label.release=kps", "label"),
        (r"podLabels.app\.kubernetes\.io/name=other", "podLabels"),
        ("monitorConditions={Ready}", "monitorConditions"),
        ("image=", "set image"),
        ("resources.limits.memory=512", "512 is below the 32Mi"),
        ("resources.limits.memory=512m", "512m is below the 32Mi"),
        ("resources.limits.memory=1GB", "1GB has an unknown unit"),
        ("extraArgs={--dryrun}", "--dryrun is not a flag"),
        ("extraArgs={--listen}", "--listen needs a value"),
        ("extraEnv[0].name=NODETEND_DRYRUN", "does not read NODETEND_DRYRUN"),
    ];
    for (setting, name) in wrong {
        let refusal = render(&json!({"image": "mine:1"}), &["--set", setting]).expect_err(setting);
        assert!(refusal.contains(name), "{setting}: {refusal}");
    }
}
