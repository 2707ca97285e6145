//! Single faults, each at a chosen moment. The promises are judged in these runs too.

use nodetend_core::executor::{UndoRequest, undo_record};
use nodetend_core::model::{Observed, Outcome, Pod, Record, halt_lease};

use crate::api::Permission;
use crate::faults::Fault;
use crate::host::Daemon;
use crate::scenario::{Harm, Repair, SECOND, SLOT, Scenario};
use crate::workloads::{Constraint, Workload};
use crate::world::World;

fn cluster(repair: Repair, harm: Option<Harm>, faulty: usize) -> World {
    World::traced(Scenario::fair(repair, harm, faulty))
}

/// One node, whose good upgrade has just restarted the kubelet.
fn upgrade_in_verification() -> World {
    let mut world = cluster(Repair::KubeletOverride, None, 1);
    world.run_until(|world| world.members[0].host.daemon == Daemon::New);
    world
}

fn upgraded() -> World {
    let mut world = upgrade_in_verification();
    world.run_until(|world| world.members[0].journal[0].settled());
    world
}

/// Runs to the end, and expects these outcomes in the whole fleet.
#[track_caller]
fn ends_with(world: &mut World, expected: &[Outcome]) {
    world.run();
    let outcomes = world.members.iter().flat_map(|member| member.truth.outcomes.clone());
    assert_eq!(outcomes.collect::<Vec<_>>(), expected, "\n{}", world.trace());
    assert_eq!(world.broken, None, "\n{}", world.trace());
}

#[test]
fn a_flanneld_that_never_returns_is_a_failure_and_halts_the_fleet() {
    let mut world = cluster(Repair::Flannel, Some(Harm::DaemonExits), 3);
    ends_with(&mut world, &[Outcome::Failed]);
    assert!(world.api.has_halt());
}

#[test]
fn a_node_whose_replaced_kubelet_exits_at_once_returns_to_the_old_binary() {
    for harm in [Harm::DaemonExits, Harm::AgentDiesToo] {
        let mut world = cluster(Repair::KubeletRestart, Some(harm), 1);
        ends_with(&mut world, &[Outcome::RolledBack]);
        assert_eq!(world.members[0].host.daemon, Daemon::Old);
        assert!(world.api.has_halt() && !world.members[0].object.cordoned);
    }
}

#[test]
fn a_healthy_new_kubelet_stays_when_only_the_agent_is_gone() {
    let mut world = upgrade_in_verification();
    world.inject(0, Fault::AgentRemoved);
    ends_with(&mut world, &[]);
    assert_eq!(world.members[0].host.daemon, Daemon::New);
}

#[test]
fn a_kubelet_that_takes_its_agent_along_is_put_back_and_no_other_node_follows() {
    let mut world = cluster(Repair::KubeletOverride, Some(Harm::AgentDiesToo), 3);
    ends_with(&mut world, &[Outcome::RolledBack]);
    assert!(world.api.has_halt());
    assert!(world.faulty().iter().all(|member| member.host.daemon == Daemon::Old));
}

#[test]
fn a_repair_that_cuts_its_node_off_reaches_no_second_one() {
    let mut world = cluster(Repair::Sysctl, Some(Harm::CutsOffAfter(3 * SECOND)), 3);
    ends_with(&mut world, &[]);
    let changed = world.faulty().iter().filter(|member| member.host.changed_at.is_some());
    assert_eq!(changed.count(), 1);
    assert!(world.api.has_halt());
}

#[test]
fn verification_waits_out_an_outage() {
    let mut world = upgrade_in_verification();
    world.inject(0, Fault::Outage(10 * SLOT));
    ends_with(&mut world, &[Outcome::Repaired]);
}

#[test]
fn an_upgrade_that_the_journal_missed_is_not_undone_under_running_pods() {
    let mut world = upgrade_in_verification();
    world.inject(0, Fault::DiskFull(SLOT));
    world.run();
    assert_eq!(world.broken, None, "\n{}", world.trace());
    assert!(world.members[0].host.is_repaired());
}

#[test]
fn a_drain_waits_out_an_outage_and_keeps_its_approval() {
    let mut world = cluster(Repair::KubeletOverride, None, 1);
    world.inject(0, Fault::Permit(Permission::Unset));
    world.inject(0, Fault::Approve);
    world.run_until(|world| world.list_own_pods(0).is_empty());
    world.inject(0, Fault::Outage(3 * SLOT));
    ends_with(&mut world, &[Outcome::Repaired]);
    assert_eq!(world.members[0].truth.drains, 1);
}

#[test]
fn a_node_deleted_in_verification_is_abandoned_with_no_halt_and_no_restart() {
    let mut world = upgrade_in_verification();
    world.inject(0, Fault::NodeDeleted);
    ends_with(&mut world, &[Outcome::Abandoned]);
    assert_eq!(world.members[0].host.daemon, Daemon::New);
    assert!(!world.api.has_halt());
}

#[test]
fn a_run_that_loses_its_slot_turns_back() {
    let mut world = cluster(Repair::KubeletOverride, None, 1);
    world.run_until(|world| world.list_own_pods(0).is_empty());
    world.api.fleet.leases.clear();
    world.members[0].truth.is_operators = true;
    ends_with(&mut world, &[Outcome::Abandoned, Outcome::Repaired]);
    assert_eq!(world.members[0].journal[0].notes, ["the fleet's repair slot was lost"]);
}

