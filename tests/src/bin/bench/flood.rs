//! 10,000 matching lines a second for a minute, into a file and into the journal, under a custom check and a monitor.

use std::fs::File;
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nodetend_lab::{Deployment, Lab, Node, until};
use serde_json::{Value, json};

use crate::cpu;
use crate::memory;

const SECONDS: u32 = 60;
const TICKS_A_SECOND: u32 = 100;
const LINES_A_TICK: u32 = 100;
const LINES: u32 = SECONDS * TICKS_A_SECOND * LINES_A_TICK;
const PATTERN: &str = r"out of sockets on worker \d+";
const CONFIG: &str = r"
custom:
  file: {log: /var/log/app.log, pattern: 'out of sockets on worker \d+'}
  journal: {log: journal, unit: noisy, pattern: 'out of sockets on worker \d+'}
";

fn monitor(plugin: &str, settings: &Value, path: &str) -> String {
    let rules = [json!({"type": "temporary", "reason": format!("Flood-{plugin}"), "pattern": PATTERN})];
    json!({"plugin": plugin, "pluginConfig": settings, "logPath": path, "source": plugin, "rules": rules}).to_string()
}

fn deploy(lab: &Lab, node: &Node) {
    node.write(
        "/etc/systemd/journald.conf.d/flood.conf",
        "[Journal]\nRateLimitBurst=0\n",
    );
    node.sh(
        "systemctl restart systemd-journald; touch /var/log/app.log; mkfifo /run/noisy
             systemd-run -q -u noisy -p SyslogIdentifier=noisy sh -c 'cat /run/noisy; sleep infinity'",
    );
    let form = json!({"timestamp": r"^\S+", "timestampFormat": "2006-01-02T15:04:05Z07:00", "message": " (.*)"});
    node.write("/etc/file.json", monitor("filelog", &form, "/var/log/app.log"));
    node.write(
        "/etc/journal.json",
        monitor("journald", &json!({"source": "noisy"}), ""),
    );
    lab.apply_manifests(CONFIG, Deployment::Plain);
    let flag = "--config.system-log-monitor=/host/etc/file.json,/host/etc/journal.json";
    let patch = json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": flag}]);
    lab.sh(&format!(
        "kubectl -n nodetend patch daemonset nodetend --type json -p '{patch}'"
    ));
    until("the agent follows both logs", || {
        node.metrics().contains("problem_counter") && node.quiet()
    });
}

/// Returns how long the writing took. Every ten seconds it calls `next_file`.
fn write_lines(node: &Node, mut next_file: impl FnMut(u32) -> File) -> Duration {
    let mut file = next_file(0);
    let time = node.sh("date -u -d '+1 second' +%FT%TZ");
    let began = Instant::now();
    for tick in 1..=SECONDS * TICKS_A_SECOND {
        let line = |line| format!("{time} out of sockets on worker {}\n", tick * LINES_A_TICK + line);
        let lines: String = (0..LINES_A_TICK).map(line).collect();
        file.write_all(lines.as_bytes()).expect("writing the log");
        if tick % (10 * TICKS_A_SECOND) == 0 {
            file = next_file(tick);
        }
        sleep((Duration::from_secs(1) * tick / TICKS_A_SECOND).saturating_sub(began.elapsed()));
    }
    began.elapsed()
}

fn flood(node: &Node, check: &str, plugin: &str, next_file: impl FnMut(u32) -> File) {
    let agent = node.agent_pid();
    let events = || node.lab.list("/api/v1/namespaces/default/events").len();
    let (cpu_before, events_before) = (cpu(node, &agent), events());
    let took = write_lines(node, next_file).as_secs_f64();
    let series = [
        format!("problem_counter{{reason=\"Flood-{plugin}\"}}"),
        format!("nodetend_custom_matches_total{{check=\"custom.{check}\"}}"),
    ];
    let count = |series: &String| node.metric(series).unwrap_or_default();
    let ended = Instant::now();
    until("the monitor has every line", || count(&series[0]) >= LINES.into());
    let behind = ended.elapsed().as_secs_f64();
    let millicores = (cpu(node, &agent) - cpu_before) / (took + behind) / 1e6;
    until("the check has every line", || count(&series[1]) >= LINES.into());
    println!(
        "{check}: {LINES} lines in {took:.1} s; the monitor counted {}, {behind:.1} s later, and the check {}",
        count(&series[0]),
        count(&series[1])
    );
    println!(
        "{check}: peak {:.1} MiB, {millicores:.0} millicores, {} Events",
        memory(node, &agent, "VmHWM"),
        events() - events_before
    );
}

pub fn run() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    deploy(&lab, &node);
    println!("before: {:.1} MiB", memory(&node, &node.agent_pid(), "VmRSS"));
    let log = node.file("/var/log/app.log");
    flood(&node, "file", "filelog", |tick| {
        if tick > 0 {
            std::fs::rename(&log, log.with_extension(format!("log.{tick}"))).expect("rotating the log");
        }
        File::options().create(true).append(true).open(&log).expect("the log")
    });
    let pipe = File::options()
        .write(true)
        .open(node.file("/run/noisy"))
        .expect("the unit's pipe");
    flood(&node, "journal", "journald", |_| {
        pipe.try_clone().expect("the unit's pipe")
    });
    for pid in node.sh("pgrep -x journalctl").lines() {
        println!(
            "journalctl: {:.1} MiB of its own, and a peak of {:.1} MiB with the journal's files",
            memory(&node, pid, "RssAnon"),
            memory(&node, pid, "VmHWM")
        );
    }
}
