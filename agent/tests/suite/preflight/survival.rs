//! What does not come back from a restart or a reboot.

use nodetend::model::{
    BadFile, CertificateRole, Directory, Disk, Observed, Room, RuntimeFault, RuntimeFaultKind, Status,
};
use nodetend::preflight::Outlook;

use super::node;
use crate::fixture::{Case, EXAMPLES};

const RESTART: &str = "fails_restart";
const REBOOT: &str = "fails_reboot";

fn changed(change: impl FnOnce(&mut Case)) -> super::Answer {
    let mut case = node(33);
    change(&mut case);
    case.preflight("")
}

fn missing(path: &str) -> BadFile {
    BadFile::new(path, "it does not exist", "--config")
}

#[test]
fn a_healthy_node_has_nothing_to_say() {
    assert_eq!(node(33).outlook().concerns, []);
    node(33).preflight("").passes();
}

#[test]
fn the_kubelets_faults_are_told_apart_by_their_occasion() {
    changed(|case| case.next_start().bad_files = vec![missing("/k.yaml")]).fails(RESTART, "restore or correct /k.yaml");
    changed(|case| case.0.unit.seen_mut().unwrap().file_state = "masked".into()).fails(RESTART, "masked");
    let with_swap = |fails| {
        changed(|case| {
            case.next_start().settings.as_mut().unwrap().fail_swap_on = fails;
            case.host().swap_at_boot = vec!["/swap".into()];
        })
    };
    with_swap(true).fails(REBOOT, "/etc/fstab turns on swap");
    with_swap(false).passes();
}

#[test]
fn on_cgroup_v1_a_setting_stops_only_a_kubelet_that_minds_it() {
    let on_v1 = |minor, config, fails| {
        let mut case = node(minor).given("", config, "");
        case.host().cgroup_v1 = true;
        case.next_start().settings.as_mut().unwrap().fail_cgroup_v1 = fails;
        case.preflight("")
    };
    on_v1(31, "", Some(true)).fails(RESTART, "failCgroupV1");
    on_v1(30, "", Some(true)).passes();
    on_v1(30, "memorySwap: {swapBehavior: LimitedSwap}", None).fails(RESTART, "LimitedSwap");
    on_v1(29, "memorySwap: {swapBehavior: LimitedSwap}", None).passes();
    on_v1(30, "memorySwap: {swapBehavior: NoSwap}", None).passes();
}

#[test]
fn the_runtimes_and_the_machines_faults_are_told_apart_too() {
    let with = |change: fn(&mut nodetend::model::RuntimeStart)| {
        changed(|case| change(case.0.runtime_start.seen_mut().unwrap()))
    };
    with(|start| start.bad_files = vec![missing("/c.toml")]).fails(RESTART, "/c.toml");
    with(|start| start.lost_files = vec!["/meta.db".into()]).fails(RESTART, "/meta.db");
    with(|start| start.disabled = true).fails(REBOOT, "systemctl enable containerd.service");
    with(|start| start.doubtful_dirs = vec![missing("/opt")]).doubts("may fail on /opt");
    with(|start| start.unseen = Some("cannot read /c.toml".into())).doubts("cannot read /c.toml");
    changed(|case| {
        case.0.boot.seen_mut().unwrap().missing_disks = vec![Disk {
            source: "/dev/sdz".into(),
            path: "/data".into(),
            line: 3,
            is_mounted: false,
        }];
    })
    .fails(REBOOT, "/dev/sdz");
}

#[test]
fn a_kubelet_needs_its_runtime_room_to_write_and_a_valid_certificate() {
    changed(|case| {
        case.0.runtime = Observed::Failed("down".into());
        case.0.runtime_fault = Some(RuntimeFault {
            socket: "/run/c.sock".into(),
            kind: RuntimeFaultKind::Down,
            since: None,
        });
    })
    .fails(RESTART, "/run/c.sock");

    let with_room = |free_bytes| {
        let room = Observed::Seen(Room {
            read_only: false,
            free_bytes,
            free_inodes: None,
        });
        let path = "/var/lib/kubelet".into();
        changed(|case| case.kubelet().directories = vec![Directory { path, room }])
    };
    with_room(0).fails(RESTART, "has run out of");
    with_room(1 << 30).passes();

    let with_certificate = |role, from, to| {
        changed(|case| {
            let certificate = nodetend::model::Certificate {
                role,
                file: "/pki/c.pem".into(),
                not_before: case.ago(from),
                not_after: case.ago(to),
            };
            case.kubelet().certificates = Observed::Seen(vec![certificate]);
        })
    };
    with_certificate(CertificateRole::Client, 9000, 60).fails(RESTART, "expired");
    with_certificate(CertificateRole::Client, -60, -9000).fails(RESTART, "not valid before");
    with_certificate(CertificateRole::Client, 9000, -60).notes("expires in");
    with_certificate(CertificateRole::Serving, 9000, 60).notes("expired");
}

