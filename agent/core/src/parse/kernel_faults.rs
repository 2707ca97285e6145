//! Finds the reports of faults in the kernel's log, as Linux 4.18 to 7.2 words them.
//!
//! Any pod can choose the names of its processes and files, and the kernel prints them. That must not mark the node.
//! So each pattern is tied to the start of a line, and lines that start with such a name are passed over.

use std::time::Duration;

use super::cgroup::{self, Membership};
use crate::model::{Fault, KernelReport, MemoryLimit, Task};
use crate::text::{redact, shorten};

const MOST_WORDS: usize = 200;
/// On a serial console, the lines of one report can be this far apart.
const SAME_REPORT: Duration = Duration::from_secs(2);
/// Linux 4.18 lists every task between the cgroup of a kill and its victim.
const SAME_KILL: Duration = Duration::from_secs(30);
/// The same for the kills of one cgroup, which follow each other directly.
const SAME_GROUP: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, PartialEq)]
pub enum Found {
    Report(KernelReport),
    /// With the time for which it has been blocked.
    HungTask(KernelReport, Duration),
    /// A later line of an oops names the task that ran.
    OopsIn(Task),
    /// Or the function, with its module.
    OopsAt(String),
}

/// Some reports take several lines, so it remembers a little of those before.
#[derive(Debug, Default)]
pub struct FaultReader {
    next_kill: Option<Kill>,
    last_kill: Option<Kill>,
    /// The rest of the last victim's cgroup is being killed.
    kills_group: bool,
    oops_cause: Option<(Duration, String)>,
    /// While the lines with the task and the function of an oops are still to come.
    awaits_task: Option<Duration>,
    awaits_function: Option<Duration>,
    /// When the firmware began to tell of the last boot.
    boot_errors: Option<Duration>,
}

#[derive(Debug, Clone)]
struct Kill {
    at: Duration,
    limit: MemoryLimit,
    cgroup: String,
    pid: u32,
}

impl FaultReader {
    /// `at` is the record's time since boot. Give it only records that the kernel wrote.
    pub fn read(&mut self, at: Duration, line: &str) -> Option<Found> {
        if starts_with_a_process(line) {
            return None;
        }
        if let Some(found) = hung_task(line).or_else(|| self.oops(at, line)) {
            return Some(found);
        }
        let report = storage(line)
            .or_else(|| self.oom_kill(at, line))
            .or_else(|| lockup(line))
            .or_else(|| self.hardware(at, line));
        report.map(Found::Report)
    }

    fn oom_kill(&mut self, at: Duration, line: &str) -> Option<KernelReport> {
        if let Some((limit, cgroup)) = oom_context(line) {
            self.kills_group = false;
            self.next_kill = Some(Kill::new(at, limit, cgroup));
            return None;
        }
        if line.starts_with("Tasks in /") && line.ends_with("memory.oom.group set") {
            self.kills_group = true;
            return None;
        }
        // Under a storm the kernel leaves out all but the next lines. Before 5.1 this one came first.
        let (limit, rest) = oom_prefix(line);
        if let Some(limit) = limit
            && rest.starts_with("Kill process ")
        {
            self.next_kill.take_if(|kill| !is_near(kill.at, at, SAME_KILL));
            self.next_kill.get_or_insert_with(|| Kill::new(at, limit, ""));
            return None;
        }
        let (pid, rest) = rest.strip_prefix("Killed process ")?.split_once(" (")?;
        let (name, _) = rest.rsplit_once(" total-vm:")?.0.rsplit_once(')')?;
        let task = task(name, pid)?;
        let announced = self.next_kill.take().filter(|kill| is_near(kill.at, at, SAME_KILL));
        let last = self.last_kill.take();
        let group = last.filter(|last| self.kills_group && announced.is_none() && is_near(last.at, at, SAME_GROUP));
        self.kills_group = group.is_some();
        let first_victim = group.as_ref().map(|first| first.pid);
        let kill = announced
            .or(group)
            .unwrap_or_else(|| Kill::new(at, limit.unwrap_or(MemoryLimit::Cgroup), ""));
        let found = report(Fault::OomKill(kill.limit), &kill.cgroup, "", Some(task.clone()));
        let pid = first_victim.unwrap_or(task.pid);
        self.last_kill = Some(Kill { at, pid, ..kill });
        // The kernel names the first victim once more among its group.
        (first_victim != Some(task.pid)).then_some(found)
    }

