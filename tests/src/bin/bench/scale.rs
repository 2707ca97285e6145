//! Time and memory as interfaces, leases, images and peers grow to ten times the usual.

use std::thread::sleep;
use std::time::Duration;

use nodetend_lab::{Deployment, Lab, pod, until};

use crate::{measure, memory};

/// Adds tenths `$from` to `$to` of 1,100 interfaces and leases, 2,000 images and 5,000 peers.
const GROW: &str = r#"
for n in $(seq $((from * 110 + 1)) $((to * 110))); do
  echo "link add v$n up type veth peer name eth0 netns $(unshare --net sleep 1d >/dev/null 2>&1 & sleep 0.01; echo $!)"
  printf '%064x\r\neth0' $n >/var/lib/cni/networks/cbr0/10.250.$((n / 250)).$((n % 250))
done >/run/links; ip -batch /run/links
for n in $(seq $((from * 500)) $((to * 500 - 1))); do
  printf -v mac '02:00:00:00:%02x:%02x' $((n / 256)) $((n % 256)); peer=10.$((100 + n / 256)).$((n % 256)).0
  echo "neighbour add $peer lladdr $mac dev flannel.1 nud permanent"; echo "route add $peer/24 via $peer dev flannel.1 onlink"
  echo "fdb add $mac dev flannel.1 dst 192.168.77.1 self permanent" >&3
done 3>/run/fdb >/run/routes; bridge -batch /run/fdb; ip -batch /run/routes
cd "$(mktemp -d)"; head -c 1024 /dev/zero >layer.tar; sum=$(sha256sum <layer.tar)
for n in $(seq $((from * 200 + 1)) $((to * 200))); do
  printf '{"architecture":"amd64","os":"linux","config":{"User":"%s"},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' $n "${sum%% *}" >$n.json
  printf '{"Config":"%s.json","RepoTags":["lab.test/many-%s:1"],"Layers":["layer.tar"]}' $n $n
done | jq -s . >manifest.json; tar -c -- * | ctr -n k8s.io images import --no-unpack - >/dev/null
"#;

pub fn run() {
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    // The peers are only routes, so their probes would measure nothing but the wait for an answer.
    lab.deploy("checks: {disabled: [network.reachability]}", Deployment::Plain);
    lab.start(&pod("web", "n1", ""));
    let pid = node.agent_pid();
    for (from, to) in [(0, 1), (1, 10)] {
        node.sh(&format!("from={from} to={to}; {GROW}"));
        let images = || {
            // A change in a watched directory makes it look.
            node.sh("echo >/etc/default/look");
            node.metric(r#"nodetend_images{state="unused"}"#)
        };
        nodetend_lab::until_within(600, "the agent sees every image", || {
            images() >= Some(f64::from(to * 200))
        });
        // While the disk has lately been filling, `check` waits three seconds to see what grows.
        sleep(Duration::from_secs(36));
        let (time, peak) = measure(&node, "/lab/agent/nodetend check --config /etc/nodetend.yaml", 5);
        println!(
            "{to} x: check takes {time:.0} ms and {peak:.1} MiB; the agent's peak is {:.1} MiB",
            memory(&node, &pid, "VmHWM")
        );
    }
    node.install_like_kubespray();
    until("both kubelets were asked", || {
        node.checks_with("fail").contains(&"kubelet.exec-start".to_owned())
    });
    let cgroup = format!("awk -F: '$2 == \"memory\" || $1 == 0 {{print $2 $3; exit}}' /proc/{pid}/cgroup");
    let peak = node.sh(&format!(
        "cd /sys/fs/cgroup/$({cgroup}); cat memory.peak 2>/dev/null || cat memory.max_usage_in_bytes"
    ));
    assert_eq!(node.agent_pid(), pid, "the agent was killed");
    println!(
        "with two kubelets asked, the container's peak is {} MiB, page cache included",
        peak.parse::<u64>().expect("bytes") >> 20
    );
}
