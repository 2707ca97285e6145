//! What the node itself shows of the kubelet's name, its credentials and its route to the API server.

use std::time::Duration;

use jiff::Timestamp;
use procfs::process::Stat;
use procfs::{FromRead, ProcessCGroups};

use super::root::missing;
use super::{Layout, Root, credentials, unit_files};
use crate::distribution::Style;
use crate::model::{JoinFlags, Membership, Naming, NoVerdict, Process, Proxy, age};
use crate::parse::flags::Flags;
use crate::parse::{proxy, system};

/// cloud-init, Afterburn and Azure's agent leave these. Each can name the machine whatever /etc/hostname holds.
const NAMING_AT_BOOT: [&str; 3] = ["/run/cloud-init", "/run/metadata", "/var/lib/waagent"];
/// A DHCP client names only a machine that has no name of its own.
const DHCP_STATE: [&str; 6] = [
    "/run/NetworkManager",
    "/run/systemd/netif/leases",
    "/run/wicked",
    "/var/lib/dhcp",
    "/var/lib/dhclient",
    "/var/lib/dhcpcd",
];

pub fn join_flags(root: &Root, layout: &Layout, flags: &Flags, kubeconfig: &str) -> JoinFlags {
    let is_embedded = matches!(layout.distribution.style, Style::Inside(_));
    let cloud_names_it = flags.value("cloud-provider").is_some_and(|cloud| cloud != "external");
    // Without this flag the command line was not found, or the kubelet stands alone.
    let naming = if is_embedded || cloud_names_it || flags.get("kubeconfig").is_none() {
        Naming::Other
    } else {
        match flags.value("hostname-override") {
            // A specifier or a variable that systemd has yet to fill in.
            Some(name) if name.contains(['%', '$']) => Naming::Other,
            Some(name) => Naming::Flag(name.trim().to_lowercase()),
            None => Naming::Hostname,
        }
    };
    let bootstrap = flags.value("bootstrap-kubeconfig").filter(|path| root.exists(path));
    JoinFlags {
        kubeconfig: kubeconfig.into(),
        bootstrap_kubeconfig: bootstrap.map(Into::into),
        naming,
    }
}

/// Whether a kubelet without a kubeconfig has lost it. A reset also takes its config, its certificate and its pods.
pub fn was_joined(root: &Root, layout: &Layout, flags: &Flags) -> bool {
    let is_configured = flags.get("kubeconfig").is_some() && flags.value("config").is_none_or(|path| root.exists(path));
    let pki_dir = flags.value("cert-dir").unwrap_or("/var/lib/kubelet/pki");
    let pods_dir = format!("{}/pods", flags.value("root-dir").unwrap_or(layout.kubelet_root()));
    is_configured
        && (root.resolve(&format!("{pki_dir}/kubelet-client-current.pem")).is_ok()
            || root.children(&pods_dir).next().is_some())
}

pub struct Reading {
    pub membership: Membership,
    /// With its password, so it stays out of the snapshot.
    pub proxy_url: Option<String>,
    /// The credentials come from a program of the node, which nodetend does not run for a mere test.
    pub needs_plugin: bool,
}

