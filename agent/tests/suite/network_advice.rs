//! What people paste has to say who is hit, and has to be short and true.

use std::fs::{self, File};
use std::process::Command;

use crate::fixture::Case;

#[test]
fn removing_a_gateway_by_hand_says_which_pods_lose_it() {
    let mut case = Case::healthy();
    case.node().pod_cidrs = vec!["10.244.9.0/24".parse().unwrap()];
    let fix = case.finds("network.bridge-address", "cni0 has 10.244.0.1/24").fix;
    let pod = case.runtime().sandboxes[0].pod.to_string();
    assert!(fix[0].starts_with("# the next line takes the gateway from 2 running pods") && fix[0].contains(&pod));
    assert_eq!(fix[1], "ip address del 10.244.0.1/24 dev cni0");

    let unused = Case::example("rejoined-node").finds("network.bridge-address", "");
    assert_eq!(unused.fix, ["ip address del 10.244.0.1/24 dev cni0"]);
}

fn with_leaked_leases(count: u32) -> Case {
    let mut case = Case::healthy();
    if count > 251 {
        case.node().pod_cidrs = vec!["10.244.0.0/17".parse().unwrap()];
    }
    for number in 4..4 + count {
        let address = format!("10.244.{}.{}", number / 256, number % 256);
        case.add_lease(&address, &format!("{number:064x}"), 3600);
    }
    case
}

#[test]
fn the_command_for_many_leaked_leases_is_short() {
    for count in [250, 25_000] {
        let fix = with_leaked_leases(count)
            .finds("network.ip-leases", &format!("{count} leases"))
            .fix;
        assert!(fix.len() == 1 && fix[0].len() < 250, "{fix:?}");
    }
}

#[test]
fn that_command_does_nothing_on_another_node() {
    let mut case = with_leaked_leases(250);
    let dir = tempfile::tempdir().unwrap();
    let lease = dir.path().join("10.244.200.5");
    File::create(&lease)
        .unwrap()
        .set_modified(case.ago(86_400).try_into().unwrap())
        .unwrap();
    let store = case.cni().lease_stores.seen().unwrap()[0].dir.clone();
    let command = case.finds("network.ip-leases", "").fix[0].replace(&store, dir.path().to_str().unwrap());
    assert!(!Command::new("sh").args(["-c", &command]).status().unwrap().success());
    assert!(lease.exists());
}

#[test]
fn that_command_leaves_the_leases_in_use_and_those_written_since() {
    let mut case = with_leaked_leases(250);
    let dir = tempfile::tempdir().unwrap();
    let store = case.cni().lease_stores.seen().unwrap()[0].clone();
    let write = |name: &str, at: jiff::Timestamp| {
        File::create(dir.path().join(name))
            .unwrap()
            .set_modified(at.try_into().unwrap())
            .unwrap()
    };
    for lease in &store.leases {
        write(&lease.address.to_string(), lease.written_at);
    }
    write("last_reserved_ip.0", case.ago(7200));
    write("10.244.0.77", case.ago(0));
    let command = case.finds("network.ip-leases", "").fix[0].replace(&store.dir, dir.path().to_str().unwrap());
    assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    let mut left: Vec<_> = fs::read_dir(&dir)
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    left.sort();
    assert_eq!(
        left,
        ["10.244.0.2", "10.244.0.3", "10.244.0.77", "last_reserved_ip.0", "lock"]
    );
}

#[test]
fn max_pods_is_blamed_only_when_it_exceeds_the_range() {
    let mut case = with_leaked_leases(250);
    case.node().allocatable_pods = Some(110);
    assert!(!case.finds("capacity.addresses", "1 of 253").fix[0].contains("maxPods"));
    case.node().allocatable_pods = Some(300);
    assert!(case.finds("capacity.addresses", "").fix[0].contains("set maxPods to at most 253"));
}
