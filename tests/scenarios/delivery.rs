//! The ways to install nodetend, and the lab's own promises.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nodetend_lab::{Lab, repository, until};

#[test]
fn the_host_service_reports_a_dead_kubelet_and_its_cause() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    node.install_host_service(false);
    until("it reports with the kubelet's credentials", || {
        node.condition("NodetendKubeletProblem")["status"] == "False"
    });

    lab.start(&nodetend_lab::pod("web", "n1", ""));
    node.allow("all", false);
    node.sh("sysctl -w net.ipv4.ip_forward=0");
    node.withheld("a host service needs a --kubeconfig of its own");

    node.sh("sed -i 's/$/ --container-runtime=remote/' /etc/default/kubelet; systemctl restart kubelet");
    let message = || {
        node.condition("NodetendKubeletProblem")["message"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    until("it names the cause", || {
        message().contains("crash-looping")
            && message().contains("rejects the flag --container-runtime from /etc/default/kubelet")
    });
    assert_eq!(node.check().first("kubelet.service")["caused_by"], "kubelet.next-start");

    node.sh("systemctl stop nodetend");
    assert_eq!(
        node.sh("systemctl show nodetend -p Result -p ExecMainStatus"),
        "Result=success\nExecMainStatus=0"
    );
}

/// `source` is the arguments that tell `cargo install` where nodetend is.
fn install_and_run(source: &[&str]) {
    let prefix = tempfile::tempdir().unwrap();
    // A debug build in a directory of its own keeps its dependencies between runs.
    let status = Command::new(env!("CARGO"))
        .args(["install", "--quiet", "--debug"])
        .args(source)
        .arg("--root")
        .arg(prefix.path())
        .arg("--target-dir")
        .arg(nodetend_lab::cache().join("install-target"))
        .status();
    assert!(status.unwrap().success());
    let example = repository().join("examples/rejoined-node.json");
    let output = Command::new(prefix.path().join("bin/nodetend"))
        .args(["check", "--from"])
        .arg(example)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stdout).contains("but this Node's podCIDR is"));
}

#[test]
fn cargo_install_from_git_gives_a_working_binary() {
    let url = format!("file://{}", repository().display());
    install_and_run(&["--locked", "--git", &url, "nodetend"]);
}

#[test]
#[ignore = "long suite"]
fn cargo_install_from_a_package_gives_a_working_binary() {
    let dir = tempfile::tempdir().unwrap();
    let pack = r#"cargo package --quiet --locked --allow-dirty --no-verify -p nodetend-core -p nodetend --target-dir "$0"
        cd "$0"; for crate in package/*.crate; do tar -xf "$crate"; done"#;
    let mut shell = Command::new("sh");
    shell.args(["-ec", pack]).arg(dir.path()).current_dir(repository());
    assert!(shell.status().unwrap().success());
    let unpacked = |name: &str| format!("{}/{name}-{}", dir.path().display(), env!("CARGO_PKG_VERSION"));
    // No registry has the core. That changes its entry in the lock file, so `--locked` would refuse.
    let core = format!("patch.crates-io.nodetend-core.path='{}'", unpacked("nodetend-core"));
    install_and_run(&["--path", &unpacked("nodetend"), "--config", &core]);
}

#[test]
fn a_lab_whose_owner_is_killed_leaves_nothing_behind() {
    let script = repository().join("tests/lab/lab");
    let mut owner = Command::new("sleep").arg("600").stdout(Stdio::piped()).spawn().unwrap();
    let mut up = Command::new(&script)
        .arg("up")
        .stdin(owner.stdout.take().unwrap())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let id = BufReader::new(up.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    assert!(
        Command::new(&script)
            .args(["node", "9"])
            .env("LAB", &id)
            .status()
            .unwrap()
            .success()
    );
    let find =
        |script: &str| String::from_utf8(Command::new("sh").args(["-c", script]).output().unwrap().stdout).unwrap();
    let cgroups = format!(
        "find /sys/fs/cgroup -type d -name 'nodetend-lab-{}-*' -prune 2>/dev/null",
        up.id()
    );
    let disks = "grep -l n9/var.img /sys/block/loop*/loop/backing_file";
    assert!(!find(&cgroups).is_empty() && !find(disks).is_empty());

    owner.kill().unwrap();
    owner.wait().unwrap();
    up.wait().unwrap();
    assert!(!std::path::Path::new(&format!("/proc/{id}")).exists());
    assert_eq!(find(&cgroups), "");
    until("the loop device is released", || find(disks).is_empty());
    assert_eq!(std::fs::read_dir(nodetend_lab::cache().join("run")).unwrap().count(), 0);
}
