//! The rollback checkpoint on a node that is laid out in a directory, and the watchdog's decision.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::time::Duration;

use nodetend::actions::Service;
use nodetend::change::rollback::{self, Checkpoint, CheckpointStore};
use nodetend::executor::{WatchdogDecision, evaluate_restart};
use nodetend::host::Root;
use nodetend::host::kubelet_settings::Baseline;
use nodetend::model::{Observed, own_drop_in};

use super::{CONFIG, DROP_IN, ENVIRONMENT_FILE, KIND, Machine, start_kubelet};
use crate::fixture::Case;

const UNIT: &str = "kubelet.service";
const NEW_DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/30-new.conf";
const KEPT_SUFFIX: &str = "nodetend-19700101T000000Z";

impl Machine {
    fn locate(&self, path: &str) -> PathBuf {
        self.0.path().join(&path[1..])
    }

    fn read_text(&self, path: &str) -> String {
        fs::read_to_string(self.locate(path)).unwrap()
    }

    fn get_mode(&self, path: &str) -> u32 {
        self.locate(path).metadata().unwrap().permissions().mode() & 0o777
    }

    /// Installs a checkpoint with the settings of `baseline`, and reads it back as the watchdog does.
    fn install_checkpoint(&self, baseline: Option<Baseline>) -> (CheckpointStore, Checkpoint) {
        let baseline = baseline.unwrap();
        let checkpoint = Checkpoint {
            service: Service::Kubelet,
            unit: UNIT.into(),
            node_name: "n1".into(),
            config: Case::healthy().0.config,
            created_at: jiff::Timestamp::UNIX_EPOCH,
            settings: Some(baseline.working_settings.unwrap()),
            process: Some(baseline.process),
            replaced_binary: None,
        };
        self.write("/watchdog", "");
        let root = Root::new(self.0.path());
        let store = CheckpointStore::lock(root.clone()).unwrap();
        store.install(&checkpoint, &self.locate("/watchdog")).unwrap();
        (store, rollback::read_checkpoint(&root).unwrap().unwrap())
    }
}

#[test]
fn a_restore_reverts_changed_added_and_deleted_files_and_keeps_each_edit() {
    let machine = start_kubelet("Restart=always", "TOKEN=PLANTED");
    fs::set_permissions(machine.locate(ENVIRONMENT_FILE), fs::Permissions::from_mode(0o640)).unwrap();
    let originals = [ENVIRONMENT_FILE, DROP_IN, CONFIG].map(|path| (path, machine.read_text(path)));
    let baseline = machine.read(None).baseline;
    assert!(!format!("{baseline:?}").contains("PLANTED"));
    machine.write(ENVIRONMENT_FILE, "edited");
    machine.write(NEW_DROP_IN, "added");
    machine.write(CONFIG, "invalid");
    fs::remove_file(machine.locate(DROP_IN)).unwrap();
    let (store, checkpoint) = machine.install_checkpoint(baseline);
    machine.write(&own_drop_in(UNIT), "");

    let note = store.restore_files(&checkpoint, true).unwrap().unwrap();
    for (path, content) in originals {
        assert_eq!(machine.read_text(path), content);
    }
    assert_eq!(machine.get_mode(ENVIRONMENT_FILE), 0o640);
    assert!(!machine.locate(NEW_DROP_IN).exists() && !machine.locate(&own_drop_in(UNIT)).exists());
    for (path, content) in [
        (ENVIRONMENT_FILE, "edited"),
        (NEW_DROP_IN, "added"),
        (CONFIG, "invalid"),
    ] {
        let (directory, name) = path.rsplit_once('/').unwrap();
        let kept_path = format!("{directory}/.{name}.{KEPT_SUFFIX}");
        assert_eq!(machine.read_text(&kept_path), content);
        assert!(note.contains(&kept_path), "{note}");
    }
    assert_eq!(store.restore_files(&checkpoint, true).unwrap(), Some(note));

    machine.write(ENVIRONMENT_FILE, "edited again");
    store.restore_files(&checkpoint, true).unwrap();
    assert_eq!(
        machine.read_text(&format!("/etc/default/.kubelet.{KEPT_SUFFIX}")),
        "edited"
    );
    assert_eq!(
        machine.read_text(&format!("/etc/default/.kubelet.{KEPT_SUFFIX}~")),
        "edited again"
    );
}

