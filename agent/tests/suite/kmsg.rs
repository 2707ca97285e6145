//! The reader of the kernel's log. A datagram socket stands in for the device: it too gives one record at each read.

use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use nodetend::host::Root;
use nodetend::host::kmsg::{KernelLog, Start};
use nodetend::model::NoVerdict;
use nodetend::parse::kmsg::parse;
use proptest::prelude::*;

use crate::fixture::seeded;

fn log(start: Start) -> (UnixDatagram, KernelLog) {
    let (kernel, reader) = UnixDatagram::pair().unwrap();
    reader.set_nonblocking(true).unwrap();
    let file = OwnedFd::from(reader).into();
    (kernel, KernelLog::new(file, Duration::from_secs(100), start))
}

fn write(kernel: &UnixDatagram, sequences: &[u64]) {
    for sequence in sequences {
        kernel.send(format!("6,{sequence},40000000,-;up\n").as_bytes()).unwrap();
    }
}

#[test]
fn a_record_gives_its_numbers_and_its_first_line() {
    let record = parse(b"30,7,1500000,-,caller=T1;a;b\\x0ac \\x5cx41 \\xc3\\xa9\n SUBSYSTEM=block\n").unwrap();
    assert_eq!((record.facility, record.level, record.sequence), (3, 6, 7));
    assert_eq!(record.since_boot, Duration::from_millis(1500));
    assert_eq!(record.text, "a;b\nc \\x41 é");
    assert!(!record.is_from_kernel());
    assert_eq!(parse(b"6,7;no time"), None);
}

#[test]
fn a_reader_goes_on_after_a_sequence_number_and_counts_gaps() {
    for (start, read, dropped) in [
        (Start::Beginning, vec![5, 6, 9], 2),
        (Start::After(5), vec![6, 9], 2),
        (Start::After(1), vec![5, 6, 9], 5),
    ] {
        let (kernel, mut log) = log(start);
        write(&kernel, &[5, 6, 9]);
        let batch = log.read().unwrap();
        let sequences: Vec<_> = batch.entries.iter().map(|entry| entry.record.sequence).collect();
        assert_eq!((sequences, batch.dropped, batch.is_last), (read, dropped, true));
        assert_eq!(log.position(), Some(9));
    }
}

#[tokio::test]
async fn a_reader_wakes_for_a_new_record_and_dates_it_after_the_old_ones() {
    let (kernel, mut log) = log(Start::Beginning);
    write(&kernel, &[0]);
    let old = log.next().await.unwrap().entries[0].time;
    let later = async {
        tokio::time::sleep(Duration::from_millis(5)).await;
        write(&kernel, &[1]);
    };
    let (batch, ()) = tokio::join!(log.next(), later);
    assert!(batch.unwrap().entries[0].time.duration_since(old).as_secs() >= 60);
}

#[test]
fn a_new_record_is_of_the_present_however_far_the_logs_clock_is_behind() {
    let (kernel, mut log) = log(Start::Beginning);
    assert!(log.read().unwrap().is_last);
    let before = jiff::Timestamp::now();
    kernel.send(b"6,0,1000000,-;first\n").unwrap();
    kernel.send(b"6,1,4000000,-;second\n").unwrap();
    let entries = log.read().unwrap().entries;
    assert!(entries[1].time >= before);
    assert_eq!(entries[1].time.duration_since(entries[0].time).as_secs(), 3);
}

#[test]
fn the_log_of_a_container_is_skipped_and_a_missing_one_is_unknown() {
    let open = |namespace: &str| {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(dir.path().join("proc/1/ns")).unwrap();
        symlink(namespace, dir.path().join("proc/1/ns/pid")).unwrap();
        KernelLog::open(&Root::new(dir.path()), Start::Beginning).err()
    };
    assert!(matches!(open("pid:[4026532301]"), Some(NoVerdict::Skipped(_))));
    assert!(matches!(open("pid:[4026531836]"), Some(NoVerdict::Unknown(_))));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_comes_back_as_the_kernel_was_given_it(text in "(\\PC|[\n\t\\\\x;,0-9]){0,40}") {
        let escape = |byte: u8| match byte {
            b' '..=b'~' if byte != b'\\' => char::from(byte).to_string(),
            _ => format!("\\x{byte:02x}"),
        };
        let escaped: String = text.bytes().map(escape).collect();
        prop_assert_eq!(parse(format!("3,1,2,-;{escaped}\n").as_bytes()).unwrap().text, text);
    }
}
