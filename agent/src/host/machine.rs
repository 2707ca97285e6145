//! Facts about the machine: boot, swap, cgroups, sysctls and the NFS helper.

use std::collections::BTreeMap;

use nix::sys::statvfs::{FsFlags, statvfs};

use super::{Layout, Root, process, tracked};
use crate::model::{Host, IPV4_FORWARD, SYSCTLS, Sourced};
use crate::parse::system;

pub fn sysctl_path(key: &str) -> String {
    format!("sys/{}", key.replace('.', "/"))
}

pub fn read(root: &Root, layout: &Layout, kubelet_root: &str) -> Host {
    let nfs_helper = has_nfs_helper(root);
    let init = process::read(root, 1);
    Host {
        tracked: tracked::machine(root, init.as_ref()),
        booted_at: init.map(|init| init.process.started_at),
        os: layout.os.clone(),
        distribution: layout.distribution.name.into(),
        etc_read_only: !units_are_writable(root),
        cgroup_v1: root.resolve("/sys/fs/cgroup/memory/memory.limit_in_bytes").is_ok()
            || root.resolve("/sys/fs/cgroup/cpu/tasks").is_ok(),
        swap_active: active_swap(root),
        swap_at_boot: swap_at_boot(root),
        sysctls: live_sysctls(root),
        boot_sysctls: boot_sysctls(root, &SYSCTLS),
        tools: Some(find_tools(root)),
        nfs_helper,
        nfs_pods: if nfs_helper {
            Vec::new()
        } else {
            nfs_pods(root, kubelet_root)
        },
    }
}

/// Whether something has changed that the kernel does not announce.
pub fn has_changed(root: &Root, host: &Host) -> bool {
    live_sysctls(root) != host.sysctls || active_swap(root) != host.swap_active
}

fn find_tools(root: &Root) -> Vec<String> {
    let directories = ["/usr/bin", "/usr/local/bin", "/usr/sbin", "/usr/local/sbin"];
    let is_installed = |tool: &&str| {
        directories
            .iter()
            .any(|directory| root.exists(&format!("{directory}/{tool}")))
    };
    ["crictl", "ctr", "nodetend"]
        .into_iter()
        .filter(is_installed)
        .map(Into::into)
        .collect()
}

fn has_nfs_helper(root: &Root) -> bool {
    let dirs = ["/sbin", "/usr/sbin", "/usr/bin", "/usr/local/sbin"];
    dirs.iter().any(|dir| root.exists(&format!("{dir}/mount.nfs")))
}

fn nfs_pods(root: &Root, kubelet_root: &str) -> Vec<String> {
    let Ok(pods) = root.resolve(&format!("{kubelet_root}/pods")) else {
        return Vec::new();
    };
    let mut uids = Vec::new();
    for uid in root.list(&pods).unwrap_or_default() {
        // The kubelet makes this directory before it tries the mount, for a claim as for an inline volume.
        let volumes = format!("{uid}/volumes/kubernetes.io~nfs");
        if root.resolve_in(&pods, &volumes).is_ok() {
            uids.push(uid);
        }
    }
    uids
}

fn units_are_writable(root: &Root) -> bool {
    let Ok(dir) = root.locate("/etc/systemd/system") else {
        return false;
    };
    statvfs(&dir).is_ok_and(|filesystem| !filesystem.flags().contains(FsFlags::ST_RDONLY))
}

fn active_swap(root: &Root) -> Vec<String> {
    let table = root.proc("swaps").unwrap_or_default();
    let rows = table.lines().skip(1);
    rows.filter_map(|row| row.split_whitespace().next())
        .map(Into::into)
        .collect()
}

fn swap_at_boot(root: &Root) -> Vec<String> {
    let is_masked = |unit: &str| super::unit_files::is_masked(root, unit);
    let mut areas = system::fstab_swap(&root.text("/etc/fstab").unwrap_or_default());
    areas.retain(|area| !is_masked("swap.target") && !is_masked(&system::swap_unit(area)));
    areas
}

fn live_sysctls(root: &Root) -> BTreeMap<String, String> {
    let mut values = BTreeMap::new();
    for key in SYSCTLS {
        if let Ok(value) = root.proc(&sysctl_path(key)) {
            values.insert(key.to_owned(), value.trim().to_owned());
        }
    }
    values
}

/// What a boot leaves in each of these that a file sets.
pub fn boot_sysctls(root: &Root, keys: &[&str]) -> BTreeMap<String, Sourced> {
    let dirs = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"].map(|base| format!("{base}/sysctl.d"));
    let mut files = super::unit_files::layered(root, dirs);
    // systemd reads this one only through a link in sysctl.d, which most distributions have.
    if !super::systemd::is_running(root) {
        files.push("/etc/sysctl.conf".into());
    }
    let texts: Vec<_> = files.iter().map(|file| root.text(file).unwrap_or_default()).collect();
    let texts: Vec<_> = texts.iter().map(String::as_str).collect();
    let mut settings = BTreeMap::new();
    for key in keys {
        let names = match *key {
            IPV4_FORWARD => &[IPV4_FORWARD, "net.ipv4.conf.all.forwarding"],
            _ => std::slice::from_ref(key),
        };
        if let Some((index, value)) = system::sysctl_at_boot(names, &texts) {
            let setting = Sourced {
                value: value.into(),
                file: root.resolve(&files[index]).unwrap_or_else(|_| files[index].clone()),
            };
            settings.insert((*key).to_owned(), setting);
        }
    }
    settings
}
