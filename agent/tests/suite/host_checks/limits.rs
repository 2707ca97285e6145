use nodetend::actions::{Action, Change, RestoreLimit, Undo};
use nodetend::facts::host::limits;
use nodetend::model::{Descriptors, Grade, HOST_LIMITS, Severity, Status, UserShare};
use proptest::prelude::*;

use super::*;
use crate::fixture::seeded;

const PIDS: &str = "host.pids";
const FILES: &str = "host.files";

fn with_tasks(tasks: u64) -> Case {
    let mut case = stock();
    resources(&mut case).tasks = tasks;
    census(&mut case).tasks = vec![web(&case, tasks - 800)];
    case
}

fn with_instances(uid: u32, used: u64) -> Case {
    let mut case = stock();
    let holders = vec![web(&case, used)];
    census(&mut case).inotify_instances = vec![UserShare { uid, used, holders }];
    case
}

fn undo_of(case: &Case, check: &str) -> RestoreLimit {
    let Undo::By(actions) = Action::from(&case.plan(check).steps[0]).undo() else {
        panic!("the plan has no undo");
    };
    let [Action::RestoreLimit(restore)] = &actions[..] else {
        panic!("{actions:?}");
    };
    restore.clone()
}

#[test]
fn a_node_with_room_is_quiet() {
    for case in [with_tasks(26_000), with_instances(0, 115)] {
        assert_eq!([case.status(PIDS), case.status(FILES)], [Status::Pass; 2]);
        case.assert_quiet();
    }
}

#[test]
fn pids_are_named_with_their_pod_before_they_run_out() {
    let case = with_tasks(27_000);
    let finding = case.finds(PIDS, "27000 of 32768 PIDs (kernel.pid_max); pod default/web-");
    assert_eq!(finding.severity, Severity::Warning);
    assert_eq!(finding.fix[0], "sysctl -w kernel.pid_max=131072");
    assert!(finding.fix.concat().contains("podPidsLimit"));
    assert_eq!(case.plan(PIDS).grade, Grade::Safe);
    assert_eq!(with_tasks(32_500).finds(PIDS, "").severity, Severity::Critical);
}

#[test]
fn a_low_pid_max_is_critical_once_only_reserved_pids_are_left() {
    let mut case = with_tasks(3796);
    resources(&mut case).limits.insert(PID_MAX.into(), 4096);
    assert_eq!(case.finds(PIDS, "of 4096 PIDs").severity, Severity::Critical);
    resources(&mut case).tasks -= 1;
    assert_eq!(case.finds(PIDS, "of 4096 PIDs").severity, Severity::Warning);
}

#[test]
fn a_leak_against_an_ample_limit_gets_no_higher_one() {
    let mut case = with_tasks(120_000);
    resources(&mut case).limits.insert(PID_MAX.into(), 1 << 22);
    let finding = case.finds(PIDS, "of 127000 threads");
    assert_eq!(finding.plan, None);
    assert!(!finding.fix.concat().contains("sysctl -w"));
}

#[test]
fn no_limit_is_raised_while_memory_is_short() {
    let mut case = with_tasks(32_000);
    resources(&mut case).memory.available = 500 * MIB;
    assert_eq!(case.finds(PIDS, "PIDs").plan, None);
}

#[test]
fn zombies_are_information_and_name_their_parent() {
    let mut case = stock();
    census(&mut case).zombies = vec![web(&case, 400)];
    case.finds(PIDS, "(java, PID 4711) has left 400 zombies");
    case.assert_quiet();
}

#[test]
fn roots_instances_are_the_nodes_and_a_pods_own_user_is_not() {
    let finding = with_instances(0, 128).finds(FILES, "root uses 128 of 128 inotify instances");
    assert_eq!(finding.severity, Severity::Critical);
    assert_eq!(finding.fix[0], "sysctl -w fs.inotify.max_user_instances=1024");

    let mut case = with_instances(1000, 128);
    case.finds(FILES, "user 1000 uses 128");
    case.assert_quiet();
    census(&mut case).inotify_instances[0].holders.push(Holder::default());
    assert_eq!(case.status(FILES), Status::Fail);
}

#[test]
fn watches_handles_and_a_daemons_own_limit_are_named() {
    let mut case = stock();
    let share = UserShare {
        uid: 0,
        used: 8000,
        holders: vec![web(&case, 7000)],
    };
    census(&mut case).inotify_watches = Some(vec![share]);
    case.finds(FILES, "8000 of 8192 inotify watches");
    resources(&mut case).limits.insert(FILE_MAX.into(), 4096);
    case.finds(FILES, "4000 of 4096 file handles");

    let mut case = stock();
    let holder = Holder {
        unit: Some("containerd.service".into()),
        amount: 1000,
        ..Holder::default()
    };
    census(&mut case).descriptors = vec![Descriptors { holder, limit: 1024 }];
    assert!(case.finds(FILES, "1000 of the 1024").fix[0].contains("LimitNOFILE"));
}

#[test]
fn processes_that_were_not_read_give_no_all_clear() {
    let mut case = stock();
    census(&mut case).gap = Some("needs root".into());
    assert_eq!(case.status(FILES), Status::Unknown);
}

#[test]
fn an_undo_goes_below_neither_the_use_nor_someone_elses_value() {
    let restore = undo_of(&with_instances(0, 128), FILES);
    let allows = |used, limit, gap: Option<&str>| {
        let mut case = with_instances(0, used);
        resources(&mut case).limits.insert(INOTIFY_INSTANCES.into(), limit);
        census(&mut case).gap = gap.map(Into::into);
        restore.guard(&case.0).is_ok()
    };
    assert!(allows(127, 1024, None));
    assert!(!allows(128, 1024, None));
    assert!(!allows(10, 8192, None));
    assert!(!allows(10, 1024, Some("too slow")));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_raised_limit_is_at_least_twice_as_high_and_ends_the_shortage(
        key in proptest::sample::select(&HOST_LIMITS[..]),
        [limit, used, total] in proptest::array::uniform3((any::<u64>(), 0..64_u32)).prop_map(|all| all.map(|(bits, shift)| bits >> shift)),
    ) {
        let gauge = limits::Gauge { key, limit, used, uid: None, holders: &[] };
        let memory = MemoryUse { total, available: total, ..MemoryUse::default() };
        let resources = Resources { memory, ..Resources::default() };
        if let Some(raised) = limits::safe_limit(&nodetend::model::Snapshot::default(), &resources, &gauge) {
            prop_assert!(raised / 2 >= limit && raised <= total / 10_000 && (used < raised || used == 0));
        }
    }
}
