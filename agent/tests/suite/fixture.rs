//! The healthy snapshot, and ways to change it and to judge it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use jiff::{SignedDuration, Timestamp};
use nodetend::model::{
    CheckResult, Cni, FileSystem, Finding, Host, Kubelet, Link, Node, Plan, Pod, Report, Runtime, Settings, Snapshot,
    Status,
};
use proptest::test_runner::{Config, RngSeed};

/// The snapshots in `examples/`.
pub const EXAMPLES: [&str; 6] = [
    "broken-provisioner",
    "full-disk",
    "full-node",
    "healthy",
    "rejoined-node",
    "stale-kubelet-unit",
];

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Seeded, so that a run is repeatable. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` turn these tests into a fuzzer.
pub fn seeded() -> Config {
    let config = Config {
        failure_persistence: None,
        ..Config::default()
    };
    if config.rng_seed == RngSeed::Random {
        Config {
            rng_seed: RngSeed::Fixed(1),
            ..config
        }
    } else {
        config
    }
}

pub struct Case(pub Snapshot);

impl Case {
    /// The example as it would look a day later, when no grace period applies any more.
    pub fn example(name: &str) -> Self {
        let mut snapshot: Snapshot =
            serde_json::from_slice(&std::fs::read(repository(&format!("examples/{name}.json"))).unwrap()).unwrap();
        snapshot.taken_at += SignedDuration::from_hours(24);
        snapshot.single_look = false;
        Self(snapshot)
    }

    pub fn healthy() -> Self {
        Self::example("healthy")
    }

    pub fn ago(&self, seconds: i64) -> Timestamp {
        self.0.taken_at - SignedDuration::from_secs(seconds)
    }

    pub fn node(&mut self) -> &mut Node {
        self.0.node.seen_mut().unwrap()
    }

    pub fn host(&mut self) -> &mut Host {
        self.0.host.seen_mut().unwrap()
    }

    pub fn cni(&mut self) -> &mut Cni {
        Arc::make_mut(self.0.cni.seen_mut().unwrap())
    }

    pub fn runtime(&mut self) -> &mut Runtime {
        Arc::make_mut(self.0.runtime.seen_mut().unwrap())
    }

    pub fn pods(&mut self) -> &mut Vec<Pod> {
        Arc::make_mut(self.0.pods.seen_mut().unwrap())
    }

    pub fn kubelet(&mut self) -> &mut Kubelet {
        self.0.kubelet.seen_mut().unwrap()
    }

    pub fn settings(&mut self) -> &mut Settings {
        self.kubelet().settings.seen_mut().unwrap()
    }

    pub fn disk(&mut self) -> &mut FileSystem {
        &mut self.0.disks.seen_mut().unwrap().filesystems[0]
    }

    pub fn links(&mut self) -> &mut Vec<Link> {
        &mut Arc::make_mut(self.0.network.seen_mut().unwrap()).links
    }

    pub fn link(&mut self, name: &str) -> &mut Link {
        self.links().iter_mut().find(|link| link.name == name).unwrap()
    }

    pub fn result(&self, id: &str) -> CheckResult {
        let report = nodetend::policy::assess(&self.0);
        crate::cli::pasted_advice::assert_safe_to_paste(&report);
        report.check(id).unwrap().clone()
    }

    pub fn status(&self, id: &str) -> Status {
        self.result(id).status
    }

    /// The check's first finding, whose summary has to hold `text`.
    #[track_caller]
    pub fn finds(&self, id: &str, text: &str) -> Finding {
        let result = self.result(id);
        assert!(
            result
                .findings
                .first()
                .is_some_and(|finding| finding.summary.contains(text)),
            "wanted `{text}` in {result:#?}"
        );
        result.findings[0].clone()
    }

    #[track_caller]
    pub fn plan(&self, id: &str) -> Plan {
        self.finds(id, "").plan.unwrap()
    }

    /// No warning, no plan and nothing unknown, and every check that passes on the healthy node still passes.
    #[track_caller]
    pub fn assert_quiet(&self) {
        self.assert_quiet_skipping(&[]);
    }

    /// The same, for a node to which the checks or areas in `skipped` may not apply.
    #[track_caller]
    pub fn assert_quiet_skipping(&self, skipped: &[&str]) {
        static HEALTHY: LazyLock<Report> = LazyLock::new(|| nodetend::policy::assess(&Case::healthy().0));
        let report = nodetend::policy::assess(&self.0);
        let mut unexpected = Vec::new();
        for (check, healthy) in report.checks.iter().zip(&HEALTHY.checks) {
            let may_skip = healthy.status == Status::Skipped
                || skipped.contains(&check.id.as_str())
                || skipped.contains(&check.area());
            let quiet = check.status == Status::Pass || (check.status == Status::Skipped && may_skip);
            if !quiet {
                unexpected.push(check);
            }
        }
        assert!(unexpected.is_empty(), "not quiet: {unexpected:#?}");
        assert_eq!(report.plans().next(), None);
    }
}

#[test]
#[should_panic(expected = "not quiet")]
fn a_node_whose_checks_are_all_skipped_is_not_quiet() {
    let mut case = Case::healthy();
    case.0.config = nodetend::checks::parse_config(b"checks: {disabled: [all]}")
        .unwrap()
        .into();
    case.assert_quiet();
}
