//! Holds preflight's table against real kubelets. Each run ends at the validation of its config, so none starts.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use nodetend::parse::kubelet_output::refused_gate;
use nodetend::preflight::table::{CONFIRMED, FIELDS, FLAGS, GATES};
use nodetend_lab::cache;

const NO_PORT: &str = "99999";

pub fn kubelet(minor: u32) -> PathBuf {
    let directory = match minor {
        34 => "k8s-new".into(),
        33 => "k8s-old".into(),
        _ => format!("kubelet-1.{minor}"),
    };
    let path = cache().join(directory).join("bin/kubelet");
    assert!(path.exists(), "run `tests/lab/lab install-kubelets`");
    path
}

/// As nobody, with no network, and with a port that it has to refuse.
fn ask(minor: u32, argument: &str) -> String {
    let output = Command::new("unshare")
        .args(["--net", "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"])
        .arg(kubelet(minor))
        .args([
            &format!("--healthz-port={NO_PORT}"),
            "--container-runtime-endpoint=unix:///none",
        ])
        .arg(argument)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if argument == "--help" {
        return text;
    }
    text.split("Usage:").next().unwrap().to_owned()
}

fn help(minor: u32) -> String {
    assert!(ask(minor, "--version").contains(&format!("Kubernetes v1.{minor}.")));
    ask(minor, "--help")
}

#[test]
#[ignore = "needs the older kubelets"]
fn each_kubelet_has_exactly_the_flags_of_the_table() {
    for minor in CONFIRMED {
        let help = help(minor);
        let lines = help.lines().map(str::trim_start);
        let lines = lines.filter_map(|line| line.strip_prefix("--").or(line.get(2..)?.strip_prefix(", --")));
        let mut real: BTreeSet<_> = lines.map(|line| line.split([' ', '[']).next().unwrap()).collect();
        // Some are hidden from the help.
        for row in FLAGS.rows() {
            if !real.contains(row.name) && !ask(minor, &format!("--{}=1", row.name)).contains("unknown flag") {
                real.insert(row.name);
            }
        }
        let listed: BTreeSet<_> = FLAGS
            .rows()
            .filter(|row| row.is_in(minor))
            .map(|row| row.name)
            .collect();
        let differences: Vec<_> = real.symmetric_difference(&listed).collect();
        assert!(differences.is_empty(), "1.{minor}: {differences:?}");
    }
}

/// Drops from `gates` what the kubelet refuses to set to `value`, until it takes the rest. Returns those, with the reason.
fn refused(minor: u32, mut gates: BTreeSet<&str>, value: bool) -> BTreeMap<&str, &'static str> {
    let mut all = BTreeMap::new();
    loop {
        let pairs: Vec<_> = gates.iter().map(|gate| format!("{gate}={value}")).collect();
        let output = ask(minor, &format!("--feature-gates={}", pairs.join(",")));
        let before = all.len();
        all.extend(
            gates
                .iter()
                .filter_map(|gate| Some((*gate, refused_gate(&output, gate)?))),
        );
        if all.len() == before {
            assert!(output.contains(NO_PORT), "1.{minor}: {output}");
            return all;
        }
        gates.retain(|gate| !all.contains_key(gate));
    }
}

#[test]
#[ignore = "needs the older kubelets, and runs them 2,000 times"]
fn each_kubelet_has_and_locks_exactly_the_feature_gates_of_the_table() {
    for minor in CONFIRMED {
        let help = help(minor);
        let in_help: Vec<_> = help.lines().filter_map(|line| line.split_once("=true|false")).collect();
        assert!(in_help.len() > 50);
        for (name, _) in in_help {
            let name = name.trim();
            assert!(GATES.get(name).is_some_and(|row| row.is_in(minor)), "1.{minor}: {name}");
        }
        let mut gates: BTreeSet<_> = GATES.rows().map(|row| row.name).collect();
        for value in [true, false] {
            let real = refused(minor, gates.clone(), value);
            for row in GATES.rows().filter(|row| gates.contains(row.name)) {
                let is_locked = row.locked_to(minor) == Some(!value);
                let expected = if row.is_in(minor) {
                    is_locked.then_some("the gate is locked")
                } else {
                    Some("it has no such gate")
                };
                assert_eq!(real.get(row.name).copied(), expected, "1.{minor}: {}={value}", row.name);
            }
            gates.retain(|gate| GATES.get(gate).unwrap().is_in(minor));
        }
    }
}

#[test]
#[ignore = "needs the older kubelets"]
fn each_kubelet_only_warns_of_the_fields_that_the_table_denies_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o644)).unwrap();
    for minor in CONFIRMED {
        for row in FIELDS.rows() {
            let head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
            let is_duration = row.name.ends_with("Age") || row.name.ends_with("Interval");
            let value = if is_duration { "1h" } else { "null" };
            std::fs::write(&file, format!("{head}\n{}: {value}\n", row.name)).unwrap();
            let output = ask(minor, &format!("--config={}", file.path().display()));
            assert!(output.contains(NO_PORT), "1.{minor}: {output}");
            assert_eq!(
                output.contains("unknown field"),
                !row.is_in(minor),
                "1.{minor}: {}",
                row.name
            );
        }
    }
}
