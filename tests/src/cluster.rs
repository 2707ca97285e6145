//! One lab, from `lab up` to its end.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Mutex, OnceLock};

use crate::api::Client;
use crate::{Node, until};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("the tests are in the repository")
}

pub fn cache() -> PathBuf {
    std::env::var_os("LAB_CACHE").map_or_else(|| "/var/cache/nodetend-lab".into(), PathBuf::from)
}

pub struct Lab {
    owner: Child,
    pub id: String,
    /// Made when it is first used: under kubeadm there is no API until a node serves it.
    pub(crate) client: OnceLock<Client>,
    booted: Mutex<BTreeSet<u8>>,
}

#[track_caller]
pub(crate) fn stdout(what: &str, output: &Output) -> String {
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{what} failed:\n{text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    text.trim_end().to_owned()
}

impl Lab {
    /// A control plane and nothing else. The calling thread moves into the lab's network.
    pub fn bare(environment: &[(&str, &str)]) -> Self {
        assert!(
            cache().join("agent/nodetend").exists(),
            "the agent's image is missing; run `make image`"
        );
        // In a session of its own it outlives a kill of the test's process group, and cleans up.
        let mut command = Command::new("setsid");
        command
            .arg(repository().join("tests/lab/lab"))
            .arg("up")
            .envs(environment.iter().copied());
        let mut owner = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("starting the lab");
        let mut id = String::new();
        BufReader::new(owner.stdout.take().expect("piped"))
            .read_line(&mut id)
            .expect("reading the lab's id");
        let id = id.trim().to_owned();
        assert!(
            !id.is_empty(),
            "the lab did not start; it needs root and `tests/lab/lab install`"
        );
        let network = std::fs::File::open(format!("/proc/{id}/ns/net")).expect("the lab's network");
        nix::sched::setns(network, nix::sched::CloneFlags::CLONE_NEWNET).expect("entering the lab's network");
        Self {
            owner,
            id,
            client: OnceLock::new(),
            booted: Mutex::default(),
        }
    }

    /// A cluster with flannel and `count` Ready nodes.
    pub fn with_nodes(count: u8, environment: &[(&str, &str)]) -> Self {
        let lab = Self::bare(environment);
        lab.install_flannel(&[]);
        (1..=count).for_each(|number| drop(lab.boot(number, environment)));
        (1..=count).for_each(|number| lab.node(number).wait_ready());
        lab
    }

    /// `changes` are replacements in the manifest.
    pub fn install_flannel(&self, changes: &[(&str, &str)]) {
        self.apply(&changes.iter().fold(
            include_str!("../lab/flannel.yaml").to_owned(),
            |manifest, (from, to)| manifest.replace(from, to),
        ));
    }

    pub fn boot(&self, number: u8, environment: &[(&str, &str)]) -> Node<'_> {
        let node = self.power_on(number, environment);
        until("the Node has a podCIDR", || {
            node.object()["spec"]["podCIDR"].is_string()
        });
        node
    }

    pub(crate) fn power_on(&self, number: u8, environment: &[(&str, &str)]) -> Node<'_> {
        let output = self
            .command(&["node", &number.to_string()])
            .envs(environment.iter().copied())
            .output();
        stdout("booting a node", &output.expect("running the lab"));
        self.booted.lock().expect("the nodes").insert(number);
        let node = self.node(number);
        node.write("/etc/nodetend.yaml", crate::QUICK);
        node
    }

    pub fn node(&self, number: u8) -> Node<'_> {
        Node {
            lab: self,
            number,
            name: format!("n{number}"),
        }
    }

    /// A file of the control plane, such as `audit.log`.
    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}/run/{name}", self.id, cache().display()).into()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(repository().join("tests/lab/lab"));
        command.args(arguments).env("LAB", &self.id).stdin(Stdio::null());
        command
    }

    pub fn output(&self, arguments: &[&str], input: &[u8]) -> Output {
        let mut child = self
            .command(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("running the lab");
        let _closed_early = child.stdin.take().expect("piped").write_all(input);
        child.wait_with_output().expect("waiting for the lab")
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        stdout(&arguments.join(" "), &self.output(arguments, b""))
    }

    /// Runs a shell command on the operator's workstation, where kubectl is the cluster's admin.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(&["hub", "bash", "-euo", "pipefail", "-c", script])
    }

    #[track_caller]
    pub fn apply(&self, manifest: &(impl ToString + ?Sized)) {
        stdout(
            "kubectl apply",
            &self.output(
                &["kubectl", "apply", "--validate=false", "-f", "-"],
                manifest.to_string().as_bytes(),
            ),
        );
    }

    /// Drops the packets between nodes that match, in nft's words. Node n2 is on the port `to-n2`.
    pub fn drop_on_the_switch(&self, packets: &str) {
        self.run(&["cut", packets]);
    }

    pub fn mend_the_switch(&self) {
        self.run(&["cut"]);
    }

    fn show_state(&self) {
        let show = |arguments: &[&str]| eprintln!("{}", String::from_utf8_lossy(&self.output(arguments, b"").stdout));
        show(&[
            "kubectl",
            "get",
            "nodes,pods",
            "--all-namespaces",
            "--output=wide",
            "--request-timeout=5s",
        ]);
        for number in self.booted.lock().expect("the nodes").iter() {
            let logs =
                "tail -qn 15 /var/log/pods/nodetend_*/*/*.log | cut -d' ' -f4-; journalctl -q -o cat -u nodetend -n 15";
            let check = "timeout 30 /lab/agent/nodetend check --config /etc/nodetend.yaml";
            show(&["exec", &number.to_string(), "sh", "-c", &format!("{logs}; {check}")]);
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show_state();
        }
        // Waiting closes its standard input, which ends the lab.
        let _ended = self.owner.wait();
    }
}
