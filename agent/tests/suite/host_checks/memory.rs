use nodetend::model::{Severity, Status};

use super::*;

const CHECK: &str = "host.memory";

fn with_available(bytes: u64) -> Case {
    let mut case = stock();
    resources(&mut case).memory.available = bytes;
    census(&mut case).memory = vec![web(&case, 12 * GIB)];
    case.settings().reserves_memory = Some(false);
    case
}

#[test]
fn a_kubelet_that_reserves_nothing_is_only_information_while_there_is_room() {
    let mut case = with_available(GIB);
    case.assert_quiet();
    assert_eq!(case.finds(CHECK, "reserves no memory").severity, Severity::Info);
    case.settings().reserves_memory = Some(true);
    assert_eq!(case.result(CHECK).findings, []);
}

#[test]
fn a_shortage_names_the_pod_and_the_settings_before_the_kubelet_evicts() {
    let finding = with_available(500 * MIB).finds(CHECK, "; pod default/web-");
    assert_eq!(finding.severity, Severity::Warning);
    assert!(finding.summary.contains("12.0 GiB; the kubelet reserves no memory"));
    assert!(finding.fix[0].contains("limits.memory") && finding.fix[1].contains("systemReserved"));
    assert_eq!(with_available(90 * MIB).finds(CHECK, "").severity, Severity::Critical);
}

#[test]
fn memory_that_hovers_at_the_margin_does_not_clear_the_warning() {
    let fails = |available, was_short| {
        let mut case = with_available(available);
        resources(&mut case).memory.was_short = was_short;
        case.result(CHECK).status == Status::Fail
    };
    assert!(!fails(GIB, false));
    assert!(fails(GIB, true));
    assert!(!fails(GIB + 200 * MIB, true));
}

#[test]
fn memory_that_no_process_has_is_not_blamed_on_one() {
    let mut case = with_available(500 * MIB);
    census(&mut case).memory[0].amount = GIB;
    resources(&mut case).memory.shared = 6 * GIB;
    case.finds(CHECK, "tmpfs and shared memory have the most");
    resources(&mut case).memory.kernel = 7 * GIB;
    case.finds(CHECK, "the kernel itself has the most");
}

#[test]
fn a_pod_that_stalls_at_its_own_limit_does_not_mark_the_node() {
    let mut case = with_available(8 * GIB);
    resources(&mut case).memory.stalled = Some(60);
    assert_eq!(case.status(CHECK), Status::Pass);
    resources(&mut case).memory.available = 2 * GIB;
    assert_eq!(case.finds(CHECK, "60% of the time").severity, Severity::Critical);
}

#[test]
fn the_kubelets_condition_follows_from_the_shortage() {
    for (available, cause) in [(90 * MIB, Some(CHECK)), (8 * GIB, None)] {
        let mut case = with_available(available);
        set_condition(&mut case, "MemoryPressure", "True");
        let effect = case.finds("kubelet.pod-start", "MemoryPressure");
        assert_eq!(effect.caused_by.as_deref(), cause);
    }
}
