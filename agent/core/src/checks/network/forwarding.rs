//! The sysctls that pod traffic depends on.

use crate::checks::{Check, Verdict};
use crate::facts::network::forwarding::{self, Purpose, State, Switch};
use crate::facts::reboot::{self, BootFault};
use crate::model::{Finding, IpFamily, Severity, Snapshot, format_device_sysctl};
use crate::plans::network::{enable_forwarding, ids};
use crate::text::shell;

pub const CHECK: Check = Check {
    id: ids::FORWARDING,
    title: "The kernel does not forward pod traffic",
    symptom: "Pods reach nothing beyond their node; or Services and DNS fail when client and server share a node, with `reply \
              from unexpected source`.",
    cause: "`net.ipv4.ip_forward` or its IPv6 twin is 0, often set by a hardening file in sysctl.d; the bridge, \
            the tunnel or the uplink has its own `forwarding` off; or `br_netfilter` is not \
            loaded, so bridged packets bypass kube-proxy's rules.",
    fix: "Set the live value, and correct the sysctl.d file that would undo it. Before you enable IPv6 forwarding, set \
          `accept_ra` to 2 on each device that learns routes from router advertisements, or the kernel deletes them.",
    repair: Some(
        "Sets the live value. Before IPv6 forwarding, it sets `accept_ra` to 2 on each device that has routes from router \
         advertisements; an undo leaves that at 2. It leaves the bridge sysctls off while another bridge connects virtual \
         machines or network cards, or while the firewall would drop traffic between pods. It loads no kernel module and edits no file. Safe.",
    ),
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let switches = forwarding::switches(snapshot)?;
    let first_off = switches.iter().position(|switch| switch.state == State::Off);
    let mut findings = Vec::new();
    for (index, switch) in switches.iter().enumerate() {
        let Some(mut finding) = finding(snapshot, switch) else {
            continue;
        };
        // `kubelet.next-start` warns of that file.
        let is_same = |fault: &BootFault<'_>| matches!(fault, BootFault::SwitchedOff { key, .. } if *key == switch.key);
        if switch.state == State::On && reboot::faults(snapshot).iter().any(is_same) {
            continue;
        }
        if let Some(file) = switch.undone_by {
            let accept_ra_keys = forwarding::list_accept_ra_boot_keys(snapshot, switch.key);
            let mut settings: Vec<_> = accept_ra_keys.iter().map(|key| format!("{key} = 2")).collect();
            settings.push(format!("{} = 1", switch.key));
            finding = finding
                .with("undone_by", file)
                .fix(format!("# set {} in {file}", settings.join(" and ")));
        }
        if Some(index) == first_off {
            finding = finding.plan(enable_forwarding::plan(snapshot, &switches));
        }
        findings.push(finding);
    }
    for (device, between_pods) in forwarding::closed_devices(snapshot, &switches) {
        findings.push(closed_device(&device.name, between_pods));
    }
    Ok(findings)
}

fn closed_device(device: &str, between_pods: bool) -> Finding {
    let key = format_device_sysctl(IpFamily::Ipv4, device, "forwarding");
    let severity = if between_pods {
        Severity::Critical
    } else {
        Severity::Warning
    };
    let summary = format!("{key} is 0, so pod traffic that arrives on {device} is dropped");
    Finding::new(severity, &key, summary).fix(format!("sysctl -w {}", shell(&format!("{key}=1"))))
}

/// Turns `command`, which sets `key` to 1, into a comment if running it would do harm.
fn comment_out_if_harmful(snapshot: &Snapshot, key: &str, command: String) -> String {
    match forwarding::find_unavoidable_side_effect(snapshot, key) {
        Some(side_effect) => format!("# {side_effect}; once that is resolved: {command}"),
        None => command,
    }
}

fn format_enable_command(snapshot: &Snapshot, key: &str) -> String {
    let mut commands = Vec::new();
    for device in forwarding::list_accept_ra_devices(snapshot, key) {
        let accept_ra_key = format_device_sysctl(IpFamily::Ipv6, device, "accept_ra");
        commands.push(format!("sysctl -w {}", shell(&format!("{accept_ra_key}=2"))));
    }
    commands.push(format!("sysctl -w {key}=1"));
    comment_out_if_harmful(snapshot, key, commands.join(" && "))
}

fn finding(snapshot: &Snapshot, switch: &Switch<'_>) -> Option<Finding> {
    let key = switch.key;
    let severity = match switch.purpose {
        Purpose::Routing => Severity::Critical,
        Purpose::BridgeFilter => Severity::Warning,
    };
    match switch.state {
        State::NoModule => {
            let summary = format!("br_netfilter is not loaded, so {key} does not exist");
            let fix = "modprobe br_netfilter && echo br_netfilter >/etc/modules-load.d/br_netfilter.conf";
            Some(Finding::new(severity, key, summary).fix(comment_out_if_harmful(snapshot, key, fix.into())))
        }
        State::Off => {
            let summary = format!("{key} is 0 while pods run here");
            Some(Finding::new(severity, key, summary).fix(format_enable_command(snapshot, key)))
        }
        State::On => {
            let summary = format!("{key} is on now, but {} switches it off", switch.undone_by?);
            Some(Finding::new(Severity::Info, key, summary))
        }
    }
}
