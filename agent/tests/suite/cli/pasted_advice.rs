//! Advice that is pasted as printed. `fixture` applies `assert_safe_to_paste` to every report that a test asks for.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Mutex;

use nodetend::model::{Finding, Observed, Report};
use nodetend::sync::lock;
use nodetend::workstation::Invocation;
use serde_json::json;

use crate::cli::nodetend;
use crate::fixture::Case;

const EXEC_START: &str = "kubelet.exec-start";
/// A comment that starts with one of these leaves a step to the operator.
const MANUAL_STEP_WORDS: &str = "add bring correct drain first give in install once put remove restore set stop take";

pub fn assert_safe_to_paste(report: &Report) {
    for (check, finding) in report.findings() {
        if !check.starts_with("custom.") {
            assert_block_is_safe(check, finding);
        }
    }
}

fn assert_block_is_safe(check: &str, finding: &Finding) {
    let block = format!("{check}: {:#?}", finding.fix);
    let mut has_manual_step = false;
    for line in &finding.fix {
        if let Some(comment) = line.strip_prefix("# ") {
            has_manual_step |= MANUAL_STEP_WORDS
                .split(' ')
                .any(|word| comment.split(' ').next() == Some(word));
            continue;
        }
        assert_valid_syntax(line);
        let has_word = |expected: &str| {
            line.split(' ')
                .take_while(|word| *word != "#")
                .any(|word| word == expected)
        };
        assert!(
            !(has_word("kubectl") && has_word("systemctl")),
            "two machines in one line of {block}"
        );
        let is_disruptive = ["drain", "restart", "uncordon", "stopp"].into_iter().any(has_word);
        let removes_checkpoint = has_word("rm") && line.contains("_manager_state");
        assert!(
            !(has_manual_step && (is_disruptive || removes_checkpoint)) || check.starts_with("disk."),
            "`{line}` runs without the manual step before it in {block}"
        );
    }
    let runs = |verb: &str| {
        finding
            .fix
            .iter()
            .any(|line| !line.starts_with('#') && line.contains(verb))
    };
    assert!(
        !runs("kubectl drain") || runs("kubectl uncordon"),
        "a drain without the rest in {block}"
    );
}

fn assert_valid_syntax(line: &str) {
    static CHECKED_LINES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if lock(&CHECKED_LINES).insert(line.into()) {
        let output = Command::new("sh").args(["-n", "-c", line]).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
    }
}

fn render_report(case: &Case, only: &str) -> String {
    nodetend(
        &["check", "--from", "-", "--only", only],
        &serde_json::to_vec(&case.0).unwrap(),
    )
    .1
}

#[test]
fn exec_start_advice_edits_the_unit_file() {
    let finding = Case::example("stale-kubelet-unit").finds(EXEC_START, "starts /usr/bin/kubelet");
    let edit = finding
        .fix
        .iter()
        .find(|line| line.starts_with("sed "))
        .expect("a sed command");
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("unit.conf");
    let command = edit
        .split(" && ")
        .next()
        .unwrap()
        .replace(&finding.subject, file.to_str().unwrap());
    for prefix in ["ExecStart=", "ExecStart = \"", "ExecStart=\\\n  "] {
        let unit = |binary| format!("ExecStartPre=/usr/bin/kubelet-init\nExecStart=\n{prefix}{binary} $ARGS\n");
        std::fs::write(&file, unit("/usr/bin/kubelet")).unwrap();
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
        assert_eq!(std::fs::read_to_string(&file).unwrap(), unit("/usr/local/bin/kubelet"));
    }
}

#[test]
fn exec_start_advice_changes_nothing_when_the_restart_is_unsafe() {
    let faults: [fn(&mut Case); 3] = [
        |case| case.0.api_version = Observed::Seen("v1.20.0".into()),
        |case| case.host().etc_read_only = true,
        |case| case.kubelet().next = Observed::Failed("timed out".into()),
    ];
    for inject_fault in faults {
        let mut case = Case::example("stale-kubelet-unit");
        inject_fault(&mut case);
        let fix = case.finds(EXEC_START, "").fix;
        assert!(fix.iter().all(|line| line.starts_with('#')), "{fix:#?}");
    }
}

#[test]
fn each_block_says_where_it_runs() {
    let text = render_report(&Case::example("stale-kubelet-unit"), EXEC_START);
    let blocks = [
        "By hand, with kubectl:\n    # note: `kubectl drain` also",
        "destination\n    kubectl drain ",
        "Then on the node, as root:\n    sed ",
        "Then with kubectl:\n    kubectl uncordon ",
    ];
    assert!(blocks.iter().all(|block| text.contains(block)), "{text}");
}

#[test]
fn crictl_appears_only_where_it_is_installed() {
    let render_with = |tools: &[&str]| {
        let mut case = Case::healthy();
        for sandbox in &mut case.runtime().sandboxes {
            sandbox.addresses = vec!["10.99.0.2".parse().unwrap()];
        }
        for pod in case.pods() {
            pod.controller = None;
        }
        let mut snapshot = json!(case.0);
        snapshot["host"]["seen"]["tools"] = json!(tools);
        render_report(&Case(serde_json::from_value(snapshot).unwrap()), "network")
    };
    assert!(render_with(&["crictl", "ctr"]).contains("crictl stopp "));
    let with_ctr = render_with(&["ctr"]);
    assert!(
        !with_ctr.contains("crictl") && with_ctr.contains("ctr -n k8s.io tasks kill"),
        "{with_ctr}"
    );
    let with_neither = render_with(&[]);
    assert!(
        !with_neither.contains("crictl") && !with_neither.contains("ctr -n"),
        "{with_neither}"
    );
}

#[test]
fn every_kubectl_command_of_a_line_gets_the_context() {
    let invocation = Invocation {
        flags: vec!["--context".into(), "prod".into()],
        ..Invocation::default()
    };
    for prefix in ["", "# "] {
        assert_eq!(
            invocation.aim(&format!(
                "{prefix}kubectl uncordon n1 && kubectl annotate node n1 'a && kubectl b'"
            )),
            format!(
                "{prefix}kubectl --context prod uncordon n1 && kubectl --context prod annotate node n1 'a && kubectl b'"
            )
        );
    }
}