    fn oops(&mut self, at: Duration, line: &str) -> Option<Found> {
        if let Some(cause) = oops_cause(line) {
            self.oops_cause = Some((at, cause.into()));
            return None;
        }
        if let Some(kind) = oops_line(line) {
            let cause = self
                .oops_cause
                .take()
                .filter(|(then, _)| is_near(*then, at, SAME_REPORT));
            let words = cause.as_ref().map_or(kind, |(_, cause)| cause);
            (self.awaits_task, self.awaits_function) = (Some(at), Some(at));
            return Some(Found::Report(report(Fault::Oops, "", words, None)));
        }
        let is_awaited = |since: Option<Duration>| since.is_some_and(|since| is_near(since, at, SAME_REPORT));
        if is_awaited(self.awaits_task) && line.starts_with("CPU: ") {
            self.awaits_task = None;
            let (pid, rest) = line.split_once(" PID: ")?.1.split_once(" Comm: ")?;
            let ends = [" Kdump: ", " Tainted: ", " Not tainted"].map(|end| rest.find(end));
            return task(&rest[..ends.into_iter().flatten().min()?], pid).map(Found::OopsIn);
        }
        if !is_awaited(self.awaits_function) {
            return None;
        }
        let place = after_any(line, &["RIP: 0010:", "pc : "])?;
        self.awaits_function = None;
        let function = place.split_once('+')?.0;
        let module = place.find(" [").map_or("", |start| &place[start..]);
        Some(Found::OopsAt(format!("{function}{module}")))
    }

    fn hardware(&mut self, at: Duration, line: &str) -> Option<KernelReport> {
        if line.starts_with("BERT: Error records from previous boot") {
            self.boot_errors = Some(at);
        }
        let Some(severity) = firmware_severity(line) else {
            return memory_error(line).or_else(|| processor_or_bus_error(line));
        };
        let fault = match severity {
            "corrected" => Fault::CorrectedError,
            "recoverable" => Fault::UncorrectedError,
            "fatal" => Fault::FatalError,
            _ => return None,
        };
        if self.boot_errors.is_some_and(|since| is_near(since, at, SAME_REPORT)) {
            let words = "the firmware recorded a fatal hardware error";
            return (fault == Fault::FatalError).then(|| report(Fault::Panic, "firmware", words, None));
        }
        Some(report(
            fault,
            "the firmware",
            &format!("event severity: {severity}"),
            None,
        ))
    }
}

impl Kill {
    fn new(at: Duration, limit: MemoryLimit, cgroup: &str) -> Self {
        Self {
            at,
            limit,
            cgroup: cgroup.into(),
            pid: 0,
        }
    }
}

fn is_near(then: Duration, now: Duration, most: Duration) -> bool {
    now.saturating_sub(then) <= most
}

/// Such as `NAME[7]: segfault at 0 ip 0 sp 0 error 4 in FILE[1+1]`.
fn starts_with_a_process(line: &str) -> bool {
    const AFTER_A_NAME: [&str; 4] = [
        "]: segfault at ",
        "]: unhandled exception: ",
        " invoked oom-killer: ",
        ": page allocation failure: ",
    ];
    AFTER_A_NAME.iter().any(|words| line.contains(words))
}

fn after_any<'a>(line: &'a str, starts: &[&str]) -> Option<&'a str> {
    starts.iter().find_map(|start| line.strip_prefix(start))
}

fn report(fault: Fault, about: &str, words: &str, task: Option<Task>) -> KernelReport {
    KernelReport {
        fault,
        about: about.into(),
        words: shorten(&redact(words.trim()), MOST_WORDS),
        task,
    }
}

fn task(name: &str, pid: &str) -> Option<Task> {
    Some(Task {
        pid: pid.parse().ok()?,
        name: shorten(name, 64),
    })
}

