//! What grows is named with its writer, while there is time to act.

use std::time::Instant;

use nodetend_lab::{Deployment, Lab, Node, QUICK, deployment, holds, pod, until, until_within};

use super::{NO_IMAGE_GC, paste, paste_conditional_commands};

/// A service that logs this many KiB each second, and keeps its log open.
fn flood(node: &Node, kib: u64) {
    node.write(
        "/run/flood",
        format!("exec >>/var/log/app.log; while sleep 1; do head -c {kib}k /dev/zero & done"),
    );
    node.sh("systemd-run -q -u chatty bash /run/flood");
}

/// The first Event, since no later one corrects it.
#[track_caller]
fn assert_warned(node: &Node) {
    until("the agent warns", || !node.events("DiskForecast").is_empty());
    let warning = node.events("DiskForecast").remove(0);
    for part in [
        "reaches the kubelet's eviction threshold in about",
        "what grows is /var/log/app.log",
        "MiB a second, written by chatty.service",
    ] {
        assert!(warning.contains(part), "{warning}");
    }
    assert!(!node.is("DiskPressure"));
}

#[test]
fn a_flooding_log_is_named_with_its_writer_under_the_default_timings() {
    let lab = Lab::with_nodes(1, &[("LAB_DISK", "2G")]);
    let node = lab.node(1);
    node.sh("fallocate -l 400M /var/lib/still");
    flood(&node, 5 * 1024);
    lab.deploy("{}", Deployment::Plain);
    assert_warned(&node);
    assert!(node.metric(r#"nodetend_filesystem_threshold_eta_seconds{resource="bytes",role="nodefs"}"#) > Some(0.0));

    let findings = node.check();
    let finding = findings.fails("disk.forecast", &["written by chatty.service"]);
    assert_eq!(finding["severity"], "warning");
    paste(&node, finding);
    node.sh("systemctl -q is-active chatty");
    paste_conditional_commands(&node, finding);
    paste(&node, finding);
    node.wait_status("disk.forecast", "pass");
    node.sh("test -s /var/lib/still; test $(du -m /var/log/app.log | cut -f1) -lt 10; ! systemctl -q is-active chatty");
}

#[test]
#[ignore = "long suite"]
fn a_log_that_fills_the_disk_in_three_minutes_is_named_90_seconds_before_disk_pressure() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy("{}", Deployment::Plain);
    flood(&node, node.space("/var").0 / 180 / 1024);
    let began = Instant::now();
    assert_warned(&node);
    let warned = began.elapsed();
    until_within(300, "the kubelet reports DiskPressure", || node.is("DiskPressure"));
    let lead = began.elapsed().saturating_sub(warned);
    println!("named after {warned:.0?}, {lead:.0?} before DiskPressure");
    assert!(
        lead.as_secs() >= 90,
        "named after {warned:?}, with only {lead:?} to spare"
    );
}

#[test]
#[ignore = "long suite"]
fn a_slow_image_import_and_a_short_build_raise_no_alarm() {
    let lab = Lab::with_nodes(1, &[("LAB_DISK", "2G")]);
    let node = lab.node(1);
    lab.deploy("{}", Deployment::Plain);
    lab.sh(&format!(
        "{0}/tests/lab/lab archive big 150 | {0}/tests/lab/lab exec 1 tee /var/big.tar >/dev/null",
        nodetend_lab::repository().display()
    ));
    node.sh("systemd-run -q -u import bash -c 'for n in $$(seq 0 77); do dd if=/var/big.tar bs=2M skip=$$n count=1 status=none; sleep 1; done \
             | ctr -n k8s.io images import --local -'");
    let information = r#"nodetend_findings{check="disk.forecast",severity="info"}"#;
    until("the import is seen", || node.metric(information) == Some(1.0));
    until("it has ended", || {
        !node.succeeds("systemctl -q is-active import") && node.metric(information) == Some(0.0)
    });
    assert!(node.sh("ctr -n k8s.io images ls -q").contains("lab.test/big"));

    node.sh("for n in $(seq 15); do head -c 20M /dev/zero; sleep 1; done >/var/tmp/build.tar");
    holds(40, "nothing is reported", || node.events("DiskForecast").is_empty());
}

#[test]
fn growth_is_blamed_and_not_the_large_file_beside_it() {
    let config = format!("{NO_IMAGE_GC}\ncontainerLogMaxSize: 10Gi\nevictionHard: {{nodefs.available: 1%}}");
    let lab = Lab::with_nodes(1, &[("LAB_KUBELET_CONFIG", &config), ("LAB_DISK", "2G")]);
    let node = lab.node(1);
    node.write("/etc/nodetend.yaml", format!("{QUICK}disk: {{margin: 40%}}"));
    node.fill("/var/lib/still", 40);
    let blames = |parts: &[&str]| {
        let mut findings = node.check();
        until(&format!("a single check blames {parts:?}"), || {
            findings = node.check();
            let summary = findings.first("disk.pressure")["summary"].as_str().unwrap();
            parts.iter().all(|part| summary.contains(part)) && !summary.contains("/var/lib/still")
        });
        findings.first("disk.pressure").clone()
    };

    // It opens the file anew for each write, as a shell loop does.
    node.sh("fallocate -l 40M /var/log/loop.log
             systemd-run -q -u looping sh -c 'while sleep 0.3; do head -c 1M /dev/zero >>/var/log/loop.log; done'");
    blames(&["what grows is /var/log/loop.log", "written by looping.service"]);
    node.sh("systemctl stop looping; rm /var/log/loop.log");

    let megabytes = format!("while sleep 0.5; do yes {} | head -c 1000000; done", "x".repeat(4000));
    lab.start(&pod("layer", "n1", &format!("{megabytes} >/debug.txt &")));
    blames(&["what grows is writable layer app of pod default/layer"]);
    lab.stop("layer");

    lab.start(&deployment(&pod("noisy", "n1", &format!("{megabytes} &")), 1));
    let finding = blames(&[
        "what grows is container logs of pod default/noisy-",
        "in Deployment noisy",
    ]);
    let advice = finding["fix"].to_string();
    assert!(advice.contains("Deployment noisy starts a new pod"), "{advice}");
    let first = lab.running("noisy").remove(0);
    paste(&node, &finding);
    assert_eq!(lab.running("noisy")[0]["metadata"]["uid"], first["metadata"]["uid"]);
    paste_conditional_commands(&node, &finding);
    assert!(
        lab.pods("noisy")
            .iter()
            .all(|pod| pod["metadata"]["uid"] != first["metadata"]["uid"])
    );
}
