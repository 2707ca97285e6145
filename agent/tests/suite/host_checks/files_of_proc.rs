//! The readers, on a /proc that a test has laid out.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use nodetend::host::Root;
use nodetend::host::resources::{self as reader, census};
use nodetend::model::NoVerdict;
use nodetend::parse::flags::{Flags, sourced};
use nodetend::parse::kubelet_config::{Layers, document};
use nodetend::parse::resources as parse;
use proptest::prelude::*;

use super::*;
use crate::fixture::seeded;

const POD: &str = "03708c71-9f91-4b73-9cb5-7098e132280f";
const FORKED: u32 = 0x40;

fn write(dir: &Path, path: &str, text: &str) {
    let path = dir.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// It has three threads, and an instance with two watches.
fn process(dir: &Path, pid: u32, parent: u32, state: char, flags: u32, cgroup: &str) {
    let threads = if state == 'Z' { 1 } else { 3 };
    let zeros = " 0".repeat(28);
    let stat =
        format!("{pid} (a) b) {state} {parent} 1 1 0 -1 {flags} 0 0 0 0 0 0 0 0 20 0 {threads} 0 5 4096 9{zeros}");
    let dir = dir.join(format!("proc/{pid}"));
    write(&dir, "stat", &stat);
    write(&dir, "comm", "a) b\n");
    write(&dir, "statm", "900 500 100 1 0 1 0");
    write(&dir, "status", "Uid:\t5\t0\t0\t0\n");
    write(&dir, "cgroup", &format!("0::{cgroup}\n"));
    write(&dir, "fdinfo/4", "pos:\t0\ninotify wd:1 ino:2\ninotify wd:2 ino:3\n");
    fs::create_dir(dir.join("fd")).unwrap();
    symlink("/dev/null", dir.join("fd/0")).unwrap();
    symlink("anon_inode:inotify", dir.join("fd/4")).unwrap();
}

#[test]
fn a_census_adds_up_by_pod_and_counts_an_inherited_instance_once() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, pod) = (dir.path(), format!("/kubepods/pod{POD}/abc"));
    write(dir, "proc/sys/fs/inotify/max_user_watches", "8192\n");
    process(dir, 10, 1, 'S', 0, "/system.slice/cron.service");
    process(dir, 20, 1, 'S', 0, &pod);
    process(dir, 21, 20, 'S', FORKED, &pod);
    process(dir, 22, 20, 'Z', 0, "/");
    let take = || census::take(&Root::new(dir), Duration::MAX);
    let found = take();
    let first = |holders: &[Holder]| (holders[0].pod_uid.clone().unwrap(), holders[0].amount);
    assert_eq!(first(&found.tasks), (POD.into(), 7));
    assert_eq!(first(&found.zombies), (POD.into(), 1));
    assert_eq!(first(&found.handles), (POD.into(), 4));
    assert_eq!(found.memory[1].unit.as_deref(), Some("cron.service"));
    assert_eq!(
        (found.inotify_instances[0].uid, found.inotify_instances[0].used),
        (0, 2)
    );
    assert_eq!(found.inotify_watches.unwrap()[0].used, 4);

    write(dir, "proc/sys/fs/inotify/max_user_watches", "1048576\n");
    write(dir, "proc/sys/fs/inode-nr", "900000\t1000\n");
    assert_eq!(take().inotify_watches, None);
}

#[test]
fn huge_pages_are_not_memory_to_have_and_zfs_cache_is() {
    let meminfo = "MemTotal: 8192 kB\nMemAvailable: 1024 kB\nShmem: 1 kB\nShmemHugePages: 9 kB\nHugetlb: 4096 kB\n";
    let pressure = "some avg10=1.00 avg60=90.00\nfull avg10=1.00 avg60=12.50 avg300=0.00 total=1\n";
    let arcstats = "c_min    4    1048576\nsize     4    3145728\ndata_size 4 1\n";
    let memory = parse::memory(meminfo, pressure, arcstats).unwrap();
    assert_eq!(
        (memory.total, memory.available, memory.stalled),
        (4 * MIB, 3 * MIB, Some(12))
    );
}

#[test]
fn a_container_is_skipped_and_a_missing_proc_is_unknown() {
    let dir = tempfile::tempdir().unwrap();
    let root = Root::new(dir.path());
    assert!(matches!(reader::read(&root), Err(NoVerdict::Unknown(_))));
    write(dir.path(), "run/systemd/container", "lxc");
    assert!(matches!(reader::read(&root), Err(NoVerdict::Skipped(_))));
}

#[test]
fn reservations_and_the_health_endpoint_come_from_the_config_or_a_flag() {
    let read = |config: &str, flags: &[&str]| {
        let mut layers = Layers::default();
        layers.main_file("c", document(&format!("kind: KubeletConfiguration\n{config}")).unwrap());
        layers.flags(&Flags::parse(&sourced(flags.iter().copied(), "f")));
        let settings = layers.settings("/").unwrap();
        let endpoint = settings.healthz.map_or_else(String::new, |address| address.to_string());
        (settings.reserves_memory.unwrap(), endpoint)
    };
    assert_eq!(read("", &[]), (false, "127.0.0.1:10248".into()));
    let config = "systemReserved: {cpu: 1, memory: 1Gi}\nhealthzPort: 0";
    assert_eq!(read(config, &[]), (true, String::new()));
    let flags = [
        "--system-reserved=cpu=1,memory=0Mi",
        "--healthz-port=9",
        "--healthz-bind-address=0.0.0.0",
    ];
    assert_eq!(read(config, &flags), (false, "127.0.0.1:9".into()));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn figures_of_any_size_are_read_and_other_text_is_refused(all: u64, free: u64, text in "[^0-9]*") {
        let meminfo = format!("{text}\nMemTotal: {all} kB\nMemAvailable: {free} kB\n");
        prop_assert_eq!(parse::memory(&meminfo, &text, &text).unwrap().available, free.saturating_mul(1024));
        prop_assert_eq!(parse::tasks(&format!("0.1 0.2 0.3 {free}/{all} 7\n")), Some(all));
        prop_assert_eq!(parse::in_use(&format!("{all}\t{free}\t9\n")), Some(all.saturating_sub(free)));
        prop_assert_eq!((parse::tasks(&text), parse::in_use(&text), parse::memory(&text, "", "")), (None, None, None));
    }
}