/// Such as `kworker/0:1:25`.
fn task_with_pid(text: &str) -> Option<Task> {
    let (name, pid) = text.rsplit_once(':')?;
    task(name, pid)
}

/// Whose memory ran out, and the victim's cgroup.
fn oom_context(line: &str) -> Option<(MemoryLimit, &str)> {
    if let Some(rest) = line.strip_prefix("Task in ") {
        let (cgroup, limited) = rest.split_once(" killed as a result of limit of ")?;
        return Some((limit_of(limited), cgroup));
    }
    let fields = line.strip_prefix("oom-kill:constraint=")?;
    let fields = fields.split(",task=").next()?;
    let field = |name: &str| fields.split(',').find_map(|field| field.strip_prefix(name));
    // Linux 5.0 and 5.1 say `CONSTRAINT_NONE` for a cgroup's limit too.
    let limit = match (field("oom_memcg="), fields.split(',').next()?) {
        (Some(limited), _) => limit_of(limited),
        (None, "CONSTRAINT_CPUSET" | "CONSTRAINT_MEMORY_POLICY") => MemoryLimit::NumaNode,
        (None, _) => MemoryLimit::Node,
    };
    Some((limit, field("task_memcg=").unwrap_or_default()))
}

fn limit_of(cgroup: &str) -> MemoryLimit {
    const ABOVE_PODS: [&str; 3] = ["kubepods", "burstable", "besteffort"];
    let name = cgroup.trim_end_matches(".slice");
    match cgroup::membership(&format!("0::{cgroup}")) {
        Some(Membership::Pod { container: Some(_), .. }) => MemoryLimit::Container,
        Some(Membership::Pod { .. }) => MemoryLimit::Pod,
        None if name.contains("kubepods") && ABOVE_PODS.iter().any(|end| name.ends_with(end)) => MemoryLimit::AllPods,
        _ => MemoryLimit::Cgroup,
    }
}

fn oom_prefix(line: &str) -> (Option<MemoryLimit>, &str) {
    if let Some(rest) = after_any(line, &["Out of memory: ", "Out of memory (oom_kill_allocating_task): "]) {
        return (Some(MemoryLimit::Node), rest);
    }
    match line.strip_prefix("Memory cgroup out of memory: ") {
        Some(rest) => (Some(MemoryLimit::Cgroup), rest),
        None => (None, line),
    }
}

fn hung_task(line: &str) -> Option<Found> {
    let rest = line.strip_prefix("INFO: task ")?.strip_suffix(" seconds.")?;
    let (rest, seconds) = rest.rsplit_once(" for more than ")?;
    // Newer kernels say "blocked in I/O wait".
    let who = rest.rsplit_once(" blocked")?.0;
    let blocked_for = Duration::from_secs(seconds.parse::<u32>().ok()?.into());
    let words = format!("blocked for more than {seconds} s");
    let report = report(Fault::HungTask, who, &words, Some(task_with_pid(who)?));
    Some(Found::HungTask(report, blocked_for))
}

/// What a line before an oops says of its cause. Addresses are left out: they would help to attack the kernel.
fn oops_cause(line: &str) -> Option<&str> {
    if line.starts_with("kernel BUG at ") && line.ends_with('!') && line.contains(".c:") {
        return Some(line.trim_end_matches('!'));
    }
    let rest = after_any(
        line,
        &["BUG: kernel ", "BUG: unable to handle ", "Unable to handle kernel "],
    )?;
    Some(if rest.contains("NULL pointer dereference") {
        "NULL pointer dereference"
    } else {
        "bad memory access"
    })
}

