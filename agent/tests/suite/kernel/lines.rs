//! The patterns, on lines as kernels of several ages word them.

use std::time::Duration;

use jiff::Timestamp;
use nodetend::facts::kernel::ledger::MOST_HAPPENINGS;
use nodetend::model::{Fault, KernelReport, Ledger, MemoryLimit};
use nodetend::parse::kernel_faults::{FaultReader, Found};
use proptest::prelude::*;

use super::{container_cgroup, pod_cgroup};
use crate::fixture::seeded;

/// The kind, what it is about, and the line.
const FAULTS: &str = "\
hung-task|kworker/0:1:25|INFO: task kworker/0:1:25 blocked for more than 120 seconds.
hung-task|my job:7|INFO: task my job:7 blocked in I/O wait for more than 241 seconds.
oops||Oops: 0002 [#1] SMP PTI
oops||Oops: Oops: 0000 [#1] PREEMPT SMP NOPTI
oops||general protection fault, probably for non-canonical address 0xdead000000000122: 0000 [#1] SMP NOPTI
oops||Oops: invalid opcode: 0000 [#2] SMP
oops||divide error: 0000 [#1] SMP
oops||Internal error: Oops: 0000000096000004 [#1]  SMP
lockup|java|watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [java:812]
lockup|CPU 2|NMI watchdog: Watchdog detected hard LOCKUP on cpu 2
lockup|CPU 2|watchdog: CPU1: Watchdog detected hard LOCKUP on cpu 2
lockup|RCU|INFO: rcu_sched self-detected stall on CPU
lockup|RCU|rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:
io-error|sda|print_req_error: I/O error, dev sda, sector 2048
io-error|sda|blk_update_request: critical medium error, dev sda, sector 9 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 0
io-error|nvme1n1|I/O error, dev nvme1n1, sector 8 op 0x1:(WRITE) flags 0x800 phys_seg 1 prio class 2
io-error|dm-3|Buffer I/O error on dev dm-3, logical block 0, lost sync page write
io-error|sdb|Buffer I/O error on device sdb, logical block 40
filesystem-error|sda1|EXT4-fs error (device sda1): ext4_lookup:1855: inode #2: comm ls: deleted inode referenced: 12
filesystem-error|sda1|EXT4-fs error (device sda1) in ext4_reserve_inode_write:5762: Journal has aborted
filesystem-error|dm-8|Aborting journal on device dm-8-8.
filesystem-error|sdb|EXT4-fs (sdb): Remounting filesystem read-only
filesystem-error|dm-0|XFS (dm-0): Log I/O Error Detected.  Shutting down filesystem
filesystem-error|dm-0|XFS (dm-0): Filesystem has been shut down due to log error (0x2).
filesystem-error|sdb|XFS (sdb): Metadata CRC error detected at xfs_agf_read_verify+0x62/0xf0 [xfs], xfs_agf block 0x1
filesystem-error|sdb|sdb: writeback error on inode 131, offset 0, sector 192
filesystem-error|sdc|BTRFS error (device sdc): bdev /dev/sdc errs: wr 1, rd 0, flush 0, corrupt 0, gen 0
filesystem-error|sdc|BTRFS info (device sdc state EA): forced readonly
filesystem-error|sdc|BTRFS: error (device sdc: state A) in cleanup_transaction:1958: errno=-5 IO failure
corrected-error|the memory module DIMM_A1|EDAC MC0: 1 CE memory read error on DIMM_A1 (channel:0 slot:0 page:0x1)
corrected-error|a processor or its memory|mce: [Hardware Error]: Machine check events logged
corrected-error|the firmware|{2}[Hardware Error]: event severity: corrected
uncorrected-error|the firmware|{1}[Hardware Error]: event severity: fatal
uncorrected-error|the memory module DIMM_B2|EDAC MC1: 1 UE memory read error on DIMM_B2 (channel:1 page:0x0 offset:0x0 grain:32)
uncorrected-error|memory|Memory failure: 0x3a1b: recovery action for dirty LRU page: Recovered
uncorrected-error|the memory of db (PID 9)|MCE: Killing db:9 due to hardware memory corruption fault at 7f00
uncorrected-error|the PCI device 0000:3b:00.0|nvme 0000:3b:00.0: AER: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible
uncorrected-error|the PCI device 0000:00:1c.0|pcieport 0000:00:1c.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Data Link Layer
oom-kill-by-limit||Killed process 7 (java), UID 0, total-vm:9000kB, anon-rss:800kB, file-rss:0kB, shmem-rss:0kB";

/// From "invoked oom-killer" on, they hold names that a pod has chosen.
const HARMLESS: &str = "\
EXT4-fs (sda1): re-mounted. Opts: errors=remount-ro
EXT4-fs (sda1): error count since last fsck: 2
EXT4-fs warning (device sda1): ext4_dx_add_entry:2461: Directory (ino: 9) index full, reach max htree level :2
XFS (sdb): User initiated shutdown received.
XFS (sdb): Unmounting Filesystem
BTRFS info (device sdc): bdev /dev/sdc errs: wr 3, rd 0, flush 0, corrupt 0, gen 0
operation not supported error, dev loop0, sector 8 op 0x9:(WRITE_ZEROES) flags 0x800 phys_seg 0 prio class 0
critical target error, dev sda, sector 8 op 0x3:(DISCARD) flags 0x800 phys_seg 1 prio class 0
EDAC MC: Ver: 3.0.0
EDAC MC0: Giving out device to module skx_edac controller Skylake Socket#0 IMC#0: DEV 0000:3a:0a.0 (INTERRUPT)
pcieport 0000:00:1c.0: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)
NMI watchdog: Enabled. Permanently consumes one hw-PMU counter.
rcu: INFO: rcu_sched detected expedited stalls on CPUs/tasks: { 1-... } 6 jiffies s: 1 root: 0x2/.
INFO: task a:1 is blocked on a mutex likely owned by task b:2.
traps: app[71] general protection fault ip:7f sp:7f error:0 in libc.so.6[7f+1000]
oom_reaper: reaped process 7 (app), now anon-rss:0kB, file-rss:0kB, shmem-rss:0kB
Oops: 0 [#1] invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=999
[    812]     0   812     1090      250    45056        0           999 Oops: 0 [#1]
Out of memory: [9]: segfault at 0 ip 0 sp 0 error 4 in app[1+1]
I/O error, dev [9]: segfault at 0 ip 0 sp 0 error 4 in app[1+1]
XFS (sda1): [9]: segfault at 0 ip 0 sp 0 error 4 in Shutting down filesystem[1+1]
EDAC MC0: 1 UE invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=999
EDAC MC0: 1 UE (9): drop_caches: 3
traps: app[9] general protection fault ip:7f sp:7f error:0 in a: PCIe Bus Error: severity=Uncorrected (Fatal)[1+1]";

fn reports(lines: &[&str]) -> Vec<KernelReport> {
    let mut reader = FaultReader::default();
    let report = |line: &&str| match reader.read(Duration::from_mins(1), line)? {
        Found::Report(report) | Found::HungTask(report, _) => Some(report),
        Found::OopsIn(_) | Found::OopsAt(_) => None,
    };
    lines.iter().filter_map(report).collect()
}

pub fn killed(prefix: &str, pid: u32) -> String {
    format!("{prefix}Killed process {pid} (a (b)) total-vm:9000kB, anon-rss:800kB, file-rss:0kB, shmem-rss:0kB")
}

/// `limited` is the cgroup that ran out, or nothing if the node did.
pub fn oom_context(limited: &str, victim: &str) -> String {
    let (constraint, scope) = match limited {
        "" => ("NONE", "global_oom".into()),
        _ => ("MEMCG", format!("oom_memcg={limited}")),
    };
    format!(
        "oom-kill:constraint=CONSTRAINT_{constraint},nodemask=(null),cpuset=/,mems_allowed=0,{scope},\
         task_memcg={victim},task=a (b),pid=7,uid=0"
    )
}

#[test]
fn each_fault_is_found_with_what_it_is_about() {
    for row in FAULTS.lines() {
        let line = row.rsplit('|').next().unwrap();
        let row_of = |report: &KernelReport| format!("{}|{}|{line}", report.fault.name(), report.about);
        assert_eq!(reports(&[line]).iter().map(row_of).collect::<Vec<_>>(), [row]);
        assert!(Fault::NAMES.contains(&row.split('|').next().unwrap()));
    }
}

#[test]
fn lines_that_only_look_like_faults_are_none() {
    assert_eq!(reports(&HARMLESS.lines().collect::<Vec<_>>()), []);
}

#[test]
fn an_oom_kill_tells_whose_memory_ran_out() {
    let victim = container_cgroup();
    for (limited, limit) in [
        (victim.as_str(), MemoryLimit::Container),
        (&pod_cgroup(), MemoryLimit::Pod),
        ("/kubepods.slice", MemoryLimit::AllPods),
        ("/kubepods/burstable", MemoryLimit::AllPods),
        ("/system.slice/backup.service", MemoryLimit::Cgroup),
        ("", MemoryLimit::Node),
    ] {
        let found = reports(&[&oom_context(limited, &victim), &killed("Out of memory: ", 7)]);
        assert_eq!((found[0].fault, &found[0].about), (Fault::OomKill(limit), &victim));
    }
}

#[test]
fn a_containers_limit_is_not_taken_for_the_nodes_on_linux_5_0() {
    let victim = container_cgroup();
    let context = oom_context(&victim, &victim).replace("CONSTRAINT_MEMCG", "CONSTRAINT_NONE");
    let chosen = "Memory cgroup out of memory: Kill process 7 (a) score 1900 or sacrifice child";
    let found = reports(&[&context, chosen, &killed("", 7)]);
    assert_eq!(found[0].fault, Fault::OomKill(MemoryLimit::Container));
}

#[test]
fn an_oom_kill_of_linux_4_18_is_read_too_and_lends_the_next_nothing() {
    let victim = container_cgroup();
    let found = reports(&[
        &format!("Task in {victim} killed as a result of limit of {}", pod_cgroup()),
        "Memory cgroup out of memory: Kill process 7 (a) score 1900 or sacrifice child",
        &killed("", 7),
        "Out of memory: Kill process 8 (a) score 900 or sacrifice child",
        &killed("", 8),
    ]);
    let found: Vec<_> = found.iter().map(|it| (it.fault, it.about.as_str())).collect();
    let (by_pod, by_node) = (Fault::OomKill(MemoryLimit::Pod), Fault::OomKill(MemoryLimit::Node));
    assert_eq!(found, [(by_pod, victim.as_str()), (by_node, "")]);
}

#[test]
fn each_process_of_a_killed_group_counts_once() {
    let victim = container_cgroup();
    let kill = |pid| killed("Memory cgroup out of memory: ", pid);
    let group = format!("Tasks in {victim} are going to be killed due to memory.oom.group set");
    let found = reports(&[&oom_context(&victim, &victim), &kill(7), &group, &kill(5), &kill(7)]);
    let pids: Vec<_> = found.iter().map(|it| it.task.as_ref().unwrap().pid).collect();
    assert_eq!(pids, [7, 5]);
    assert!(found.iter().all(|it| it.about == victim));
}

#[test]
fn a_fatal_error_that_the_firmware_kept_is_the_last_boots() {
    let lines = [
        "BERT: Error records from previous boot:",
        "[Hardware Error]: event severity: fatal",
    ];
    assert_eq!(reports(&lines)[0].fault, Fault::Panic);
}

#[test]
fn a_flood_loses_no_count_takes_bounded_room_and_hides_no_other_fault() {
    let mut ledger = Ledger::default();
    let hardware = reports(&["{1}[Hardware Error]: event severity: fatal"]).remove(0);
    ledger.add(hardware, Timestamp::UNIX_EPOCH, 1);
    let error = reports(&["I/O error, dev sda, sector 8"]).remove(0);
    let at = |line: i64| Timestamp::from_microsecond(line * 100).unwrap();
    let news = (0..600_000).filter(|line| ledger.add(error.clone(), at(*line), 1));
    assert_eq!(news.count(), 10 + 59);
    assert_eq!((ledger.happenings.len(), ledger.totals["io-error"]), (2, 600_000));

    for line in 0..1000 {
        let about = format!("loop{line}");
        ledger.add(KernelReport { about, ..error.clone() }, at(line), 1);
    }
    assert_eq!(
        (ledger.happenings.len(), ledger.totals["io-error"]),
        (MOST_HAPPENINGS, 601_000)
    );
    assert_eq!(ledger.happenings[0].report.fault, Fault::FatalError);
}

#[test]
fn a_fault_that_only_a_newer_release_knows_is_read_as_none() {
    let fault = |json| serde_json::from_str::<Fault>(json).unwrap();
    assert_eq!(fault(r#""overheated""#), Fault::Other);
    assert_eq!(fault(r#"{"oom_kill": "pod"}"#), Fault::OomKill(MemoryLimit::Pod));
}

fn damaged_line() -> impl Strategy<Value = String> {
    let mut lines: Vec<String> = FAULTS
        .lines()
        .map(|row| row.rsplit('|').next().unwrap().into())
        .collect();
    lines.extend([
        oom_context("/a", "/a/b"),
        killed("", 7),
        "RIP: 0010:f+0x1/0x2 [m]".into(),
    ]);
    lines.push("CPU: 0 PID: 7 Comm: a Not tainted 6.1.0".into());
    let edit = (any::<prop::sample::Index>(), 0..6_usize, "[ :()\\[\\]{}#,é€0-9]{0,300}");
    (prop::sample::select(lines), edit).prop_map(|(line, (at, cut, insert))| {
        let at = at.index(line.len());
        format!("{}{insert}{}", &line[..at], &line[(at + cut).min(line.len())..])
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn damaged_lines_give_at_most_one_short_report_each(lines in prop::collection::vec(damaged_line(), 1..8)) {
        let found = reports(&lines.iter().map(String::as_str).collect::<Vec<_>>());
        prop_assert!(found.len() <= lines.len() && found.iter().all(|report| report.words.len() <= 200));
    }
}