#[test]
fn a_kubelet_needs_its_name_and_its_kubeconfig() {
    let with = |change: fn(&mut nodetend::model::Membership)| {
        let mut membership = nodetend::model::Membership::default();
        change(&mut membership);
        changed(|case| case.0.membership = Some(Observed::Seen(membership)))
    };
    with(|membership| membership.name_at_start = Some("other".into())).fails(RESTART, "lose its Node");
    with(|membership| membership.name_at_boot = Some("other".into())).fails(REBOOT, "/etc/hostname");
    with(|membership| membership.name_at_boot = Some("n1".into())).passes();
    with(|membership| {
        membership.unusable = Some(nodetend::model::UnusableFile {
            path: "/kubelet.conf".into(),
            problem: "is empty".into(),
        });
    })
    .fails(RESTART, "/kubelet.conf is empty");
}

#[test]
fn a_cgroup_driver_counts_only_if_the_restart_brings_the_mismatch() {
    let with = |is_running_too| {
        changed(|case| {
            case.runtime().announces_driver = false;
            case.next_start().settings.as_mut().unwrap().cgroup_driver = "systemd".into();
            if is_running_too {
                case.settings().cgroup_driver = "systemd".into();
            }
        })
    };
    with(false).fails(RESTART, "cgroup driver");
    with(true).notes("cgroup driver");
}

#[test]
fn what_was_not_seen_or_tried_is_no_all_clear() {
    changed(|case| case.0.kubelet = Observed::Failed("no rights".into())).doubts("no rights");
    changed(|case| case.kubelet().joined = false).doubts("has not joined");
    changed(|case| case.kubelet().next = Observed::Absent("k3s does that".into())).doubts("k3s does that");
    changed(|case| case.0.boot = Observed::Failed("fstab hangs".into())).doubts("fstab hangs");
    changed(|case| case.next_start().untried_files = vec!["/ca.crt".into()]).doubts("/ca.crt has changed");
    changed(|case| case.kubelet().process = None).doubts("no kubelet runs");
    changed(|case| {
        let config = nodetend::checks::parse_config(b"checks: {disabled: [kubelet.next-start]}");
        case.0.config = config.unwrap().into();
    })
    .doubts("disabled in the config");
}

#[test]
fn a_snapshot_of_an_earlier_release_is_no_all_clear() {
    for name in EXAMPLES {
        let path = crate::fixture::repository(&format!("agent/tests/data/0.1.0/snapshots/{name}.json"));
        let case = Case(serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap());
        for to in ["", "1.34"] {
            let answer = case.preflight(to);
            answer.says(answer.code().max(1), "unknown", "earlier release");
        }
    }
}

#[test]
fn a_finding_counts_whatever_its_checks_status() {
    let mut case = node(33);
    case.next_start().bad_files = vec![missing("/k.yaml")];
    let mut report = nodetend::policy::assess(&case.0);
    for check in report.checks.iter_mut().filter(|check| check.status == Status::Fail) {
        check.status = Status::Pass;
    }
    assert_eq!(Outlook::of(&case.0, &report), case.outlook());
}

#[test]
fn an_outlook_stays_small_and_says_what_it_leaves_out() {
    assert!(serde_json::to_string(&node(33).outlook()).unwrap().len() < 1000);
    let mut case = node(33);
    case.next_start().bad_files = (0..200).map(|number| missing(&format!("/{number}"))).collect();
    assert!(serde_json::to_string(&case.outlook()).unwrap().len() < 3000);
    case.preflight("").says(1, "unknown", "192 further points");
}

#[test]
fn a_unit_that_starts_the_old_binary_defeats_an_upgrade() {
    for api_version in ["v1.34.3", "v1.33.4"] {
        let mut case = Case::example("stale-kubelet-unit");
        case.0.api_version = Observed::Seen(api_version.into());
        case.preflight("1.34").fails("fails_upgrade", "kubelet.exec-start");
        assert!(
            !case.preflight("").0.has_problems(),
            "the old binary survives a restart"
        );
    }
}

#[test]
fn a_node_under_pressure_or_with_a_critical_finding_is_not_ready() {
    for kind in ["DiskPressure", "MemoryPressure", "PIDPressure"] {
        let mut case = node(33);
        let conditions = &mut case.node().conditions;
        conditions
            .iter_mut()
            .find(|condition| condition.kind == kind)
            .unwrap()
            .status = "True".into();
        case.preflight("1.34").fails("unhealthy", kind);
    }
    changed(|case| case.disk().available.bytes = 0).fails("unhealthy", "disk.pressure");
    Case::example("rejoined-node")
        .preflight("")
        .fails("unhealthy", "network.bridge-address");
    assert!(!Case::example("broken-provisioner").preflight("").0.has_problems());
}
