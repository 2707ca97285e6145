//! From the kernel's lines to Events and findings.

use jiff::{SignedDuration, Timestamp};
use nodetend::host::last_crash;
use nodetend::model::{Observed, Severity, Status};

use super::lines::{killed, oom_context};
use super::{KUBELET, Machine, UID, container_cgroup, volume_path};

const FILESYSTEMS: &str = "kernel.filesystems";

fn io_error(device: &str) -> String {
    format!("I/O error, dev {device}, sector 8 op 0x1:(WRITE) flags 0x0 phys_seg 1 prio class 2")
}

impl Machine {
    fn oom_kill(&mut self, seconds_ago: u32, limited: &str) {
        let context = oom_context(limited, &container_cgroup());
        self.logged(seconds_ago, &[&context, &killed("Out of memory: ", 7)]);
    }

    #[track_caller]
    fn assert_clears(&mut self, check: &str) {
        self.case.0.taken_at += SignedDuration::from_mins(10);
        assert_eq!(self.case.result(check).findings, []);
        self.case.assert_quiet();
    }
}

#[test]
fn a_quiet_kernel_passes_and_one_that_cannot_be_read_is_unknown() {
    let mut machine = Machine::new();
    for status in [Status::Pass, Status::Unknown] {
        let mut checks = nodetend::policy::assess(&machine.case.0).checks;
        checks.retain(|check| check.area() == "kernel" && check.status == status);
        assert_eq!(checks.len(), 5);
        machine.case.0.kernel = Observed::Failed("cannot read /dev/kmsg".into());
    }
}

#[test]
fn a_pods_own_oom_kills_are_named_and_never_mark_the_node() {
    let mut machine = Machine::new();
    machine.oom_kill(90, &container_cgroup());
    let words =
        "a (b) (PID 7) in container app of pod shop/db was OOM-killed: the container reached its own memory limit";
    assert_eq!(machine.events(), [words]);
    assert_eq!(machine.case.result("kernel.oom-kills").findings, []);
    machine.oom_kill(60, &container_cgroup());
    machine.oom_kill(30, &container_cgroup());
    let finding = machine.case.finds("kernel.oom-kills", words);
    assert_eq!(finding.fix[0], "kubectl describe pod -n shop db");
    machine.case.assert_quiet();
    machine.assert_clears("kernel.oom-kills");
}

#[test]
fn a_node_that_keeps_running_out_of_memory_is_a_warning() {
    let mut machine = Machine::new();
    for seconds_ago in [90, 90, 90, 60] {
        machine.oom_kill(seconds_ago, "");
    }
    machine.case.assert_quiet();
    machine.oom_kill(30, "");
    let finding = machine
        .case
        .finds("kernel.oom-kills", "shop/db was OOM-killed: the node ran out of memory");
    assert_eq!(finding.severity, Severity::Warning);
    machine.assert_clears("kernel.oom-kills");
}

#[test]
fn errors_mark_the_node_only_on_its_own_disks() {
    for (device, owner, severity) in [
        ("sda", "the node's disk /dev/sda (/)", Some(Severity::Warning)),
        ("sdc", "the node's disk /dev/sdc (/data)", Some(Severity::Warning)),
        (
            "sdb",
            "the volume pvc-7 of pod shop/db (/dev/sdb)",
            Some(Severity::Info),
        ),
        ("sdd", "/dev/sdd (not mounted)", None),
    ] {
        let mut machine = Machine::new();
        machine.logged(9, &[&io_error(device)]);
        assert!(machine.events()[0].starts_with(&format!("an I/O error on {owner}: ")));
        assert_eq!(machine.case.result(FILESYSTEMS).findings, []);
        machine.logged(8, &[&io_error(device), &io_error(device)]);
        let findings = machine.case.result(FILESYSTEMS).findings;
        assert_eq!(findings.first().map(|finding| finding.severity), severity, "{device}");
        machine.assert_clears(FILESYSTEMS);
    }
}

#[test]
fn a_disk_is_one_pods_volume_through_a_mapped_device_or_raw_but_not_with_two_volumes() {
    let volume = |number: u8| format!("253:{number} / {KUBELET}/pods/{UID}/volumes/kubernetes.io~csi/v{number}/mount");
    let raw = format!("0:5 /sdd {KUBELET}/plugins/kubernetes.io/csi/volumeDevices/v/dev/{UID}");
    for (mounts, owner) in [
        (vec![&*volume(0)], "the volume v0 of pod shop/db (/dev/sdd)"),
        (vec![&raw], "a volume of pod shop/db (/dev/sdd)"),
        (vec![&volume(0), &volume(1)], "the node's disk /dev/sdd"),
    ] {
        let mut machine = Machine::new();
        for number in 0..2 {
            machine.write(&format!("sys/class/block/sdd/holders/dm-{number}"), "");
            machine.write(&format!("sys/class/block/dm-{number}/dev"), &format!("253:{number}\n"));
        }
        machine.mount(&mounts);
        machine.logged(9, &[&io_error("sdd")]);
        assert!(machine.events()[0].contains(owner), "{:?}", machine.events());
    }
}

#[test]
fn one_failing_disk_is_one_cause_for_as_long_as_it_is_read_only() {
    let mut machine = Machine::new();
    let aborted = "Aborting journal on device sda1-8.";
    machine.logged(9, &[&io_error("sda"), &io_error("sda"), aborted]);
    assert_eq!(machine.case.result(FILESYSTEMS).findings.len(), 1);
    machine.turn_read_only("8:1", "/");
    for _ in 0..2 {
        let finding = machine
            .case
            .finds(FILESYSTEMS, "ext4 on the node's disk disk8:1 (/) has turned read-only");
        assert_eq!(finding.severity, Severity::Critical);
        assert_eq!(machine.case.result(FILESYSTEMS).findings.len(), 1);
        assert_eq!(machine.case.finds("storage.mounts", "").caused_by.unwrap(), FILESYSTEMS);
        machine.case.0.taken_at += SignedDuration::from_hours(2);
    }
}

