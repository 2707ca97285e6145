use nodetend::actions::{Action, Change, RaiseLimit, Undo};
use nodetend::model::{KernelTable, KernelTables, Observed, Severity, Status};

use crate::fixture::Case;

const CONNTRACK: &str = "network.conntrack";
const NEIGHBOURS: &str = "network.neighbours";
const CONNTRACK_MAX: &str = "net.netfilter.nf_conntrack_max";
const THRESHOLD: &str = "net.ipv4.neigh.default.gc_thresh3";

fn with_entries(connections: u64, neighbours: u64) -> Case {
    let table = |key: &str, limit, entries| KernelTable {
        key: key.into(),
        limit,
        ceiling: 4 * limit,
        entries,
        ..KernelTable::default()
    };
    let mut case = Case::healthy();
    case.0.kernel_tables = Observed::Seen(KernelTables {
        conntrack: Observed::Seen(table(CONNTRACK_MAX, 100_000, connections)),
        neighbours: Observed::Seen(vec![table(THRESHOLD, 1024, neighbours)]),
        memory_bytes: 8 << 30,
    });
    case
}

fn conntrack(case: &mut Case) -> &mut KernelTable {
    case.0.kernel_tables.seen_mut().unwrap().conntrack.seen_mut().unwrap()
}

#[test]
fn tables_with_room_pass_whatever_overflowed_long_ago() {
    let mut case = with_entries(89_000, 900);
    conntrack(&mut case).overflows = 5000;
    assert_eq!([case.status(CONNTRACK), case.status(NEIGHBOURS)], [Status::Pass; 2]);
}

#[test]
fn a_nearly_full_table_gets_twice_its_limit() {
    let case = with_entries(95_000, 1000);
    for (check, key, from, to) in [
        (CONNTRACK, CONNTRACK_MAX, 100_000, 200_000),
        (NEIGHBOURS, THRESHOLD, 1024, 2048),
    ] {
        assert_eq!(case.finds(check, "once it is full").severity, Severity::Warning);
        let raise = RaiseLimit {
            key: key.into(),
            from,
            to,
        };
        assert!(matches!(raise.undo(), Undo::Unneeded));
        assert_eq!(Action::from(&case.plan(check).steps[0]), Action::from(raise));
    }
}

#[test]
fn a_table_that_drops_is_critical() {
    let mut case = with_entries(100_000, 0);
    conntrack(&mut case).overflows = 1;
    assert_eq!(case.finds(CONNTRACK, "is full").severity, Severity::Critical);
}

#[test]
fn an_overflow_between_two_readings_is_remembered_until_the_limit_changes() {
    let mut case = with_entries(10, 0);
    let (earlier, now) = (conntrack(&mut case).clone(), case.ago(5));
    conntrack(&mut case).overflows = 7;
    let mut raised = conntrack(&mut case).clone();
    conntrack(&mut case).continue_from(&earlier, now);
    case.finds(CONNTRACK, "has overflowed");

    raised.limit *= 2;
    raised.continue_from(conntrack(&mut case), now);
    *conntrack(&mut case) = raised;
    assert_eq!(case.status(CONNTRACK), Status::Pass);
}

#[test]
fn no_limit_is_raised_past_what_the_memory_bears() {
    let mut case = with_entries(95_000, 0);
    case.0.kernel_tables.seen_mut().unwrap().memory_bytes = 1 << 30;
    let finding = case.finds(CONNTRACK, "once it is full");
    assert_eq!(finding.plan, None);
    assert!(!finding.fix.concat().contains("sysctl -w"));
}

#[test]
fn no_limit_is_raised_past_what_the_hash_bears() {
    let mut case = with_entries(95_000, 0);
    conntrack(&mut case).ceiling = 199_999;
    assert_eq!(case.finds(CONNTRACK, "once it is full").plan, None);
}

#[test]
fn a_limit_that_someone_has_raised_further_is_left_alone() {
    let mut case = with_entries(0, 0);
    let sysctls = &mut case.0.host.seen_mut().unwrap().sysctls;
    sysctls.insert(CONNTRACK_MAX.into(), "2000000".into());
    let raise = RaiseLimit {
        key: CONNTRACK_MAX.into(),
        from: 100_000,
        to: 200_000,
    };
    assert!(raise.guard(&case.0).is_err());
    assert_eq!(raise.holds(&case.0), Ok(()));
}