pub fn read(
    root: &Root,
    layout: &Layout,
    flags: &JoinFlags,
    process: Option<&Process>,
    settle: Duration,
) -> Result<Reading, NoVerdict> {
    let mut unusable = credentials::unusable_file(root, &flags.kubeconfig)?;
    // A kubelet that has lasted with this very file reads it better than we do. A supervisor writes it anew at each start.
    let has_accepted = |path: &str| {
        let lasted = |process: &Process| age(Timestamp::now(), process.started_at) > settle;
        root.exists(path)
            && process.is_some_and(|process| lasted(process) && root.changed_at(path) < process.started_at)
    };
    unusable.take_if(|file| layout.distribution.style != Style::Unit || has_accepted(&file.path));
    let bootstrap = flags.bootstrap_kubeconfig.as_ref().filter(|_| unusable.is_some());
    let kubeconfig = bootstrap.unwrap_or(&flags.kubeconfig);
    let target = credentials::target(root, kubeconfig);

    let environment = process.and_then(|process| root.proc(&format!("{}/environ", process.pid)).ok());
    let environment = environment.filter(|_| !target.has_own_proxy).unwrap_or_default();
    let caught = target
        .server
        .as_ref()
        .and_then(|server| proxy::for_server(&environment, server));
    let membership = Membership {
        unusable,
        bootstrapping: bootstrap.is_some(),
        kubeconfig: kubeconfig.clone(),
        server: target.server.as_deref().map(|url| proxy::address(url).into()),
        proxy: caught.map(|(variable, url)| Proxy {
            variable: variable.into(),
            address: proxy::address(url).into(),
            file: file_that_sets(root, layout, variable),
        }),
        name_at_start: name_at_start(root, &flags.naming),
        name_at_boot: name_at_boot(root, layout, &flags.naming),
        name_in_credentials: target.node_name,
        frozen: process.and_then(|process| frozen(root, process.pid)),
        contact: None,
    };
    Ok(Reading {
        membership,
        proxy_url: caught.map(|(_, url)| url.into()),
        needs_plugin: target.needs_plugin,
    })
}

fn name_at_start(root: &Root, naming: &Naming) -> Option<String> {
    match naming {
        // A pod on the host's network has the host's name too.
        Naming::Hostname => Some(root.proc("sys/kernel/hostname").ok()?.trim().to_lowercase()),
        Naming::Flag(name) => Some(name.clone()),
        Naming::Other => None,
    }
}

fn name_at_boot(root: &Root, layout: &Layout, naming: &Naming) -> Option<String> {
    let is_on_command_line = root.proc("cmdline").is_ok_and(|line| line.contains("hostname="));
    let is_named_anyway = is_on_command_line || NAMING_AT_BOOT.iter().any(|dir| root.exists(dir));
    if *naming != Naming::Hostname || layout.distribution.managed || is_named_anyway {
        return None;
    }
    let file = match root.bytes("/etc/hostname") {
        Err(error) if missing(&error) => Vec::new(),
        file => file.ok()?,
    };
    let name = system::hostname(&String::from_utf8_lossy(&file))?;
    let has_lease = || DHCP_STATE.iter().any(|dir| root.children(dir).next().is_some());
    let is_left_to_dhcp = (name.is_empty() || name.starts_with("localhost")) && has_lease();
    (!is_left_to_dhcp).then_some(name)
}

fn file_that_sets(root: &Root, layout: &Layout, variable: &str) -> Option<String> {
    let on_disk = unit_files::read(root, layout.unit.as_ref()?).ok()??;
    Some(on_disk.environment.get(variable)?.file.clone())
}

pub fn frozen(root: &Root, pid: u32) -> Option<String> {
    let stat = Stat::from_read(root.proc(&format!("{pid}/stat")).ok()?.as_bytes()).ok()?;
    if stat.state == 'T' {
        return Some("stopped by a signal".into());
    }
    let groups = ProcessCGroups::from_read(root.proc(&format!("{pid}/cgroup")).ok()?.as_bytes()).ok()?;
    for group in groups {
        let places: &[(&str, &str, &str)] = if group.hierarchy == 0 {
            &[
                ("", "cgroup.events", "frozen 1"),
                ("/unified", "cgroup.events", "frozen 1"),
            ]
        } else if group.controllers.iter().any(|name| name == "freezer") {
            &[("/freezer", "freezer.state", "FROZEN")]
        } else {
            &[]
        };
        for (hierarchy, file, mark) in places {
            let dir = format!("/sys/fs/cgroup{hierarchy}{}", group.pathname);
            if root
                .text(&format!("{dir}/{file}"))
                .is_ok_and(|state| state.contains(mark))
            {
                return Some(format!("in the frozen cgroup {dir}"));
            }
        }
    }
    None
}
