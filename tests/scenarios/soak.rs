//! `make soak`: an hour of churn, floods and restarts, with production waits and no permission to repair.

use std::io::Write;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nodetend_lab::{Deployment, Lab, NAME_SERVER, Node, deployment, http_get, pod, until};

/// `SOAK_MINUTES` shortens it.
const MINUTES: u64 = 60;
/// With the API server killed each minute, the controller's and the kubelet's caches can lag until the Node really is marked.
const MARKED_BY_KUBERNETES: &str = "the Node is not Ready, because its kubelet posts no status";
/// In each round, into each log.
const LINES: u32 = 20_000;
/// An `info` finding fails no check, so the floods are no alarm.
const CONFIG: &str = r"
custom:
  file: {log: /var/log/app.log, pattern: 'out of sockets on worker \d+', severity: info}
  journal: {log: journal, unit: noisy, pattern: 'out of sockets on worker \d+', severity: info}
";

/// The file is rotated first.
fn flood_logs(node: &Node) {
    let lines = format!("seq -f 'out of sockets on worker %.0f' {LINES}");
    node.sh(&format!(
        "mv /var/log/app.log /var/log/app.log.1; {lines} >/var/log/app.log
         systemd-run -q --wait -u noisy sh -c \"{lines}; sleep 2\""
    ));
}

fn abuse_http(node: &Node) {
    let address = format!("{}:20260", node.address());
    let mut slow: Vec<_> = (0..200).map(|_| TcpStream::connect(&address).unwrap()).collect();
    for stream in &mut slow {
        let _dropped = stream.write_all(b"GET /metrics HTTP/1.1\r\nX-Slow: ");
    }
    assert!(
        http_get(&address, "/healthz").is_some(),
        "slow clients locked the probe out"
    );
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| (0..200).filter_map(|_| http_get(&address, "/metrics")).count());
        }
    });
}

/// The lines of the agent's log that report a failed check or a plan.
fn alarms(node: &Node) -> Vec<String> {
    let log = node.sh("cat /var/log/pods/nodetend_*/*/*.log");
    assert!(
        log.contains(r#""message":"started""#),
        "not the agent's whole log: {log}"
    );
    let is_alarm = |line: &&str| line.contains(r#""status":"fail""#) || line.contains("repair withheld");
    let alarms = log.lines().filter(is_alarm);
    alarms
        .filter(|line| !line.contains(MARKED_BY_KUBERNETES))
        .map(String::from)
        .collect()
}

#[derive(Debug, Clone, Copy)]
struct Footprint {
    heap_kib: u64,
    threads: u64,
    open_files: u64,
}

fn footprint(node: &Node, pid: &str) -> Footprint {
    let number = |command: String| node.sh(&command).parse().unwrap();
    let status = |field: &str| number(format!("awk '/^{field}:/ {{print $2}}' /proc/{pid}/status"));
    Footprint {
        heap_kib: status("RssAnon"),
        threads: status("Threads"),
        open_files: number(format!("ls /proc/{pid}/fd | wc -l")),
    }
}

/// The median of each figure. Threads for reading files come and go, and so do connections.
fn typical(rounds: &[Footprint]) -> Footprint {
    let median = |figure: fn(&Footprint) -> u64| {
        let mut all: Vec<_> = rounds.iter().map(figure).collect();
        all.sort_unstable();
        all[all.len() / 2]
    };
    Footprint {
        heap_kib: median(|round| round.heap_kib),
        threads: median(|round| round.threads),
        open_files: median(|round| round.open_files),
    }
}

fn one_round(lab: &Lab, node: &Node) {
    let abuses = [
        // Far more messages than the socket's buffer holds.
        "for verb in add del; do for a in {0..39}; do printf \"route $verb blackhole 172.30.$a.%d\\n\" {1..250}; done; done | ip -batch -",
        "systemctl restart containerd",
        "systemctl restart dbus.socket dbus.service",
        "systemctl daemon-reexec",
        "systemctl kill --kill-who=main -s STOP containerd; sleep 10; systemctl kill --kill-who=main -s CONT containerd",
    ];
    lab.create(&deployment(&pod("churn", "n1", "echo hello"), 6));
    for abuse in abuses {
        node.sh(abuse);
        sleep(Duration::from_secs(3));
    }
    flood_logs(node);
    abuse_http(node);
    lab.stop("churn");
    lab.run(&["stop", "apiserver"]);
    sleep(Duration::from_secs(5));
    lab.run(&["start", "apiserver"]);
    until("every check has a verdict again", || node.quiet());
}

#[test]
#[ignore = "make soak"]
fn nothing_crashes_leaks_or_is_changed_or_found_falsely() {
    // With a peer and a name server, every probe is sent.
    let kubelet_config = format!("clusterDNS: [{NAME_SERVER}]\nclusterDomain: cluster.local");
    // On a small disk the floods would rightly lead to a forecast.
    let lab = Lab::with_nodes(2, &[("LAB_KUBELET_CONFIG", &kubelet_config), ("LAB_DISK", "32G")]);
    lab.serve_dns();
    let node = lab.node(1);
    node.write(
        "/etc/systemd/journald.conf.d/flood.conf",
        "[Journal]\nRateLimitBurst=0\nSystemMaxUse=64M\nRuntimeMaxUse=64M\n",
    );
    node.sh("systemctl restart systemd-journald; touch /var/log/app.log");
    lab.node(2).sh("touch /var/log/app.log");
    lab.deploy(CONFIG, Deployment::WithDrain);
    lab.start(&pod("steady", "n1", ""));
    let pid = node.agent_pid();
    let began = Instant::now();
    let mut rounds = Vec::new();
    let minutes = std::env::var("SOAK_MINUTES").map_or(MINUTES, |text| text.parse().unwrap());
    while began.elapsed() < Duration::from_mins(minutes) {
        one_round(&lab, &node);
        let now = footprint(&node, &pid);
        println!("after {} s: {now:?}", began.elapsed().as_secs());
        rounds.push(now);
        println!("  {} alarms so far", alarms(&node).len());
    }
    let quarter = rounds.len() / 4;
    let early = typical(&rounds[quarter..quarter * 2]);
    let late = typical(&rounds[quarter * 3..]);
    println!(
        "{} rounds; second quarter {early:?}, last quarter {late:?}",
        rounds.len()
    );
    assert!(late.heap_kib <= early.heap_kib * 11 / 10, "{rounds:?}");
    // A busy machine makes readings slow, and each slow one has a thread.
    assert!(late.threads <= early.threads + 4, "{rounds:?}");
    assert!(late.open_files <= early.open_files + 1, "{rounds:?}");
    for check in ["file", "journal"] {
        let counted = node.metric(&format!("nodetend_custom_matches_total{{check=\"custom.{check}\"}}"));
        println!("{check}: {counted:?} lines were counted");
        assert!(counted > Some(LINES.into()), "the floods did not reach the agent");
    }

    assert_eq!(alarms(&node), Vec::<String>::new());

    // The one real fault: it is found, and left alone.
    let old = node.subnet();
    node.rejoin();
    node.withheld("does not allow network repairs");
    sleep(Duration::from_secs(20));
    // So a false alarm would have shown in the rounds above.
    let alarms = alarms(&node).join("\n");
    assert!(
        alarms.contains(r#""status":"fail""#) && alarms.contains("repair withheld"),
        "{alarms}"
    );
    assert!(node.history().is_empty() && node.sh("ip address show cni0").contains(&format!("{old}.1/24")));
    assert_eq!(node.agent_pid(), pid);
}
