//! What the runtime's next start and the machine's next boot will find.

use serde::{Deserialize, Serialize};

use super::{BadFile, Observed, Sourced};

/// A container runtime that has a unit of its own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuntimeStart {
    /// "containerd" or "crio".
    pub name: String,
    pub unit: String,
    pub masked: bool,
    /// Nothing starts the unit at boot.
    pub disabled: bool,
    /// Files and directories at which it would stop.
    pub bad_files: Vec<BadFile>,
    /// Directories that take no writes, and that some versions of it need to write to.
    pub doubtful_dirs: Vec<BadFile>,
    /// State that the running process has, and that the next one will not find.
    pub lost_files: Vec<String>,
    /// Its unit's files, its program and its config files, if they changed after the running containerd started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_files: Option<Vec<String>>,
    /// Where it keeps images and containers.
    pub data_dirs: Vec<String>,
    /// Absent while the running process has the config that is on disk.
    pub config: Observed<RuntimeSettings>,
    /// Why one of its files could not be judged.
    pub unseen: Option<String>,
}

/// What containerd makes of its config files. They can hold passwords, so only these settings are taken.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuntimeSettings {
    /// The config file that changed last.
    pub file: String,
    pub root: Option<String>,
    pub snapshotter: Option<String>,
    pub sandbox_image: Option<String>,
    pub cni_dir: Option<String>,
    pub cni_plugin_dirs: Vec<String>,
    pub cgroup_driver: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Boot {
    /// Entries of fstab that a boot waits for, and whose disk is not there.
    pub missing_disks: Vec<Disk>,
    /// Mounts that hold the kubelet's or the runtime's data, and that no boot makes.
    pub passing_mounts: Vec<PassingMount>,
    /// Those that pods need and that are loaded now. One that is built into the kernel is left out.
    pub modules: Vec<Module>,
    /// Sysctls that `protectKernelDefaults` insists on, and that a boot leaves at another value.
    pub wrong_sysctls: Vec<BootSysctl>,
    /// Units that switch swap on at boot, apart from those that are made of fstab.
    pub swap_units: Vec<Sourced>,
    /// No link on disk has a target start the kubelet, whatever systemd has loaded.
    pub kubelet_unlinked: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Disk {
    pub source: String,
    pub path: String,
    /// Its line in fstab.
    pub line: usize,
    /// Whether something is mounted at its path all the same.
    #[serde(default)]
    pub is_mounted: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PassingMount {
    pub path: String,
    pub source: String,
    pub fs_type: String,
    /// The data directory that lies on it.
    pub holds: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Module {
    pub name: String,
    pub at_boot: ModuleAtBoot,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModuleAtBoot {
    Loaded,
    NotLoaded,
    /// This file of modprobe.d keeps it from loading.
    Barred(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BootSysctl {
    pub key: String,
    pub wanted: String,
    pub value: String,
    /// `None` if the value is the kernel's default.
    pub file: Option<String>,
}
