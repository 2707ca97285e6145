//! A repair leaves the rest of the node working, and the agent's memory is independent of the size of its lists.

use std::net::{SocketAddrV6, UdpSocket};

use nix::net::if_::if_nametoindex;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, setsockopt, socket, sockopt};
use nodetend_lab::{Deployment, Lab, QUICK, pod, until};
use serde_json::json;

const DUAL_STACK_CIDR: &str = "10.244.0.0/16,fd00:10:244::/56";

/// Announces the lab's switch as a default router. The calling thread is in the lab's network namespace.
fn send_router_advertisement(lifetime_seconds: u16) {
    let descriptor = socket(
        AddressFamily::Inet6,
        SockType::Raw,
        SockFlag::empty(),
        SockProtocol::IcmpV6,
    )
    .unwrap();
    setsockopt(&descriptor, sockopt::Ipv6MulticastHops, &255).unwrap();
    let all_nodes = SocketAddrV6::new("ff02::1".parse().unwrap(), 0, 0, if_nametoindex("br0").unwrap());
    // RFC 4861, section 4.2. The kernel fills in the checksum.
    let packet = [&[134, 0, 0, 0, 64, 0][..], &lifetime_seconds.to_be_bytes(), &[0; 8]].concat();
    UdpSocket::from(descriptor).send_to(&packet, all_nodes).unwrap();
}

#[test]
#[ignore = "long suite"]
fn forwarding_repairs_keep_advertised_routes_and_a_lost_route_rolls_back() {
    let lab = Lab::bare(&[("LAB_CLUSTER_CIDR", DUAL_STACK_CIDR)]);
    lab.install_flannel_for(DUAL_STACK_CIDR, &json!({"Type": "vxlan"}));
    let node = lab.boot(1, &[]);
    node.wait_ready();
    lab.deploy(&QUICK.replace("stayUp: 4s", "stayUp: 15s"), Deployment::Plain);
    lab.start(&pod("web", "n1", ""));
    let has_route = || node.sh("ip -6 route show default").contains("proto ra");
    let inject_fault = || {
        node.sh("sysctl -w net.ipv6.conf.all.forwarding=0 net.ipv6.conf.eth0.accept_ra=1");
        until("the default route is learned", || {
            send_router_advertisement(1800);
            has_route()
        });
    };
    let approve_repair = || {
        let findings = node.check();
        let plan = findings.first("network.forwarding")["repair"]["plan"].as_str().unwrap();
        lab.sh(&format!(
            "kubectl annotate --overwrite node n1 nodetend.io/approve={plan}"
        ));
    };
    let undo_repair = |number: usize| {
        let record = node.repair(number, "repaired");
        assert!(has_route(), "the repair has deleted the default route");
        node.nodetend(&format!("undo {}", record["plan"].as_str().unwrap()));
    };

    inject_fault();
    node.sh(node.check().first("network.forwarding")["fix"][0].as_str().unwrap());
    assert!(has_route(), "the by-hand command has deleted the default route");
    assert_eq!(node.sh("sysctl -n net.ipv6.conf.all.forwarding"), "1");

    inject_fault();
    approve_repair();
    undo_repair(1);
    assert!(has_route(), "the undo has deleted the default route");
    assert_eq!(node.sh("sysctl -n net.ipv6.conf.all.forwarding"), "0");

    let ipv4_settings = "net.ipv4.ip_forward net.ipv4.conf.eth0.forwarding net.ipv4.conf.all.accept_redirects";
    node.sh("sysctl -w net.ipv6.conf.all.forwarding=1 net.ipv4.ip_forward=0 \
             net.ipv4.conf.eth0.forwarding=1 net.ipv4.conf.all.accept_redirects=0");
    approve_repair();
    undo_repair(3);
    assert_eq!(node.sh(&format!("sysctl -n {ipv4_settings}")), "0\n1\n0");

    // Without the Leases the next repair is a canary, and the router withdraws itself during its verification.
    lab.sh("kubectl -n nodetend delete leases --all");
    approve_repair();
    until("forwarding is on", || node.sh("sysctl -n net.ipv4.ip_forward") == "1");
    send_router_advertisement(0);
    let record = node.repair(5, "rolled_back");
    assert!(
        record
            .to_string()
            .contains("the IPv6 default route existed before the repair"),
        "{record:#}"
    );
}

#[test]
#[ignore = "long suite"]
fn a_pod_list_of_80_mb_does_not_increase_the_agents_memory() {
    const POD_COUNT: usize = 400;
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    lab.deploy(QUICK, Deployment::Plain);
    let read_peak_kib = || {
        node.wait_status("capacity.pods", "pass");
        let command = format!("awk '/VmHWM/ {{print $2}}' /proc/{}/status", node.agent_pid());
        node.sh(&command).parse::<u64>().unwrap()
    };
    let initial_peak_kib = read_peak_kib();
    for index in 0..POD_COUNT {
        // The kubelet fails a pod whose nodeSelector does not match.
        let mut object = pod(&format!("finished-{index}"), "another-node", "");
        object["spec"]["nodeName"] = "n1".into();
        object["metadata"]["annotations"] = json!({"padding": "x".repeat(200_000)});
        lab.create(&object);
    }
    until("every pod has failed", || {
        lab.list("/api/v1/pods?fieldSelector=status.phase%3DPending&limit=1")
            .is_empty()
    });
    lab.sh("kubectl -n nodetend delete pods --all; kubectl -n nodetend rollout status daemonset nodetend");
    let peak_kib = read_peak_kib();
    eprintln!("peak memory: {initial_peak_kib} KiB before, {peak_kib} KiB with the pods");
    assert!(peak_kib < initial_peak_kib + 16 * 1024);
    assert_eq!(node.check().of("capacity.pods")["status"], "pass");
}
