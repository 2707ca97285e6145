//! The running flanneld, what would start it again, and the files that it would start from.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;

use anyhow::Context;
use jiff::Timestamp;

use super::process::{self, Running};
use super::programs::Loader;
use super::root::file_name;
use super::{Layout, Root, logs, unit_files};
use crate::distribution::{K3S_CONFIG, K3S_FLANNEL_DIR, Style};
use crate::facts::network::cni::FLANNEL_CONTAINER;
use crate::model::{FlannelFiles, FlannelOwner, Flanneld, NoVerdict, Program, Snapshot};
use crate::parse::cni as parse;
use crate::parse::flags::{Flags, sourced};
use crate::text;

const NAME: &str = "flanneld";
const NET_CONFIG: &str = "/etc/kube-flannel/net-conf.json";
/// Each of these tells flanneld which device to send through.
const UPLINK_FLAGS: [&str; 5] = ["iface", "iface-regex", "iface-can-reach", "public-ip", "public-ipv6"];

/// `last_pid` saves the search for the process, and is updated.
pub fn read(root: &Root, snapshot: &Snapshot, last_pid: &mut Option<u32>) -> Option<Flanneld> {
    let running = process::find(root, *last_pid, |name| name == NAME)?;
    let pid = running.process.pid;
    *last_pid = Some(pid);
    let settings = Settings {
        flags: Flags::parse(&sourced(&running.arguments, "")),
        environment: root.proc(&format!("{pid}/environ")).unwrap_or_default(),
    };
    let owner = owner(root, snapshot, pid);
    let files = files(root, &running, &settings, owner.as_ref());
    Some(Flanneld {
        started_at: running.process.started_at,
        follows_pod_cidr: settings.follows_pod_cidr(),
        follows_default_route: UPLINK_FLAGS.iter().all(|flag| settings.get(flag).is_none()),
        api_address: settings.api_address(),
        stopped: is_stopped(root, pid).then_some(pid),
        owner,
        files: files.map_err(NoVerdict::from).into(),
    })
}

fn is_stopped(root: &Root, pid: u32) -> bool {
    root.proc(&format!("{pid}/status"))
        .is_ok_and(|status| status.contains("\nState:\tT"))
}

/// The flannel that is a part of k3s, unless that was switched off.
pub fn inside_k3s(root: &Root, layout: &Layout, snapshot: &Snapshot, has_subnet_env: bool) -> Option<Flanneld> {
    if layout.distribution.style != Style::Inside("k3s") {
        return None;
    }
    if !has_subnet_env && !root.exists(&layout.in_data_dir(K3S_FLANNEL_DIR)) {
        return None;
    }
    let k3s = snapshot.kubelet.seen()?.process.as_ref()?;
    let mut flanneld = Flanneld {
        started_at: k3s.started_at,
        follows_pod_cidr: true,
        follows_default_route: false,
        api_address: None,
        stopped: None,
        owner: None,
        files: crate::model::Observed::Failed("the unit of k3s is not known".into()),
    };
    if let Some(unit) = snapshot.unit.seen().filter(|unit| unit.main_pid == k3s.pid) {
        // k3s runs from a copy that it has unpacked, so only the unit's program shows a staged upgrade.
        let mut comparison = Comparison::new(root, &unit.program, k3s.started_at);
        comparison.unchanged(root, &unit.program);
        comparison.unchanged(root, K3S_CONFIG);
        comparison.unchanged(root, &format!("{K3S_CONFIG}.d"));
        for path in root.children(&format!("{K3S_CONFIG}.d")) {
            comparison.unchanged(root, &path);
        }
        let compared = comparison.unit_unchanged(root, &unit.name);
        flanneld.owner = Some(FlannelOwner::Unit(unit.name.clone()));
        flanneld.files = compared.map(|()| comparison.files).map_err(NoVerdict::from).into();
    }
    Some(flanneld)
}

/// The last line in the log of flannel's latest container.
pub fn last_words(root: &Root, snapshot: &Snapshot) -> Option<String> {
    let containers = snapshot.runtime.seen()?.containers.iter();
    let own = containers.filter(|container| container.name == FLANNEL_CONTAINER);
    let tail = logs::tail(root, snapshot, own.max_by_key(|container| container.attempt)?).ok()?;
    // The runtime puts the time, the stream and a tag before each line.
    let message = tail.lines().next_back()?.splitn(4, ' ').last()?;
    Some(text::shorten(&text::redact(message), 300))
}

struct Settings {
    flags: Flags,
    environment: String,
}

impl Settings {
    /// A flag, or else the environment variable that stands for it.
    fn get(&self, flag: &str) -> Option<&str> {
        let prefix = format!("FLANNELD_{}=", flag.to_uppercase().replace('-', "_"));
        let from_environment = self.environment.split('\0').find_map(|pair| pair.strip_prefix(&prefix));
        let value = self.flags.value(flag).or(from_environment);
        value.filter(|value| !value.is_empty())
    }

    fn api_address(&self) -> Option<IpAddr> {
        if !self.follows_pod_cidr() || self.get("kubeconfig-file").or(self.get("kube-api-url")).is_some() {
            return None;
        }
        let mut variables = self.environment.split('\0');
        variables.find_map(|pair| pair.strip_prefix("KUBERNETES_SERVICE_HOST=")?.parse().ok())
    }

