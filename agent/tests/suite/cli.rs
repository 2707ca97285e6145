mod exit_codes;
pub mod pasted_advice;

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::fixture::{Case, repository};

/// The exit code, standard output and standard error.
pub fn nodetend(arguments: &[&str], input: &[u8]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nodetend"));
    command
        .args(arguments)
        .env_clear()
        .current_dir(repository(""))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let _refused_early = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn each_example_leads_with_its_incidents_cause() {
    let examples = [
        ("rejoined-node", "network.bridge-address"),
        ("full-disk", "disk.pressure"),
        ("broken-provisioner", "storage.provisioner"),
        ("full-node", "capacity.pods"),
        ("stale-kubelet-unit", "kubelet.exec-start"),
    ];
    for (name, check) in examples {
        let (code, text, _) = nodetend(&["check", "--from", &format!("examples/{name}.json")], b"");
        assert!(
            code == 1 && text.lines().nth(2).unwrap().contains(check) && !text.contains('\u{1b}'),
            "{text}"
        );
    }
    assert_eq!(nodetend(&["check", "--from", "examples/healthy.json"], b"").0, 0);
    assert_eq!(
        nodetend(
            &[
                "check",
                "--from",
                "examples/full-disk.json",
                "--only",
                "Network, kubelet.service"
            ],
            b""
        )
        .0,
        0
    );
}

#[test]
fn the_json_has_the_documented_shape() {
    let report: serde_json::Value = serde_json::from_str(
        &nodetend(
            &[
                "check",
                "--from",
                "examples/rejoined-node.json",
                "-o",
                "JSON",
                "--only",
                "network.bridge-address",
            ],
            b"",
        )
        .1,
    )
    .unwrap();
    let check = &report["checks"][0];
    let finding = &report["checks"][0]["findings"][0];
    assert!(
        report["schema"] == 1
            && report["node"] == "n1"
            && check["status"] == "fail"
            && finding["severity"] == "critical"
    );
    assert!(finding["evidence"].is_object() && finding["fix"][0] == "ip address del 10.244.0.1/24 dev cni0");
    assert!(
        finding["repair"]["grade"] == "safe"
            && finding["repair"]["withheld"] == "the Node does not allow network repairs"
    );
}

#[test]
fn a_bad_snapshot_gets_an_error_that_names_the_cause() {
    let good = std::fs::read(repository("examples/healthy.json")).unwrap();
    let bad: [(&[u8], &str); 5] = [
        (&good[..good.len() / 2], "it is truncated"),
        (b"", "it is empty"),
        (br#"{"schema": 2, "host": 5}"#, "from a newer nodetend"),
        (
            br#"{"schema": 1, "node": "n1", "checks": []}"#,
            "not the output of `nodetend snapshot`",
        ),
        (&vec![b' '; (32 << 20) + 1], "larger than 32.0 MiB"),
    ];
    for (input, message) in bad {
        let (code, _, error) = nodetend(&["check", "--from", "-"], input);
        assert!(code == 2 && error.contains(message), "{error}");
    }
    assert_eq!(
        nodetend(&["check", "--from", "-"], &["\u{feff}".as_bytes(), &good].concat()).0,
        0
    );
}

#[test]
fn text_from_the_node_stays_text() {
    let mut case = Case::example("rejoined-node");
    let name = "a;\u{1b}[2J'$(x)";
    case.link("cni0").name = name.into();
    case.cni().files[0].config.as_mut().unwrap().bridge = Some(name.into());
    let report = nodetend::policy::assess(&case.0);
    assert!(
        !nodetend::report::text::render(&nodetend::report::full::FullReport::of(report.clone(), &case.0))
            .contains("\u{1b}[2J")
    );
    assert_eq!(
        case.finds("network.bridge-address", "").fix,
        [r#"ip address del 10.244.0.1/24 dev "a;\u{1b}[2J'"'$(x)'"#]
    );
    assert!(
        !nodetend::agent::metrics::Metrics::new()
            .unwrap()
            .render(&case.0, &report, true)
            .contains("$(x)")
    );
}

#[test]
fn a_machine_that_is_no_node_says_so_and_is_not_changed() {
    let root = tempfile::tempdir().unwrap();
    let (code, text, _) = nodetend(&["check", "--host-root", root.path().to_str().unwrap()], b"");
    assert!(
        code == 0 && text.contains("no kubelet is installed") && text.contains("No check applies"),
        "{text}"
    );
    assert_eq!(std::fs::read_dir(root.path()).unwrap().count(), 0);
}

#[test]
fn a_machine_that_is_no_node_needs_no_right_to_the_kernels_log() {
    let root = tempfile::tempdir().unwrap();
    let namespaces = root.path().join("proc/1/ns");
    std::fs::create_dir_all(&namespaces).unwrap();
    std::os::unix::fs::symlink("pid:[4026531836]", namespaces.join("pid")).unwrap();
    let (code, text, errors) = nodetend(&["check", "--host-root", root.path().to_str().unwrap()], b"");
    assert!(code == 0 && text.contains("No check applies"), "{text}{errors}");
}

#[test]
fn bad_arguments_exit_2_with_the_cause() {
    let cases: [(&[&str], &str); 6] = [
        (&["explain", "bridge-adress"], "did you mean `network.bridge-address`?"),
        (&["check", "--host-root", "/no/such"], "--host-root /no/such"),
        (
            &["history", "--host-root", "Cargo.toml"],
            "Cargo.toml is not a directory",
        ),
        (&["check", "--config", "Cargo.toml"], "config Cargo.toml: line"),
        (&["run", "--listen", "everywhere"], "write it like :20260"),
        (&["fleet", "--kubeconfig", "Cargo.toml"], "not a kubeconfig"),
    ];
    for (arguments, message) in cases {
        let (code, _, error) = nodetend(arguments, b"");
        assert!(code == 2 && error.contains(message), "{error}");
    }
}

#[test]
fn the_reference_commands_print() {
    assert_eq!(
        nodetend(&["explain"], b"").1.lines().count(),
        nodetend::checks::Registry::built_in().entries().len()
    );
    assert!(nodetend(&["explain", "disk.taint"], b"").1.contains("Symptom"));
    assert!(
        nodetend(&["completions", "zsh"], b"")
            .1
            .starts_with("#compdef nodetend")
    );
    assert!(nodetend(&["man"], b"").1.contains("OPTIONS OF CHECK"));
    assert_eq!(
        nodetend(&["--version"], b"").1,
        concat!("nodetend ", env!("CARGO_PKG_VERSION"), "\n")
    );
}

#[test]
fn validate_tells_a_good_config_from_a_mistake_and_from_a_missing_file() {
    let (code, text, _) = nodetend(&["validate", "manifests/base/config.yaml"], b"");
    assert_eq!(
        (code, text.as_str()),
        (0, "manifests/base/config.yaml is a valid config.\n")
    );
    let (code, text, _) = nodetend(&["validate", "-"], b"disk:\r\n  margn: 5%\r\n");
    assert_eq!(
        (code, text.as_str()),
        (
            1,
            "standard input: line 2: unknown key `margn`; did you mean `margin`?\n"
        )
    );
    let (code, text, _) = nodetend(&["validate", "/dev/zero"], b"");
    assert!(code == 1 && text.contains("larger than"), "{text}");
    let (code, _, error) = nodetend(&["validate", "missing.yaml"], b"");
    assert!(code == 2 && error.contains("cannot read missing.yaml"), "{error}");
}

#[test]
fn the_kubectl_plugins_help_lists_every_command() {
    let mut plugin = Command::new(env!("CARGO_BIN_EXE_nodetend"));
    let help = plugin.arg0("kubectl-nodetend").arg("--help").output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    assert!(help.contains("\n  fleet ") && help.contains("\n  validate "), "{help}");
}