#[test]
fn before_the_restart_only_the_own_drop_in_is_reverted() {
    let machine = start_kubelet("", "");
    let (store, checkpoint) = machine.install_checkpoint(machine.read(None).baseline);
    machine.write(ENVIRONMENT_FILE, "edited");
    assert_eq!(store.restore_files(&checkpoint, false).unwrap(), None);
    machine.write(&own_drop_in(UNIT), "");
    assert!(store.restore_files(&checkpoint, false).unwrap().is_some());
    assert!(!machine.locate(&own_drop_in(UNIT)).exists());
    assert_eq!(machine.read_text(ENVIRONMENT_FILE), "edited");
}

#[test]
fn an_edit_without_effect_survives_a_restore() {
    let machine = start_kubelet("", "");
    let baseline = machine.read(None).baseline;
    machine.age_the_process();
    let content = format!("{KIND}# a comment\n");
    let read_change_time = || Root::new(machine.0.path()).changed_at(CONFIG);
    let captured_at = baseline.as_ref().unwrap().working_settings.as_ref().unwrap().changed_at;
    while read_change_time() <= captured_at {
        machine.write(CONFIG, &content);
    }
    let (store, checkpoint) = machine.install_checkpoint(machine.read(baseline).baseline);
    assert_eq!(store.restore_files(&checkpoint, true).unwrap(), None);
    assert_eq!(machine.read_text(CONFIG), content);
}

#[test]
fn a_restore_reverts_a_symlink_and_leaves_its_new_target_alone() {
    let machine = start_kubelet("", "");
    let relink = |target: &str| {
        machine.write(target, KIND);
        fs::remove_file(machine.locate(CONFIG)).unwrap();
        symlink(target, machine.locate(CONFIG)).unwrap();
    };
    relink("/configs/old.yaml");
    let baseline = machine.read(None).baseline;
    relink("/configs/new.yaml");
    let (store, checkpoint) = machine.install_checkpoint(baseline);
    store.restore_files(&checkpoint, true).unwrap();
    assert_eq!(fs::read_link(machine.locate(CONFIG)).unwrap(), *"/configs/old.yaml");
    assert_eq!(machine.read_text("/configs/new.yaml"), KIND);
}

#[test]
fn the_checkpoint_is_private_versioned_enabled_at_boot_and_removed_whole() {
    let machine = start_kubelet("", "TOKEN=PLANTED");
    let (store, _) = machine.install_checkpoint(machine.read(None).baseline);
    let checkpoint = "/var/lib/nodetend/rollback/checkpoint.json";
    let unit_file = "/etc/systemd/system/nodetend-rollback.service";
    let link = "/etc/systemd/system/multi-user.target.wants/nodetend-rollback.service";
    assert_eq!(machine.get_mode(checkpoint), 0o600);
    assert!(machine.read_text(unit_file).contains("\nBefore=kubelet.service"));
    assert_eq!(fs::read_link(machine.locate(link)).unwrap(), *unit_file);

    machine.write(
        checkpoint,
        &machine
            .read_text(checkpoint)
            .replacen("\"schema\":1", "\"schema\":2", 1),
    );
    let error = rollback::read_checkpoint(&Root::new(machine.0.path())).err().unwrap();
    assert!(error.to_string().contains("schema is not 1"), "{error}");

    store.uninstall().unwrap();
    for path in ["/var/lib/nodetend/rollback", unit_file, link] {
        assert!(machine.locate(path).symlink_metadata().is_err(), "{path}");
    }
}

#[test]
fn the_watchdog_keeps_only_a_kubelet_that_is_seen_to_be_healthy() {
    fn make_young(case: &mut Case) {
        case.kubelet().process.as_mut().unwrap().started_at = case.ago(5);
    }
    fn make_crash_loop(case: &mut Case) {
        make_young(case);
        case.0.unit.seen_mut().unwrap().restarts = 3;
    }
    fn lose_api(case: &mut Case) {
        case.0.node = Observed::Failed("timed out".into());
    }
    let evaluate = |minutes: u64, change: fn(&mut Case)| {
        let mut case = Case::healthy();
        change(&mut case);
        evaluate_restart(&case.0, Service::Kubelet, Duration::from_mins(minutes))
    };
    assert_eq!(evaluate(2, |_| {}), WatchdogDecision::Keep);
    assert_eq!(
        evaluate(2, |case| case.kubelet().process = None),
        WatchdogDecision::Restore
    );
    assert_eq!(
        evaluate(2, |case| case.node().conditions.clear()),
        WatchdogDecision::Restore
    );
    assert_eq!(evaluate(2, make_crash_loop), WatchdogDecision::Restore);
    assert_eq!(evaluate(2, make_young), WatchdogDecision::Wait);
    assert_eq!(evaluate(2, lose_api), WatchdogDecision::Wait);
    assert_eq!(evaluate(30, lose_api), WatchdogDecision::Restore);
}