    fn follows_pod_cidr(&self) -> bool {
        self.get("kube-subnet-mgr")
            .is_some_and(|value| value.starts_with(['t', 'T', '1']))
    }
}

fn owner(root: &Root, snapshot: &Snapshot, pid: u32) -> Option<FlannelOwner> {
    let cgroups = root.proc(&format!("{pid}/cgroup")).ok()?;
    if let Some(id) = parse::container_id(&cgroups) {
        let runtime = snapshot.runtime.seen()?;
        let container = runtime.containers.iter().find(|container| container.id == id)?;
        return Some(FlannelOwner::Container {
            pod: runtime.sandbox(&container.sandbox)?.pod.clone(),
            name: container.name.clone(),
        });
    }
    // Started from a shell, it sits in the cgroup of sshd or some such unit, which must not be restarted.
    let mut units = cgroups.lines().map(file_name);
    let unit = units.find(|name| name.ends_with(".service") && name.contains("flannel"))?;
    Some(FlannelOwner::Unit(unit.into()))
}

fn files(
    root: &Root,
    running: &Running,
    settings: &Settings,
    owner: Option<&FlannelOwner>,
) -> anyhow::Result<FlannelFiles> {
    let pid = running.process.pid;
    // Paths mean what they mean to flanneld, which is in a container or under a root of its own.
    let root_link = root.at(&format!("/proc/{pid}/root"));
    let root_path = fs::read_link(&root_link).with_context(|| format!("cannot read /proc/{pid}/root"))?;
    let own_root = Root::new(&root_link);
    let exe = running
        .process
        .exe
        .as_deref()
        .with_context(|| format!("cannot read /proc/{pid}/exe"))?;
    let exe = exe
        .strip_prefix(root_path.to_string_lossy().trim_end_matches('/'))
        .unwrap_or(exe);

    // The first word names the binary, or the interpreter of a script that the second word names.
    let command_line = root.proc(&format!("{pid}/cmdline"))?;
    let is_program = |word: &str| word.starts_with('/') && file_name(word) == NAME;
    let mut words = command_line.split('\0');
    let binary = words.next().filter(|word| is_program(word));
    let script = words.next().filter(|word| is_program(word));
    let program = binary.or(script).unwrap_or(exe);
    let mut comparison = Comparison::new(&own_root, program, running.process.started_at);
    if binary.is_none() && script.is_some() {
        comparison.unchanged(&own_root, program);
    } else if running.process.exe_replaced || own_root.resolve(program).is_ok_and(|real| real != exe) {
        comparison.files.changed.push(program.into());
    }

    if own_root.changed_at(program) > running.process.started_at
        && let Program::Broken { flaw, .. } = Loader::new(&own_root, Vec::new()).at(program)
    {
        // A library may be on a path that only its environment names.
        comparison.files.flaw = Some(flaw).filter(|flaw| flaw.file == program);
    }

    let net_config = settings.get("net-config-path").unwrap_or(NET_CONFIG);
    // In etcd mode it reads neither of these.
    if settings.follows_pod_cidr() {
        for path in [Some(net_config), settings.get("kubeconfig-file")]
            .into_iter()
            .flatten()
        {
            if !own_root.exists(path) {
                comparison.files.missing.push(path.into());
            }
        }
    }
    if own_root.exists(net_config) {
        comparison.unchanged(&own_root, net_config);
        let text = own_root
            .text(net_config)
            .with_context(|| format!("cannot read {net_config}"))?;
        let networks = parse::flannel_networks(&text);
        comparison.files.networks = networks.map_err(|problem| anyhow::anyhow!("{net_config}: {problem}"))?;
    }
    if let Some(FlannelOwner::Unit(unit)) = owner {
        comparison.unit_unchanged(root, unit)?;
    }
    Ok(comparison.files)
}

/// Compares files with the start of a process.
struct Comparison {
    started_at: Timestamp,
    files: FlannelFiles,
}

impl Comparison {
    fn new(root: &Root, program: &str, started_at: Timestamp) -> Self {
        let mut files = FlannelFiles {
            program: program.into(),
            ..FlannelFiles::default()
        };
        match root.metadata(program) {
            Ok(metadata) => files.executable = metadata.is_file() && metadata.permissions().mode() & 0o111 != 0,
            Err(_) => files.missing.push(program.into()),
        }
        Self { started_at, files }
    }

    fn unchanged(&mut self, root: &Root, path: &str) {
        if root.exists(path) && root.changed_at(path) > self.started_at {
            self.files.changed.push(path.into());
        }
    }

    fn unit_unchanged(&mut self, root: &Root, unit: &str) -> anyhow::Result<()> {
        let on_disk = unit_files::read(root, unit).with_context(|| format!("cannot read the files of {unit}"))?;
        let on_disk = on_disk.with_context(|| format!("no file of {unit} has an ExecStart"))?;
        self.files
            .missing
            .extend(on_disk.bad_files.into_iter().map(|file| file.path));
        for path in &on_disk.inputs {
            // A directory changes with each unrelated file in it.
            if root.metadata(path).is_ok_and(|metadata| metadata.is_file()) {
                self.unchanged(root, path);
            }
        }
        Ok(())
    }
}
