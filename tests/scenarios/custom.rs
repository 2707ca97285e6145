//! Custom checks in a DaemonSet: the opt-in, programs that misbehave, logs through rotations and restarts, and a reload.

use nodetend_lab::{Lab, Node, QUICK, Workstation, cache, until};
use serde_json::json;

const PAGE: &str = include_str!("../../docs/custom-checks.md");
const INSTALL: &str = "install --image lab.test/nodetend:1";

const CHECKS: &str = r#"
policies: {workers: {taint: [custom.raid]}}
custom:
  raid: {run: [/etc/nodetend/raid.sh], every: 1s, failures: 2, severity: critical, includeText: true, fix: [mdadm --detail /dev/md0]}
  hangs: {run: [sleep, "701"], timeout: 1s, every: 1h}
  floods: {run: ["yes"], every: 1h, timeout: 1m}
  forks: {run: [sh, -c, "setsid sleep 702 & sleep 702 & true"], every: 1h, timeout: 1m}
  missing: {run: [/no/such/program]}
  named: {run: [test, -e, /etc/hostname], every: 1h}
  app: {log: /var/log/app.log, pattern: out of sockets, count: 5, within: 1h}
  unit: {log: journal, unit: noisy, pattern: "disk \\d+ failed", within: 1h}
  alias: {log: journal, unit: webd, pattern: "error.*", within: 1h}
  typo: {log: journal, unit: wbe, pattern: error}
  limited: {log: journal, unit: web, pattern: never logged}
  quiet: {run: [sh, -c, "test ! -e /run/failing || { cat /run/lines; exit 1; }"], every: 1s}
  unclear: {run: [sh, -c, "echo PLANTED; exit 3"], every: 1h}
  xid: {log: kernel, pattern: "NVRM: Xid"}
"#;

/// bash and systemctl are the node's: the image has neither.
const RAID: &str = r#"#!/bin/bash
systemctl is-active --quiet containerd || exit 3
[[ -e /run/degraded ]] || exit 0
echo "md0 of $NODE_NAME is degraded, token=hunter2"
exit 1
"#;

const SECRET_LINES: &str = r#"error {"url":"/login","password":"PLANTED"}
error GET /v1/x?token=PLANTED
error Authorization: Basic PLANTED
error app:PLANTED@tcp(db)
error HTTPS_PROXY=bob:PLANTED@proxy
error an unlabelled PLANTED
"#;

/// Logs each line that is appended to /run/web-input.
const WEB_UNIT: &str = "[Service]
ExecStart=/usr/bin/tail -F /run/web-input
LogRateLimitIntervalSec=3s
LogRateLimitBurst=20
[Install]
Alias=webd.service
";

