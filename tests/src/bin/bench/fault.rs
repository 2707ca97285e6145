//! Times a fault until a condition of the Node shows it.

use std::net::UdpSocket;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nodetend_lab::{Node, until};

use crate::percentile;

const PATIENCE: Duration = Duration::from_secs(90);
pub const NETWORK: &str = "NodetendNetworkProblem";

pub struct Fault {
    pub name: &'static str,
    pub condition: &'static str,
    pub make: &'static str,
    pub cure: &'static str,
}

pub const STALE_ADDRESS: Fault = Fault {
    name: "an address is added to the bridge",
    condition: NETWORK,
    make: "ip address add 10.244.99.1/24 dev cni0",
    cure: "ip address del 10.244.99.1/24 dev cni0",
};

/// In seconds. A fault that is not seen counts as `PATIENCE`.
fn time_once(node: &Node, fault: &Fault, longest_pause: Duration) -> f64 {
    // So that the fault falls anywhere in the agent's periods.
    sleep(Duration::from_secs(1) + longest_pause.mul_f64(fastrand::f64()));
    // A datagram tells when the fault is made, which leaves out the lab's own way to the node and back.
    let signal = UdpSocket::bind("192.168.77.1:0").expect("a port");
    signal.set_read_timeout(Some(PATIENCE)).expect("a timeout");
    let port = signal.local_addr().expect("its address").port();
    let took = std::thread::scope(|threads| {
        threads.spawn(|| node.sh(&format!("{}; echo >/dev/udp/192.168.77.1/{port}", fault.make)));
        signal.recv(&mut [0]).expect("the fault");
        let began = Instant::now();
        while !node.is(fault.condition) && began.elapsed() < PATIENCE {
            sleep(Duration::from_millis(10));
        }
        began.elapsed()
    });
    node.sh(fault.cure);
    until("it clears", || !node.is(fault.condition) && node.quiet());
    took.as_secs_f64()
}

pub fn time(node: &Node, fault: &Fault, runs: usize, longest_pause: Duration) {
    let mut times: Vec<_> = (0..runs).map(|_| time_once(node, fault, longest_pause)).collect();
    println!(
        "{}, to {}: median {:.2} s, worst {:.2} s of {runs}",
        fault.name,
        fault.condition,
        percentile(&mut times, 50),
        percentile(&mut times, 100)
    );
}