#[test]
fn an_undo_that_fails_keeps_the_cordon_and_halts_the_fleet() {
    let mut world = cluster(Repair::KubeletOverride, Some(Harm::UndoFails), 1);
    ends_with(&mut world, &[Outcome::UndoFailed]);
    assert!(world.members[0].object.cordoned);
    assert!(world.api.has_halt());
}

#[test]
fn a_failed_plan_for_several_checks_halts_them_all() {
    let mut world = cluster(Repair::Flannel, Some(Harm::DaemonExits), 1);
    let mut plan = world.sight(0).plan.clone().expect("a plan");
    plan.checks = vec!["network.vtep-mac".into(), "network.peer-routes".into()];
    let mut record = Record::new(plan.clone(), "a test".into(), world.wall_clock(0));
    record.outcome = Some(Outcome::Failed);
    world.members[0].journal.push(record);
    ends_with(&mut world, &[]);
    for check in &plan.checks {
        assert!(world.api.fleet.lease(&halt_lease(check)).is_some(), "{check}");
    }
}

#[test]
fn an_undo_by_hand_needs_a_node_that_is_seen_to_be_drained() {
    let world = upgraded();
    let member = &world.members[0];
    let undo = |pods| {
        let request = UndoRequest {
            plan: &member.journal[0].plan.id,
            node: &member.name,
            pods: &pods,
            without_drain: false,
            by: None,
        };
        undo_record(&member.journal, &request, world.wall_clock(0))
    };
    assert!(undo(Observed::Seen(Vec::new().into())).is_ok());
    assert!(undo(Observed::Seen(vec![Pod::default()].into())).is_err_and(|why| why.contains("kubectl drain")));
    assert!(undo(Observed::Failed("no answer".into())).is_err_and(|why| why.contains("cannot be listed")));
}

#[test]
fn an_undo_by_hand_has_its_own_record_and_is_not_repaired_again() {
    let mut world = upgraded();
    let repair = world.members[0].journal[0].clone();
    world.inject(0, Fault::UndoByHand);
    ends_with(&mut world, &[Outcome::Repaired, Outcome::Undone]);
    let member = &world.members[0];
    assert_eq!(member.journal[0], repair);
    assert_eq!(member.journal[1].undoes, Some(repair.plan.id));
    assert_eq!(member.host.daemon, Daemon::Old);
}

#[test]
fn a_failed_undo_by_hand_halts_the_fleet() {
    let mut world = upgraded();
    world.members[0].host.harm = Some(Harm::UndoFails);
    world.inject(0, Fault::UndoByHand);
    ends_with(&mut world, &[Outcome::Repaired, Outcome::UndoFailed]);
    assert!(world.api.has_halt());
}

/// One faulty node, which also runs two replicas with this constraint.
fn create_constrained_cluster(constraint: Constraint) -> World {
    let mut world = cluster(Repair::KubeletOverride, None, 1);
    let workload = Workload {
        replicas: 2,
        is_safe_to_evict: false,
        cpu: 1,
        constraint: Some(constraint),
        min_available: 0,
    };
    world.workloads.add_workload(0, workload);
    world
}

#[test]
fn a_drain_starts_only_when_the_operator_has_removed_the_constraint() {
    for constraint in [Constraint::PinnedTo(0), Constraint::ForbidsEviction] {
        let mut world = create_constrained_cluster(constraint);
        world.run_until(|world| world.members[0].object.cordoned);
        assert!(
            world
                .workloads
                .specs
                .iter()
                .all(|workload| workload.constraint.is_none())
        );
        ends_with(&mut world, &[Outcome::Repaired]);
    }
}

#[test]
fn a_replacement_that_fails_to_start_stops_the_drain_and_leaves_a_replica_running() {
    let mut world = create_constrained_cluster(Constraint::FailsToStart);
    let workload = world.workloads.specs.len() - 1;
    world.run_until(|world| {
        world.workloads.specs[workload].constraint.is_none() || world.workloads.count_ready(workload, world.now) == 0
    });
    assert_eq!(
        world.workloads.count_ready(workload, world.now),
        1,
        "\n{}",
        world.trace()
    );
    assert_eq!(world.members[0].truth.outcomes, [Outcome::RolledBack]);
    assert!(world.api.has_halt() && !world.members[0].object.cordoned);
    assert_eq!(world.broken, None, "\n{}", world.trace());
}

#[test]
fn a_reset_at_any_point_of_a_kubelet_repair_ends_with_a_working_kubelet() {
    for repair in [Repair::KubeletOverride, Repair::KubeletRestart] {
        for harm in [None, Some(Harm::DaemonExits), Some(Harm::AgentDiesToo)] {
            for event_count in 1.. {
                let mut world = cluster(repair, harm, 1);
                let remaining = std::cell::Cell::new(event_count);
                world.run_until(|world| {
                    !world.members[0].journal.is_empty() && remaining.replace(remaining.get() - 1) == 1
                });
                if world.members[0].journal[0].settled() {
                    assert!(event_count > 20, "{repair:?} took only {event_count} events");
                    break;
                }
                world.inject(0, Fault::Reset);
                // A rollback after a reset halts the fleet, so the fault may stay.
                world.run_until(|world| world.members[0].journal[0].settled());
                let member = &world.members[0];
                assert_eq!(world.broken, None, "\n{}", world.trace());
                assert!(
                    member.journal[0].settled() && member.host.is_whole(),
                    "\n{}",
                    world.trace()
                );
                assert!(
                    !member.host.kubelet_is_down() && !member.object.cordoned,
                    "\n{}",
                    world.trace()
                );
            }
        }
    }
}
