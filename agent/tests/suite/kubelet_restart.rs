//! The proof that a restarted kubelet comes back, and the plans and advice that rest on it.

use nodetend::facts::restart::{self, Obstacle};
use nodetend::model::{
    Certificate, CertificateRole, ConfigChange, Directory, ExecStart, Grade, Hook, Mount, MountState, NextStart,
    Observed, Rejection, Room, own_drop_in,
};
use nodetend::parse::flags::sourced;

use crate::fixture::Case;

const CHECK: &str = "kubelet.restart-pending";

fn next(case: &mut Case) -> &mut NextStart {
    case.kubelet().next.seen_mut().unwrap()
}

/// A healthy node on which these settings have changed.
fn pending(settings: &[&str]) -> Case {
    let mut case = Case::healthy();
    case.kubelet().binaries[0].version = Observed::Seen("v1.33.4".into());
    next(&mut case).config_change = Some(ConfigChange {
        file: "/c".into(),
        certain: true,
        settings: settings.iter().map(ToString::to_string).collect(),
    });
    case
}

fn mount(case: &mut Case, path: &str, state: MountState) {
    let mount = Mount {
        source: "/dev/sdb".into(),
        fs_type: "ext4".into(),
        paths: vec![path.into()],
        state,
    };
    case.0.mounts = Observed::Seen(vec![mount]);
}

fn room(case: &mut Case, read_only: bool, free_bytes: u64, free_inodes: Option<u64>) {
    let room = Observed::Seen(Room {
        read_only,
        free_bytes,
        free_inodes,
    });
    case.kubelet().directories = vec![Directory {
        path: "/data/kubelet".into(),
        room,
    }];
}

/// Valid from and until this many seconds ago.
fn certificate(case: &mut Case, role: CertificateRole, from: i64, until: i64) {
    let certificate = Certificate {
        role,
        file: "/c.pem".into(),
        not_before: case.ago(from),
        not_after: case.ago(until),
    };
    case.kubelet().certificates = Observed::Seen(vec![certificate]);
}

fn hook(case: &mut Case, ran_before: bool) {
    next(case).hooks = vec![Hook {
        program: "/bin/prepare".into(),
        file: "/u".into(),
        ran_before,
    }];
}

fn failed<T>() -> Observed<T> {
    Observed::Failed("no answer".into())
}

fn stale() -> MountState {
    MountState::Stale {
        error: "Stale file handle".into(),
    }
}

/// Both the plan and the commands to paste are held back, for this reason.
#[track_caller]
fn assert_held_back(change: impl Fn(&mut Case), reason: &str) {
    let mut case = pending(&["maxPods"]);
    change(&mut case);
    let finding = case.finds(CHECK, "");
    assert!(
        finding.fix.iter().all(|line| line.starts_with('#')),
        "{:?}",
        finding.fix
    );
    let blocked = finding.plan.unwrap().blocked.unwrap();
    assert!(blocked.contains(reason), "{blocked}");
}

#[track_caller]
fn assert_goes_ahead(change: impl Fn(&mut Case)) {
    let mut case = pending(&["maxPods"]);
    change(&mut case);
    let finding = case.finds(CHECK, "settings in /c changed (maxPods)");
    assert_eq!(
        finding.fix,
        ["systemctl daemon-reload && systemctl restart kubelet.service"]
    );
    let plan = finding.plan.unwrap();
    assert_eq!((plan.grade, plan.blocked), (Grade::Safe, None));
}

#[test]
fn a_directory_that_takes_no_writes_holds_a_restart_back() {
    assert_held_back(|case| mount(case, "/var", MountState::ReadOnly), "is read-only");
    assert_held_back(|case| mount(case, "/var/lib/kubelet", stale()), "stale mount");
    assert_held_back(
        |case| room(case, true, 1 << 30, None),
        "/data/kubelet, where the kubelet writes",
    );
    assert_held_back(|case| room(case, false, 0, None), "run out of bytes");
    assert_held_back(|case| room(case, false, 1 << 30, Some(0)), "run out of inodes");
}

#[test]
fn faults_that_do_not_bear_on_a_start_let_it_go_ahead() {
    assert_goes_ahead(|case| mount(case, "/var/lib/kubelet-backup", MountState::ReadOnly));
    assert_goes_ahead(|case| mount(case, "/mnt/share", stale()));
    assert_goes_ahead(|case| room(case, false, 1 << 30, None));
    assert_goes_ahead(|case| certificate(case, CertificateRole::Serving, 900, 60));
    assert_goes_ahead(|case| case.0.unit.seen_mut().unwrap().file_state = "disabled".into());
}

