use crate::checks::{Check, Verdict};
use crate::distribution::Style;
use crate::facts::hang::Patient;
use crate::facts::kubelet::{
    DriverMismatch, describe_runtime_fault, driver_mismatch, joined, reported_version, runtime_may_be_restarting,
};
use crate::facts::wording::quoting;
use crate::facts::{crashes, runtime_start};
use crate::model::{Finding, Kubelet, RuntimeFault, RuntimeFaultKind, Severity, Snapshot, is_crio_socket, unknown};
use crate::plans::hung_restart;
use crate::text::shell;

pub const CHECK: Check = Check {
    id: "kubelet.runtime",
    title: "The container runtime is down, hung, keeps dying, or is at odds with the kubelet",
    symptom: "The Node is NotReady with `container runtime is down` or `PLEG is not healthy`; the kubelet exits with `unknown \
              service runtime.v1.RuntimeService`; pods restart every few minutes with `Pod sandbox changed`; or none starts, \
              with `cri-o configured with systemd cgroup manager, but did not receive slice as parent`.",
    cause: "The runtime does not answer on its socket, or says its version and hangs on lists; it has died three times in \
            half an hour; containerd has `disabled_plugins = [\"cri\"]`, as Docker's package ships \
            it, or is older than 1.6; or the runtime's cgroup driver is not the kubelet's. containerd sets that with \
            `SystemdCgroup`, and CRI-O with `cgroup_manager`.",
    fix: "Correct the runtime's config and restart it. The kubelet is not the cause.",
    repair: Some(
        "Restarts a containerd that has not answered for `timing.grace` while the Node is not Ready, if its files are as they \
         were at its start and its unit spares the containers. Disruptive: a container whose shim does not answer may end. \
         One that is down is never started.",
    ),
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let kubelet = joined(snapshot)?;
    let restarts = crashes::frequent(snapshot, &snapshot.daemons.runtime);
    let present = match &snapshot.runtime_fault {
        Some(fault) => broken(snapshot, fault),
        None => of_drivers(snapshot, kubelet),
    };
    match (present, restarts) {
        // Between two of its runs, the restarts still stand.
        (present, Ok(Some(restarts))) => Ok([present.unwrap_or_default(), vec![restarts]].concat()),
        (Ok(findings), Err(why)) if findings.is_empty() => Err(why),
        (present, _) => present,
    }
}

fn of_drivers(snapshot: &Snapshot, kubelet: &Kubelet) -> Verdict {
    let Some(mismatch) = driver_mismatch(snapshot, kubelet.settings.need()?, reported_version(snapshot))? else {
        return Ok(Vec::new());
    };
    if snapshot.runtime.need()?.is_crio() {
        return Ok(vec![crio_refuses_pods(&mismatch)]);
    }
    let advice = format!(
        "# set SystemdCgroup = {} in the runtime's runc options, drain the node, and restart the runtime",
        mismatch.kubelet_driver == "systemd"
    );
    let finding = Finding::new(Severity::Warning, "cgroup driver", mismatch.to_string());
    Ok(vec![finding.fix(advice)])
}

/// containerd starts the pod all the same, but CRI-O refuses the kubelet's name for its cgroup.
fn crio_refuses_pods(mismatch: &DriverMismatch) -> Finding {
    let settings = match mismatch.kubelet_driver.as_str() {
        "systemd" => r#"cgroup_manager = "systemd""#,
        _ => r#"cgroup_manager = "cgroupfs" and conmon_cgroup = "pod""#,
    };
    let summary = format!("{mismatch}, so no new pod can start");
    let advice = format!("# set {settings} under [crio.runtime] in CRI-O's config, drain the node, and restart crio");
    Finding::new(Severity::Critical, "cgroup driver", summary).fix(advice)
}

fn broken(snapshot: &Snapshot, fault: &RuntimeFault) -> Verdict {
    let last_error = snapshot.symptoms.runtime_error.as_ref();
    let summary = quoting(&describe_runtime_fault(fault), "its last error", last_error);
    if snapshot.shutting_down() {
        return unknown(format!("{summary}, but the node is shutting down"));
    }
    if runtime_may_be_restarting(snapshot, fault) {
        return unknown(format!("{summary}; it may be restarting"));
    }
    let is_crio = is_crio_socket(&fault.socket);
    let is_embedded = snapshot
        .host
        .seen()
        .is_some_and(|host| matches!(host.distribution().style, Style::Inside(_)));
    let is_containerd = fault.socket.contains("containerd") && !is_embedded;
    let fix = match &fault.kind {
        RuntimeFaultKind::Unlinked if is_containerd => "systemctl restart containerd  # the containers run on".into(),
        RuntimeFaultKind::Unlinked => "# restart the runtime, which makes its socket again".into(),
        RuntimeFaultKind::Down | RuntimeFaultKind::Hung | RuntimeFaultKind::HungOnLists if is_crio => {
            "journalctl -u crio -n 50  # then remove the cause, and restart crio".into()
        }
        RuntimeFaultKind::NoCri { .. } if is_crio => {
            "crio --version  # it should have the kubelet's minor version".into()
        }
        RuntimeFaultKind::Down | RuntimeFaultKind::Hung | RuntimeFaultKind::HungOnLists if !is_containerd => {
            "# read the runtime's log, remove the cause, and restart it".into()
        }
        RuntimeFaultKind::Down => "journalctl -u containerd -n 50  # then remove the cause, and start it".into(),
        RuntimeFaultKind::Hung | RuntimeFaultKind::HungOnLists => {
            "journalctl -u containerd -n 50  # then restart it".into()
        }
        RuntimeFaultKind::NoCri {
            disabled_in: Some(file),
        } => {
            format!(
                "# remove each entry with \"cri\" in it from disabled_plugins in {}, then restart containerd",
                shell(file)
            )
        }
        RuntimeFaultKind::NoCri { disabled_in: None } => {
            "ctr plugins ls -d id==cri  # says why it failed; containerd needs 1.6 or later".into()
        }
    };
    // The kubelet keeps the connection that it has, and waits longer for a list.
    let is_ready = !snapshot.kubelet_down() && snapshot.node.seen().is_some_and(|node| node.is("Ready"));
    let may_serve = matches!(fault.kind, RuntimeFaultKind::Unlinked | RuntimeFaultKind::HungOnLists);
    let severity = if may_serve && is_ready {
        Severity::Warning
    } else {
        Severity::Critical
    };
    let mut finding = Finding::new(severity, &fault.socket, summary)
        .fix(hung_restart::by_hand(snapshot, Patient::Runtime, fix))
        .plan(hung_restart::plan(snapshot, CHECK.id, Patient::Runtime));
    let cannot_start = runtime_start::faults(snapshot)
        .iter()
        .any(runtime_start::RuntimeFault::stops_restart);
    if cannot_start && fault.kind == RuntimeFaultKind::Down && !snapshot.config.disables("kubelet.next-start") {
        finding.caused_by = Some("kubelet.next-start".into());
    }
    Ok(vec![finding])
}