#[test]
fn an_operators_checks_get_all_that_built_in_ones_have() {
    let lab = Lab::with_nodes(2, &[]);
    let laptop = lab.workstation();
    let node = lab.node(1);
    node.write("/var/log/app.log", "out of sockets, long ago\n");
    node.write("/etc/hostname", "n1\n");
    node.write("/etc/systemd/system/web.service", WEB_UNIT);
    node.write("/run/lines", SECRET_LINES);
    node.sh("touch /run/web-input; systemctl enable --now web");
    // The agent's pod has a hostname file of its own. journalctl finds its files by the machine id.
    let blind = lab.node(2);
    blind.sh("rm -f /etc/hostname; echo 0123456789abcdef0123456789abcdef >/etc/machine-id");
    laptop
        .nodetend(&format!("{INSTALL} --config <(echo '{CHECKS}{QUICK}')"))
        .expect(0, &["2 agents reporting"]);
    std::fs::write(lab.file("raid.sh"), RAID).unwrap();
    let add_script = PAGE.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    lab.sh(&format!("cd {}/run\n{add_script}", cache().display()));
    wait_unknown(&laptop, "custom.forks", "only with --allow-programs");

    wait_unknown(&laptop, "custom.unit", "the unit noisy does not exist");
    logs_are_followed_through_rotations(&node);
    let warning = "can run code on every node";
    laptop
        .nodetend(&format!("{INSTALL} --allow-programs --wait 0"))
        .expect(0, &[warning]);
    node.sh("seq -f 'out of sockets %g' 10 >>/var/log/app.log");
    laptop.nodetend(INSTALL).expect(0, &[warning]);
    node.wait_status("custom.raid", "pass");
    node.wait_status("custom.named", "pass");
    blind.wait_status("custom.named", "fail");
    blind.wait_status("custom.unit", "unknown");
    assert_matches(&node, 40, 3);
    assert_eq!(node.events("CustomApp").len(), 1);

    programs_that_misbehave_are_ended(&laptop, &node);
    a_failure_is_reported_tainted_and_silenced(&laptop, &node);
    assert_text_stays_on_the_node(&laptop, &node);
    assert_dropped_lines_are_unknown(&laptop, &node);

    lab.set_config(&format!("policies: {{workers: {{}}}}{QUICK}"));
    until("the condition has gone with the last check", || {
        node.condition("NodetendCustomProblem").is_null()
    });
    until("nothing is left of the checks", || {
        !node.metrics().contains("custom.")
            && !node.succeeds("pgrep -x journalctl")
            && node
                .sh("ls /run/nodetend/rules; find /sys/fs/cgroup -name 'nodetend-pod-*'")
                .is_empty()
    });
    assert_eq!(node.metric("nodetend_permission_errors"), Some(0.0));
    let forbidden = laptop.nodetend(&format!("{INSTALL} --allow-programs=false --wait 0"));
    assert!(forbidden.code == 0 && !forbidden.says(warning));
}

#[track_caller]
fn wait_unknown(laptop: &Workstation, id: &str, why: &str) {
    until(&format!("{id} is unknown because {why}"), || {
        let report = laptop.json(&format!("node n1 --only {id}"));
        report["checks"][0]["status"] == "unknown" && report["checks"][0]["reason"].to_string().contains(why)
    });
}

#[track_caller]
fn assert_matches(node: &Node, in_file: u32, in_journal: u32) {
    let matches = |id: &str| node.metric(&format!("nodetend_custom_matches_total{{check=\"custom.{id}\"}}"));
    until(&format!("{in_file} and {in_journal} lines have matched"), || {
        (matches("app"), matches("unit")) == (Some(in_file.into()), Some(in_journal.into()))
    });
}

fn logs_are_followed_through_rotations(node: &Node) {
    node.wait_status("custom.app", "pass");
    node.wait_status("custom.xid", "skipped");
    let write = |lines: &str| format!("seq -f 'out of sockets %g' {lines} >>/var/log/app.log");
    node.sh(&format!(
        "{}; mv /var/log/app.log{{,.1}}; {}",
        write("101 110"),
        write("111 120")
    ));
    // A unit that ends at once may be gone before journald has learned its name.
    node.sh(
        "systemd-run -q -u noisy sh -c 'seq -f \"disk %g failed\" 3; sleep infinity'
             echo disk 4 failed | systemd-cat -t other",
    );
    assert_matches(node, 20, 3);
    node.sh(&format!(
        "cd /var/log; mv app.log.1 app.log.2; {}; cp app.log app.log.1; : >app.log; {}",
        write("121 125"),
        write("126 130")
    ));
    assert_matches(node, 30, 3);
    node.wait_status("custom.app", "fail");
    until("it has its Event", || !node.events("CustomApp").is_empty());
}

fn programs_that_misbehave_are_ended(laptop: &Workstation, node: &Node) {
    wait_unknown(laptop, "custom.hangs", "did not end within 1 s");
    wait_unknown(laptop, "custom.floods", "printed more than 4.0 MiB");
    wait_unknown(laptop, "custom.missing", "cannot run /no/such/program");
    node.wait_status("custom.forks", "pass");
    assert!(!node.succeeds("pgrep -fx 'sleep 70[12]|yes'"));
}