/// The kind in the one line that each oops has, such as `Oops: 0002 [#1] SMP PTI`.
pub fn oops_line(line: &str) -> Option<&'static str> {
    const KINDS: [&str; 10] = [
        "general protection fault",
        "invalid opcode",
        "divide error",
        "stack segment",
        "stack guard page",
        "kernel stack overflow",
        "double fault",
        "int3",
        "Internal error",
        "Oops",
    ];
    let bare = line.strip_prefix("Oops: ").unwrap_or(line);
    let kind = KINDS
        .iter()
        .find(|kind| bare.starts_with(*kind) || line.starts_with(*kind))?;
    let (number, options) = line.split_once(" [#")?.1.split_once(']')?;
    let is_option = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || b" _".contains(&byte);
    (number.parse::<u32>().is_ok() && options.bytes().all(is_option)).then_some(kind)
}

fn lockup(line: &str) -> Option<KernelReport> {
    let line = after_any(line, &["watchdog: ", "NMI watchdog: ", "rcu: "]).unwrap_or(line);
    if let Some(rest) = line.strip_prefix("BUG: soft lockup - ") {
        let (words, who) = rest.split_once("! [")?;
        let task = task_with_pid(who.strip_suffix(']')?)?;
        return Some(report(Fault::Lockup, &task.name.clone(), words, Some(task)));
    }
    let reporter = line.strip_prefix("CPU").and_then(|rest| rest.split_once(": "));
    let words = reporter.map_or(line, |(_, rest)| rest);
    if let Some(cpu) = words.strip_prefix("Watchdog detected hard LOCKUP on cpu ") {
        return Some(report(Fault::HardLockup, &format!("CPU {}", cpu.trim()), words, None));
    }
    let stall = after_any(line, &["INFO: rcu_sched ", "INFO: rcu_preempt ", "INFO: rcu_bh "])?;
    after_any(stall, &["self-detected stall", "detected stalls"])?;
    Some(report(Fault::Lockup, "RCU", "an RCU stall", None))
}

