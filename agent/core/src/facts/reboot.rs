//! What works now, and will not after the machine's next boot.

use std::fmt;

use super::network::forwarding::{self, Purpose, State};
use crate::distribution::Style;
use crate::model::{
    Boot, BootSysctl, Disk, Host, IPV4_FORWARD, ModuleAtBoot, NextStart, PassingMount, Snapshot, Sourced,
};

#[derive(Debug, Clone, PartialEq)]
pub enum BootFault<'a> {
    MissingDisk(&'a Disk),
    PassingMount(&'a PassingMount),
    Module { name: &'a str, barred_by: Option<&'a str> },
    SwitchedOff { key: &'a str, file: &'a str },
    KernelDefault(&'a BootSysctl),
    SwapUnit { unit: &'a Sourced, origin: &'a str },
}

impl fmt::Display for BootFault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the node will not survive a reboot: ")?;
        match self {
            Self::MissingDisk(Disk { source, path, line, .. }) => write!(
                f,
                "line {line} of /etc/fstab mounts {source} at {path} without nofail, and there is no such disk"
            ),
            Self::PassingMount(PassingMount {
                path, source, holds, ..
            }) => write!(
                f,
                "{holds} lies on {source} at {path}, which neither /etc/fstab nor a unit mounts at boot"
            ),
            Self::Module { name, barred_by: None } => {
                write!(f, "pods need the module {name}, and nothing loads it at boot")
            }
            Self::Module {
                name,
                barred_by: Some(file),
            } => write!(f, "pods need the module {name}, and {file} keeps it from loading"),
            Self::SwitchedOff { key, file } => write!(
                f,
                "{file} sets {key} to 0, at boot and at each `sysctl --system`, and pods need it on"
            ),
            Self::KernelDefault(BootSysctl {
                key,
                wanted,
                value,
                file,
            }) => {
                write!(f, "protectKernelDefaults needs {key} to be {wanted}, but ")?;
                match file {
                    Some(file) => write!(f, "{file} sets it to {value}"),
                    None => write!(f, "no file in sysctl.d sets it, and the kernel's default is {value}"),
                }
            }
            Self::SwapUnit { unit, origin } => write!(
                f,
                "{} ({}) turns on swap and failSwapOn is true ({origin})",
                unit.value, unit.file
            ),
        }
    }
}

/// None if the boot could not be looked at.
pub fn faults(snapshot: &Snapshot) -> Vec<BootFault<'_>> {
    let (Some(boot), Some(host)) = (snapshot.boot.seen(), snapshot.host.seen()) else {
        return Vec::new();
    };
    let next = snapshot.kubelet.seen().and_then(|kubelet| kubelet.next.seen());
    let mut faults: Vec<_> = boot.missing_disks.iter().map(BootFault::MissingDisk).collect();
    faults.extend(next.into_iter().flat_map(|next| swap(boot, next)));
    let distribution = host.distribution();
    // k3s and its like live on the machine's own mounts. A provider's bootstrap makes them at each boot.
    if !distribution.managed || distribution.style != Style::Unit {
        faults.extend(boot.passing_mounts.iter().map(BootFault::PassingMount));
    }
    // Both kinds load modules and set sysctls themselves.
    if !distribution.managed {
        faults.extend(modules(snapshot, boot));
        faults.extend(switched_off(snapshot, host));
        faults.extend(boot.wrong_sysctls.iter().map(BootFault::KernelDefault));
    }
    faults
}

fn swap<'a>(boot: &'a Boot, next: &'a NextStart) -> Vec<BootFault<'a>> {
    let Some(settings) = next
        .settings
        .as_ref()
        .filter(|settings| settings.fail_swap_on && !next.swaps_off)
    else {
        return Vec::new();
    };
    let origin = settings.origin("failSwapOn");
    boot.swap_units
        .iter()
        .map(|unit| BootFault::SwapUnit { unit, origin })
        .collect()
}

fn modules<'a>(snapshot: &Snapshot, boot: &'a Boot) -> Vec<BootFault<'a>> {
    let switches = forwarding::switches(snapshot).unwrap_or_default();
    let filters_a_bridge = switches.iter().any(|switch| switch.purpose == Purpose::BridgeFilter);
    let image_dir = snapshot.runtime.seen().and_then(|runtime| runtime.image_dir.as_ref());
    let layers_images = image_dir.is_some_and(|dir| dir.contains("overlay"));
    let mut faults = Vec::new();
    for module in &boot.modules {
        let name = module.name.as_str();
        let is_needed = match name {
            "br_netfilter" => filters_a_bridge,
            "overlay" => layers_images,
            "vxlan" => snapshot
                .network
                .seen()
                .is_some_and(|network| network.link("flannel.1").is_some()),
            _ => false,
        };
        match &module.at_boot {
            ModuleAtBoot::NotLoaded if is_needed => faults.push(BootFault::Module { name, barred_by: None }),
            ModuleAtBoot::Barred(file) if is_needed => faults.push(BootFault::Module {
                name,
                barred_by: Some(file),
            }),
            _ => {}
        }
    }
    faults
}

/// One that is off already is `network.forwarding`'s.
fn switched_off<'a>(snapshot: &'a Snapshot, host: &'a Host) -> Vec<BootFault<'a>> {
    let switches = forwarding::switches(snapshot).unwrap_or_default();
    let on = switches.iter().filter(|switch| switch.state == State::On);
    let mut keys: Vec<_> = on.map(|switch| switch.key).collect();
    // A node that has no pods yet is meant to get some.
    if switches.is_empty() && host.sysctls.get(IPV4_FORWARD).is_some_and(|value| value == "1") {
        keys.push(IPV4_FORWARD);
    }
    let mut faults = Vec::new();
    for key in keys {
        if let Some(setting) = host.boot_sysctls.get(key).filter(|setting| setting.value == "0") {
            faults.push(BootFault::SwitchedOff {
                key,
                file: &setting.file,
            });
        }
    }
    faults
}