fn a_failure_is_reported_tainted_and_silenced(laptop: &Workstation, node: &Node) {
    let is_tainted = || node.object()["spec"]["taints"].to_string().contains("custom.raid");
    node.set("labels", &json!({"nodetend.io/policy": "workers"}));
    node.sh("touch /run/degraded");
    until("the Node is tainted", is_tainted);
    until("the stored report has it", || {
        laptop.json("node n1 --only custom.raid")["checks"][0]["status"] == "fail"
    });
    let said = "md0 of n1 is degraded, token=[redacted]";
    laptop
        .nodetend("node n1 --only custom")
        .expect(1, &[said, "mdadm --detail /dev/md0"]);
    laptop
        .nodetend("fleet --only custom.raid")
        .expect(1, &[said, "a check of your own"]);
    assert!(node.is("NodetendCustomProblem") && node.events("CustomRaid")[0].contains(said));

    let in_pod = "kubectl -n nodetend exec $(kubectl -n nodetend get pods --field-selector spec.nodeName=n1 -o name) -- /nodetend";
    laptop
        .shell(&format!("{in_pod} explain custom.raid"))
        .expect(0, &["2 runs in a row"]);
    laptop
        .shell(&format!("{in_pod} check --only custom.raid,custom.app"))
        .expect(1, &[said, "40 lines matched"]);

    laptop
        .nodetend("silence n1 custom.raid --for 1h --reason 'disk on order'")
        .expect(0, &[]);
    until("it is silenced, and the taint is lifted", || {
        node.metric(r#"nodetend_silenced_findings{check="custom.raid"}"#) == Some(1.0) && !is_tainted()
    });
    node.sh("rm /run/degraded");
    node.wait_status("custom.raid", "pass");
}

fn assert_text_stays_on_the_node(workstation: &Workstation, node: &Node) {
    wait_unknown(workstation, "custom.typo", "the unit wbe does not exist");
    wait_unknown(workstation, "custom.unclear", "sh exited with 3; its output is in");
    node.wait_status("custom.alias", "pass");
    node.sh("cat /run/lines >>/run/web-input; touch /run/failing");
    for (id, reason) in [("custom.alias", "CustomAlias"), ("custom.quiet", "CustomQuiet")] {
        let get_finding = || workstation.json(&format!("node n1 --only {id}"))["checks"][0]["findings"][0].clone();
        until(&format!("{id} has a finding, an Event and a timeline entry"), || {
            !get_finding().is_null()
                && !node.events(reason).is_empty()
                && workstation.nodetend("timeline --node n1").says(id)
        });
        let command = get_finding()["fix"][0].clone();
        assert!(node.sh(command.as_str().unwrap()).contains("an unlabelled PLANTED"));
    }
    let published = node
        .lab
        .sh("kubectl get nodes,events,leases,nodereports,nodehistories -A -o json
         kubectl -n nodetend logs -l app.kubernetes.io/name=nodetend --tail=-1")
        + &node.metrics();
    assert!(published.contains("in the journal of webd within 60 min: error…"));
    assert!(!published.contains("PLANTED") && !published.contains("hunter2"));
    for command in ["node n1", "timeline --node n1", "fleet"] {
        let output = workstation.nodetend(command);
        assert!(output.says("custom.") && !output.says("PLANTED"), "{command}");
    }
}

fn assert_dropped_lines_are_unknown(workstation: &Workstation, node: &Node) {
    node.wait_status("custom.limited", "pass");
    // journald reports the dropped lines with the first line of the next interval.
    node.sh("seq 1000 >>/run/web-input; sleep 5; echo next >>/run/web-input");
    wait_unknown(workstation, "custom.limited", "before they were read");
}
