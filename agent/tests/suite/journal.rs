use std::os::unix::fs::FileExt;

use nodetend::host::Root;
use nodetend::model::{Grade, JournalFault, Outcome, Record, Step};
use nodetend::store::journal::{self, Journal};

use crate::policy::plan;

const SLOT: u64 = 512 * 1024;

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap()
        .block_on(work)
}

fn open(root: &Root) -> anyhow::Result<Journal> {
    block_on(Journal::open(root))
}

fn record(check: &str, second: usize) -> Record {
    let started_at = jiff::Timestamp::from_second(second.try_into().unwrap()).unwrap();
    Record {
        outcome: Some(Outcome::Repaired),
        owes_api: false,
        ..Record::new(plan(&[check], Grade::Safe), "test".into(), started_at)
    }
}

fn with_records(checks: &[&str]) -> (tempfile::TempDir, Root, std::fs::File) {
    let dir = tempfile::tempdir().unwrap();
    let root = Root::new(dir.path());
    let journal = open(&root).unwrap();
    for (index, check) in checks.iter().enumerate() {
        block_on(journal.put(record(check, index))).unwrap();
    }
    let file = std::fs::File::options()
        .write(true)
        .open(dir.path().join("var/lib/nodetend/journal"))
        .unwrap();
    (dir, root, file)
}

#[test]
fn a_torn_write_leaves_the_records_before_it() {
    let (_dir, root, file) = with_records(&["a", "b"]);
    file.write_all_at(b"torn", 200).unwrap();
    assert_eq!(journal::read(&root).unwrap(), [record("a", 0)]);
    file.write_all_at(b"torn", SLOT + 200).unwrap();
    assert!(format!("{:#}", journal::read(&root).unwrap_err()).contains("damaged"));
}

#[test]
fn a_journal_from_a_newer_release_is_refused_and_left_alone() {
    let (_dir, root, file) = with_records(&["a"]);
    file.write_all_at(b"nodetend-journal 2", SLOT).unwrap();
    assert!(format!("{:#}", open(&root).err().unwrap()).contains("version 2, from a newer nodetend"));
}

#[test]
fn it_stays_bounded_and_keeps_the_last_record_of_each_check() {
    let (_dir, root, file) = with_records(&[&["rare"][..], &["common"; 130]].concat());
    let records = journal::read(&root).unwrap();
    assert_eq!(
        (records.len(), records[0].plan.check(), file.metadata().unwrap().len()),
        (100, "rare", 2 * SLOT)
    );
}

#[test]
fn only_one_holder_at_a_time_may_repair() {
    let (_dir, root, _) = with_records(&[]);
    let _held = open(&root).unwrap();
    assert!(
        open(&root)
            .err()
            .unwrap()
            .to_string()
            .contains("another nodetend process")
    );
}

/// Every later release has to open this as it stands.
#[test]
fn a_journal_of_version_1_opens_whole() {
    let (dir, root, _) = with_records(&[]);
    let stored = include_bytes!("../data/journal-1");
    std::fs::write(dir.path().join("var/lib/nodetend/journal"), stored).unwrap();
    let body: serde_json::Value =
        serde_json::from_slice(stored.splitn(2, |byte| *byte == b'\n').nth(1).unwrap()).unwrap();
    assert_eq!(serde_json::to_value(journal::read(&root).unwrap()).unwrap(), body);
}

#[test]
fn a_truncated_journal_is_damaged_even_if_its_older_slot_is_whole() {
    for length in [0, 100, SLOT, SLOT + 100] {
        let (_dir, root, file) = with_records(&["a", "b", "c"]);
        file.set_len(length).unwrap();
        let fault = journal::read(&root).unwrap_err().downcast::<JournalFault>().unwrap();
        assert!(fault.problem.contains("damaged"), "{length}: {fault}");
    }
}

#[test]
fn a_step_of_a_newer_release_is_shown_and_kept() {
    let (_dir, root, _) = with_records(&[]);
    let mut newer = record("a", 0);
    newer.plan.steps = vec![
        Step::new(serde_json::json!({"load_module": {"name": "br_netfilter"}})),
        Step::new(serde_json::json!({"verify": {"reachable": "n2"}})),
    ];
    let journal = open(&root).unwrap();
    block_on(journal.put(newer.clone())).unwrap();
    block_on(journal.put(record("b", 1))).unwrap();
    assert_eq!(journal::read(&root).unwrap()[0], newer);
    assert_eq!(
        nodetend::actions::describe(&newer.plan.steps)[0],
        "load module (a step of a newer nodetend)"
    );
}

#[test]
fn a_step_that_was_stored_inside_a_require_step_is_unwrapped() {
    let step = serde_json::json!({"restart_hung": {"unit": "kubelet.service"}});
    let stored = serde_json::json!({"require": {"pass": [format!("a newer nodetend's step: {step}")]}});
    assert_eq!(serde_json::from_value::<Step>(stored).unwrap(), Step::new(step));
}
