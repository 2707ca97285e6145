//! The agent on a kernel of its own, where no check is skipped. The machine is emulated, so a fault of the network is timed for comparison.

use std::time::Duration;

use nodetend_lab::{Deployment, Lab, pod, slow_down, until};

use crate::fault::{Fault, STALE_ADDRESS, time};
use crate::memory;

/// The deadline is for the emulation, and the rest lets one fault be timed over and over.
const CONFIG: &str = "timing: {sourceDeadline: 60s, flapPeriod: 0s, kernelQuiet: 5s, retry: 5s}";

const LOGGED_ERROR: Fault = Fault {
    name: "ext4 logs an error",
    condition: "NodetendKernelProblem",
    make: "echo bench >/sys/fs/ext4/vdb/trigger_fs_error",
    cure: ":",
};

pub fn run() {
    slow_down();
    let lab = Lab::bare(&[]);
    lab.run(&["install-vm"]);
    lab.install_flannel(&[]);
    let node = lab.boot(1, &[("LAB_WORLD", "vm"), ("LAB_DISK", "2G")]);
    lab.deploy(CONFIG, Deployment::Plain);
    lab.start(&pod("web", "n1", ""));
    // The serial console would slow every report down.
    node.sh("dmesg --console-level 1");
    until("the node is quiet", || node.quiet());
    for fault in [LOGGED_ERROR, STALE_ADDRESS] {
        time(&node, &fault, 5, Duration::from_secs(5));
    }
    println!("after that: {:.1} MiB", memory(&node, &node.agent_pid(), "VmRSS"));
}