#[test]
fn a_pods_read_only_volume_marks_the_node_in_no_area() {
    let mut machine = Machine::new();
    machine.turn_read_only("8:16", &volume_path());
    machine.case.finds(FILESYSTEMS, "the volume pvc-7 of pod shop/db");
    assert_eq!(machine.case.finds("storage.mounts", "").caused_by.unwrap(), FILESYSTEMS);
    machine.case.assert_quiet();
}

#[test]
fn an_oops_lasts_until_the_next_boot_and_shows_no_address() {
    let mut machine = Machine::new();
    let lines = [
        "BUG: kernel NULL pointer dereference, address: 0000000000000008",
        "Oops: Oops: 0000 [#1] SMP NOPTI",
        "CPU: 3 UID: 0 PID: 812 Comm: my app Tainted: G           O       6.12.0 #1",
        "RIP: 0010:gpu_poll+0x1c/0x90 [gpu]",
    ];
    machine.logged(90_000, &lines);
    let now = machine.case.0.taken_at;
    machine.kernel().log.forget_old(now, std::time::Duration::ZERO);
    machine.kernel().died = true;
    let words = "an oops while my app (PID 812) ran: NULL pointer dereference in gpu_poll [gpu]; it cannot";
    assert_eq!(machine.case.finds("kernel.crashes", words).severity, Severity::Warning);
}

#[test]
fn lockups_are_a_finding_when_they_repeat_or_are_hard() {
    let mut machine = Machine::new();
    let soft = "watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [java:812]";
    machine.logged(90, &[soft; 8]);
    machine.case.assert_quiet();
    machine.logged(60, &[soft]);
    machine.logged(30, &[soft]);
    machine
        .case
        .finds("kernel.crashes", "while java (PID 812) ran: CPU#3 stuck for 22s");
    machine.assert_clears("kernel.crashes");
    machine.logged(0, &["watchdog: Watchdog detected hard LOCKUP on cpu 2"]);
    let finding = machine.case.finds("kernel.crashes", "CPU 2 has locked up");
    assert_eq!(finding.severity, Severity::Critical);
}

#[test]
fn hardware_errors_are_a_finding_when_many_or_uncorrected() {
    let mut machine = Machine::new();
    let corrected = "EDAC MC0: 1 CE memory read error on DIMM_A1 (channel:0 page:0x1 offset:0x0 grain:32 syndrome:0x0)";
    machine.logged(60, &[corrected; 9]);
    machine.case.assert_quiet();
    machine.logged(50, &[corrected]);
    machine.case.finds("kernel.hardware", "from the memory module DIMM_A1");
    machine.assert_clears("kernel.hardware");
    machine.logged(0, &["{1}[Hardware Error]: event severity: fatal"]);
    assert_eq!(
        machine.case.finds("kernel.hardware", "fatal").severity,
        Severity::Critical
    );
}

#[test]
fn a_panic_that_systemd_has_moved_counts_although_the_file_keeps_its_time() {
    let machine = Machine::new();
    let path = "var/lib/systemd/pstore/dmesg-ramoops-0";
    machine.write(path, "<0>[ 91.2] Kernel panic - not syncing: Fatal exception\n");
    let booted_at = Timestamp::now() - SignedDuration::from_mins(1);
    let file = std::fs::File::open(machine.dir.path().join(path)).unwrap();
    file.set_modified((booted_at - SignedDuration::from_mins(1)).try_into().unwrap())
        .unwrap();
    assert!(last_crash::find(&machine.root(), booted_at, None).is_some());
}

#[test]
fn a_saved_panic_does_not_count_if_the_node_has_run_since() {
    let machine = Machine::new();
    machine.write(
        "sys/fs/pstore/dmesg-erst-1",
        "Kernel panic - not syncing: Fatal exception\n",
    );
    let booted_at = Timestamp::now() + SignedDuration::from_mins(20);
    for (seconds_before_boot, expected) in [(1800, true), (600, false), (-30, true)] {
        let active_at = Some(booted_at - SignedDuration::from_secs(seconds_before_boot));
        assert_eq!(
            last_crash::find(&machine.root(), booted_at, active_at).is_some(),
            expected
        );
    }
}

#[test]
fn a_saved_panic_counts_only_if_it_led_to_this_boot() {
    let panic = "<0>[ 91.2] Kernel panic - not syncing: Fatal exception\n";
    let (moved, kept) = (
        "var/lib/systemd/pstore/1700/001/dmesg.txt",
        "sys/fs/pstore/dmesg-erst-1",
    );
    for (path, content, minutes_before_boot, found) in [
        (kept, panic, 2, Some("Fatal exception")),
        (kept, panic, 3000, None),
        (kept, "<4>[ 9.1] Oops: 0002 [#1] SMP\n", 2, None),
        (moved, panic, -1, Some("Fatal exception")),
        (moved, panic, 20, None),
        (
            "var/crash/202601010000/dmesg.202601010000",
            "",
            2,
            Some("kdump saved a dump"),
        ),
    ] {
        let machine = Machine::new();
        machine.write(path, content);
        let booted_at = Timestamp::now() + SignedDuration::from_mins(minutes_before_boot);
        let found = found.map(|reason| format!("{reason}; see /{path}"));
        assert_eq!(last_crash::find(&machine.root(), booted_at, None), found);
    }
}
