//! `make bench`: prints the figures of `docs/performance.md`.

mod disk;
mod fault;
mod fleet;
mod flood;
mod growth;
mod kernel;
mod node;
mod scale;
mod swarm;

use std::time::Instant;

use nodetend_lab::{Node, cache};

fn main() {
    let parts: [(&str, fn()); 8] = [
        ("disk", disk::run),
        ("fleet", fleet::run),
        ("flood", flood::run),
        ("scale", scale::run),
        ("growth", growth::run),
        ("node", node::run),
        ("kernel", kernel::run),
        ("swarm", swarm::run),
    ];
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    for (name, run) in parts
        .into_iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name))
    {
        println!("== {name}");
        run();
    }
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

fn percentile(samples: &mut [f64], percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) * percent / 100]
}

/// A script that runs `command` several times under GNU `time`. Read its output with `median_and_peak`.
fn timed(time: &str, command: &str, runs: usize) -> String {
    format!("for _ in $(seq {runs}); do {time} -f '%e %M' {command} 2>&1 >/dev/null | tail -n 1 || :; done")
}

/// The median time in milliseconds, and the highest peak of resident memory in MiB.
fn median_and_peak(output: &str) -> (f64, f64) {
    let column = |index: usize| {
        output
            .lines()
            .map(|line| {
                line.split(' ')
                    .nth(index)
                    .and_then(|word| word.parse().ok())
                    .expect(line)
            })
            .collect::<Vec<f64>>()
    };
    (
        percentile(&mut column(0), 50) * 1000.0,
        percentile(&mut column(1), 100) / 1024.0,
    )
}

fn measure(node: &Node, command: &str, runs: usize) -> (f64, f64) {
    node.write(
        "/opt/bin/time",
        std::fs::read(cache().join("servers/usr/bin/time")).expect("GNU time"),
    );
    // A kubelet younger than 30 s gets asked questions, and its memory would count as the command's.
    node.sh("chmod +x /opt/bin/time; until [ $(ps -o etimes= -p $(systemctl show kubelet -P MainPID)) -gt 31 ]; do sleep 1; done");
    median_and_peak(&node.sh(&timed("/opt/bin/time", command, runs)))
}

/// A line of /proc/PID/status, in MiB.
fn memory(node: &Node, pid: &str, field: &str) -> f64 {
    node.sh(&format!("awk '/^{field}:/ {{print $2 / 1024}}' /proc/{pid}/status"))
        .parse()
        .expect("a number")
}

/// Nanoseconds on a CPU, of its threads and of the children that it has reaped.
fn cpu(node: &Node, pid: &str) -> f64 {
    let ticks = format!("awk '{{print ($14 + $15 + $16 + $17) * 1e7}}' /proc/{pid}/stat");
    node.sh(&ticks).parse().expect("a number")
}