#[test]
fn what_cannot_be_seen_holds_a_restart_back() {
    assert_held_back(
        |case| case.kubelet().certificates = failed(),
        "certificates cannot be checked",
    );
    assert_held_back(
        |case| case.kubelet().binaries[0].rejects = failed(),
        "next start cannot be checked",
    );
    assert_held_back(|case| case.0.mounts = failed(), "mounts cannot be checked");
    assert_held_back(|case| case.0.runtime = failed(), "without its runtime");
    assert_held_back(|case| case.0.api_version = failed(), "API server");
    assert_held_back(|case| next(case).settings = None, "config cannot be read");
}

#[test]
fn what_a_starting_kubelet_dies_of_holds_a_restart_back() {
    assert_held_back(|case| certificate(case, CertificateRole::Client, 900, 60), "expired");
    assert_held_back(
        |case| certificate(case, CertificateRole::Authority, -60, -900),
        "is not valid before",
    );
    assert_held_back(
        |case| case.runtime().cgroup_driver = Some("systemd".into()),
        "cgroup driver",
    );
    assert_held_back(
        |case| case.0.unit.seen_mut().unwrap().file_state = "masked".into(),
        "is masked",
    );
    let rejection = Rejection {
        what: "settings".into(),
        why: "no apiVersion".into(),
        file: "/d".into(),
    };
    let rejects = Observed::Seen(vec![rejection]);
    assert_held_back(
        |case| case.kubelet().binaries[0].rejects = rejects.clone(),
        "no apiVersion",
    );
}

#[test]
fn what_the_probe_cannot_try_holds_a_restart_back() {
    assert_held_back(|case| hook(case, false), "/bin/prepare");
    assert_held_back(|case| next(case).is_script = true, "is a script");
    assert_held_back(|case| next(case).has_specifiers = true, "specifier");
    assert_held_back(
        |case| next(case).untried_files = vec!["/k.conf".into()],
        "/k.conf has changed",
    );
    assert_held_back(
        |case| next(case).changed_flags = sourced(["--root-dir"], "/f"),
        "--root-dir has changed",
    );
    assert_held_back(
        |case| *case = pending(&["containerRuntimeEndpoint"]),
        "containerRuntimeEndpoint has changed",
    );
}

#[test]
fn a_disabled_check_does_not_weaken_the_proof() {
    let mut case = pending(&["maxPods"]);
    let config = nodetend::checks::parse_config(b"checks: {disabled: [kubelet.certificates, storage.mounts]}");
    case.0.config = config.unwrap().into();
    certificate(&mut case, CertificateRole::Client, 900, 60);
    assert!(matches!(restart::prove_next(&case.0), Err(Obstacle::Certificate(_))));
}

#[test]
fn a_restart_with_no_undo_is_safe_only_for_changes_known_to_be_harmless() {
    let grade = |case: &Case| {
        let plan = case.plan(CHECK);
        assert_eq!(plan.blocked, None);
        plan.grade
    };
    assert_eq!(
        grade(&pending(&["maxPods", "imageGCHighThresholdPercent"])),
        Grade::Safe
    );
    assert_eq!(grade(&pending(&["maxPods", "aSettingOfNextYear"])), Grade::Disruptive);
    assert_eq!(grade(&pending(&[])), Grade::Disruptive);

    let mut case = pending(&["maxPods"]);
    hook(&mut case, true);
    assert_eq!(grade(&case), Grade::Disruptive);

    let mut case = pending(&["maxPods"]);
    next(&mut case).untried_directives = sourced(["MemoryMax"], "/u");
    assert_eq!(grade(&case), Grade::Disruptive);
}

#[test]
fn the_proof_holds_between_the_new_drop_in_and_the_restart() {
    let new = "/usr/local/bin/kubelet";
    let mut case = Case::example("stale-kubelet-unit");
    assert_eq!(restart::prove(&case.0, new), Ok(()));
    case.kubelet().exec_starts.push(ExecStart {
        file: own_drop_in("kubelet.service"),
        program: new.into(),
        direct: true,
        same_arguments: true,
        wraps: None,
    });
    next(&mut case).program = new.into();
    next(&mut case).changed_at = case.ago(1);
    case.0.unit.seen_mut().unwrap().program = new.into();
    case.node().unschedulable = true;
    assert_eq!(restart::prove(&case.0, new), Ok(()));
    mount(&mut case, "/var", MountState::ReadOnly);
    assert!(matches!(restart::prove(&case.0, new), Err(Obstacle::ReadOnly(_))));
}

#[test]
fn minikubes_disabled_unit_is_no_fault() {
    let mut case = Case::healthy();
    let unit = case.0.unit.seen_mut().unwrap();
    unit.file_state = "disabled".into();
    unit.wanted_by.clear();
    case.finds("kubelet.next-start", "is disabled");
    case.host().distribution = "minikube".into();
    case.assert_quiet();
}