fn storage(line: &str) -> Option<KernelReport> {
    let (fault, device) = match block_error(line) {
        Some(device) => (Fault::IoError, device),
        None => (Fault::FilesystemError, filesystem_error(line)?),
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_!".contains(&byte);
    // A path is the name of a file of some pod.
    let words = line.split(": path ").next()?;
    (!device.is_empty() && device.bytes().all(is_plain)).then(|| report(fault, device, words, None))
}

fn block_error(line: &str) -> Option<&str> {
    const ERRORS: [&str; 9] = [
        "I/O",
        "timeout",
        "critical medium",
        "critical target",
        "critical nexus",
        "critical space allocation",
        "protection",
        "device offline",
        "recoverable transport",
    ];
    if let Some(rest) = after_any(line, &["Buffer I/O error on dev ", "Buffer I/O error on device "]) {
        return Some(rest.split_once(", logical block ")?.0);
    }
    let line = after_any(line, &["print_req_error: ", "blk_update_request: "]).unwrap_or(line);
    let (device, request) = after_any(line, &ERRORS)?
        .strip_prefix(" error, dev ")?
        .split_once(", sector ")?;
    // A healthy device may refuse these, and the kernel does without.
    let is_optional = ["(DISCARD)", "(WRITE_ZEROES)", "(WRITE_SAME)"]
        .iter()
        .any(|op| request.contains(op));
    (!is_optional).then_some(device)
}

fn filesystem_error(line: &str) -> Option<&str> {
    const XFS: [&str; 9] = [
        "metadata I/O error",
        "log I/O error",
        "writeback error",
        "Metadata corruption detected",
        "Metadata CRC error detected",
        "Corruption detected",
        "Corruption of in-memory data",
        "Log I/O Error",
        "Filesystem has been shut down",
    ];
    if let Some(rest) = after_any(line, &["EXT4-fs error (device ", "BTRFS: error (device "]) {
        return rest.split([')', ' ', ':']).next();
    }
    if let Some(rest) = line.strip_prefix("Aborting journal on device ") {
        // The journal's inode follows the device's name.
        return Some(rest.strip_suffix("-8.").unwrap_or(rest.trim_end_matches('.')));
    }
    if let Some(rest) = line.strip_prefix("EXT4-fs (") {
        let (device, words) = rest.split_once("): ")?;
        return after_any(words, &["Remounting filesystem read-only", "I/O error while writing"]).map(|_| device);
    }
    if let Some(rest) = line.strip_prefix("XFS (") {
        let (device, words) = rest.split_once("): ")?;
        let is_error = after_any(words, &XFS).is_some() || words.contains("Shutting down filesystem");
        return is_error.then_some(device);
    }
    if let Some(rest) = line.strip_prefix("BTRFS ") {
        let (device, words) = rest.split_once(" (device ")?.1.split_once("): ")?;
        // At a mount, the counts of old errors are logged as `info`.
        let counts_errors = rest.starts_with("error ") && words.starts_with("bdev ") && words.contains(" errs: ");
        let is_error = counts_errors || words.starts_with("forced readonly");
        return device.split([' ', ':']).next().filter(|_| is_error);
    }
    let (device, rest) = line.split_once(": writeback error on inode ")?;
    rest.contains(", sector ").then_some(device)
}

/// From `{1}[Hardware Error]: event severity: fatal`.
fn firmware_severity(line: &str) -> Option<&str> {
    let numbered = line.strip_prefix('{').and_then(|rest| rest.split_once('}'));
    let line = numbered.map_or(line, |(_, rest)| rest);
    line.strip_prefix("[Hardware Error]: event severity: ")
}

fn memory_error(line: &str) -> Option<KernelReport> {
    if let Some(rest) = line.strip_prefix("EDAC MC") {
        let (controller, words) = rest.split_once(": ")?;
        let mut parts = words.split(' ');
        parts.next()?.parse::<u32>().ok()?;
        let fault = match parts.next()? {
            "CE" => Fault::CorrectedError,
            "UE" => Fault::UncorrectedError,
            _ => return None,
        };
        let (words, details) = words.split_once(" (")?;
        if !details.contains("page:0x") {
            return None;
        }
        let about = match words.split_once(" on ") {
            Some((_, module)) => format!("the memory module {module}"),
            None => format!("the memory controller {controller}"),
        };
        return Some(report(fault, &about, words, None));
    }
    let words = match line.strip_prefix("Memory failure: 0x") {
        Some(rest) => rest.split_once(": ")?.1,
        None => line.strip_prefix("MCE: ")?,
    };
    if words.starts_with("recovery action for ") {
        return Some(report(Fault::UncorrectedError, "memory", words, None));
    }
    let victim = after_any(words, &["Killing ", "Sending SIGBUS to "])?;
    let task = task_with_pid(victim.rsplit_once(" due to hardware memory corruption")?.0)?;
    let about = format!("the memory of {task}");
    Some(report(
        Fault::UncorrectedError,
        &about,
        "the process was killed",
        Some(task),
    ))
}

fn processor_or_bus_error(line: &str) -> Option<KernelReport> {
    if let Some(words) = line.strip_prefix("mce: [Hardware Error]: ") {
        if words == "Machine check events logged" {
            return Some(report(Fault::CorrectedError, "a processor or its memory", words, None));
        }
        let cpu = words.split_once(": Machine Check Exception")?.0;
        return Some(report(Fault::UncorrectedError, cpu, "a machine check exception", None));
    }
    // Healthy machines report the milder errors of PCIe by the thousand.
    let (device, words) = line.split_once("PCIe Bus Error: severity=")?;
    after_any(words, &["Uncorrected (Fatal)", "Uncorrectable (Fatal)"])?;
    // The driver's name comes first.
    let device = device.trim_end_matches("AER: ").strip_suffix(": ")?;
    let (_, address) = device.split_once(' ')?;
    if !address
        .bytes()
        .all(|byte| byte.is_ascii_hexdigit() || b":.".contains(&byte))
    {
        return None;
    }
    let about = format!("the PCI device {address}");
    Some(report(Fault::UncorrectedError, &about, words, None))
}

/// Why a kernel stopped, from the log that it saved.
pub fn panic_reason(log: &str) -> Option<String> {
    let line = log.lines().find(|line| line.contains("Kernel panic - not syncing: "))?;
    let reason = line.split_once("not syncing: ")?.1;
    Some(shorten(&redact(reason.trim_end_matches(" ]---").trim()), MOST_WORDS))
}
