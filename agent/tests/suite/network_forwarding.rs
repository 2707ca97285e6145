//! The forwarding repair, its undo and its by-hand commands have no side effect on the node's own network.

use std::fs;

use nodetend::actions::{self, Action, Change, SetSysctl, Undo};
use nodetend::change::network::set_sysctl;
use nodetend::host::{Root, advertised_routes};
use nodetend::model::{AcceptRa, BRIDGE_IPTABLES, Boot, IPV4_FORWARD, IPV6_FORWARD, Link, Observed, Sourced};

use crate::fixture::Case;
use crate::network::{dual_stack, verified};

const CHECK: &str = "network.forwarding";

fn disable_sysctl(case: &mut Case, key: &str) {
    case.host().sysctls.insert(key.into(), "0".into());
}

fn disable_ipv6_forwarding_at_boot(case: &mut Case) {
    let boot_setting = Sourced {
        value: "0".into(),
        file: "/etc/sysctl.d/60-cis.conf".into(),
    };
    case.host().boot_sysctls.insert(IPV6_FORWARD.into(), boot_setting);
}

/// IPv6 forwarding is off, and eth0 has routes from router advertisements.
fn build_advertised_case(accept_ra: AcceptRa) -> Case {
    let mut case = Case::healthy();
    dual_stack(&mut case);
    case.link("cni0").addresses.push("fd00:10:244::1/64".parse().unwrap());
    disable_sysctl(&mut case, IPV6_FORWARD);
    case.link("eth0").has_advertised_routes = true;
    case.link("eth0").accept_ra = accept_ra;
    case
}

fn find_set_sysctl(case: &Case) -> SetSysctl {
    let mut steps = actions::steps(&case.plan(CHECK).steps).into_iter();
    let found = steps.find_map(|action| match action {
        Action::SetSysctl(step) => Some(step),
        _ => None,
    });
    found.unwrap()
}

fn add_bridge(case: &mut Case, port_kind: &str) {
    for (index, name, kind, master) in [
        (900, "br0", "bridge", None),
        (901, "port0", port_kind, Some(900)),
        (902, "port1", port_kind, Some(900)),
    ] {
        case.links().push(Link {
            index,
            name: name.into(),
            kind: kind.into(),
            master,
            up: true,
            ..Link::default()
        });
    }
}

fn write_proc_file(root: &Root, path: &str, content: &str) {
    let path = root.at(&format!("/proc/{path}"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

#[test]
fn accept_ra_is_raised_before_ipv6_forwarding_in_the_plan_and_by_hand() {
    let mut case = build_advertised_case(AcceptRa::UnlessForwarding);
    disable_ipv6_forwarding_at_boot(&mut case);
    let steps = actions::describe(&case.plan(CHECK).steps);
    assert!(
        steps[0].starts_with("set net.ipv6.conf.eth0.accept_ra to 2"),
        "{steps:?}"
    );
    assert_eq!(steps[1], "set net.ipv6.conf.all.forwarding to 1");
    assert_eq!(
        case.result(CHECK).findings[0].fix,
        [
            "sysctl -w net.ipv6.conf.eth0.accept_ra=2 && sysctl -w net.ipv6.conf.all.forwarding=1",
            "# set net.ipv6.conf.eth0.accept_ra = 2 and net.ipv6.conf.all.forwarding = 1 in /etc/sysctl.d/60-cis.conf",
        ]
    );
}

#[test]
fn the_advice_for_the_next_boot_persists_accept_ra_too() {
    let mut case = build_advertised_case(AcceptRa::Always);
    case.link("eth0").has_advertised_routes = false;
    case.link("cni0").accept_ra = AcceptRa::Always;
    case.host().sysctls.insert(IPV6_FORWARD.into(), "1".into());
    disable_ipv6_forwarding_at_boot(&mut case);
    case.0.boot = Observed::Seen(Boot::default());
    let mut findings = case.result("kubelet.next-start").findings.into_iter();
    let commands = findings.find(|finding| finding.subject == IPV6_FORWARD).unwrap().fix;
    assert_eq!(commands.len(), 2, "{commands:?}");
    assert!(commands[0].starts_with("echo 'net.ipv6.conf.eth0.accept_ra = 2' >>"));
}

#[test]
fn the_guard_refuses_ipv6_forwarding_until_accept_ra_is_2() {
    let mut case = build_advertised_case(AcceptRa::UnlessForwarding);
    let step = find_set_sysctl(&case);
    let error = step.guard(&case.0).unwrap_err();
    assert!(error.reason().contains("would delete the routes that eth0 learned"));
    case.link("eth0").accept_ra = AcceptRa::Always;
    assert_eq!(step.guard(&case.0), Ok(()));
    assert_eq!(case.plan(CHECK).steps.len(), 2);
}

#[test]
fn accept_ra_of_0_is_never_overridden() {
    let mut case = build_advertised_case(AcceptRa::Never);
    assert!(case.plan(CHECK).blocked.unwrap().contains("accept_ra was set to 0"));
    assert!(case.result(CHECK).findings[0].fix[0].starts_with('#'));
    case.link("eth0").has_advertised_routes = false;
    let plan = case.plan(CHECK);
    assert_eq!((plan.blocked, plan.steps.len()), (None, 2));
}

#[test]
fn bridge_filtering_stays_off_beside_a_bridge_of_virtual_machines() {
    let mut case = Case::healthy();
    disable_sysctl(&mut case, BRIDGE_IPTABLES);
    let mut with_docker = Case(case.0.clone());
    add_bridge(&mut with_docker, "veth");
    assert_eq!(with_docker.plan(CHECK).blocked, None);

    add_bridge(&mut case, "tun");
    assert!(case.plan(CHECK).blocked.unwrap().contains("the bridge br0"));
    assert!(case.result(CHECK).findings[0].fix[0].starts_with('#'));
    disable_sysctl(&mut case, IPV4_FORWARD);
    let plan = case.plan(CHECK);
    assert_eq!((&plan.blocked, plan.steps.len()), (&None, 2));
    assert_eq!(find_set_sysctl(&case).key, IPV4_FORWARD);
    assert_eq!(verified(&plan), Vec::<String>::new());
}

#[test]
fn the_undo_keeps_forwarding_on_the_devices_that_had_it() {
    let mut case = Case::healthy();
    disable_sysctl(&mut case, IPV4_FORWARD);
    for link in case.links() {
        link.no_forwarding = link.name != "eth0";
    }
    let Undo::By(undo_steps) = find_set_sysctl(&case).undo() else {
        panic!("SetSysctl has no undo");
    };
    let [Action::SetSysctl(undo)] = &undo_steps[..] else {
        panic!("unexpected undo: {undo_steps:?}");
    };
    assert_eq!(undo.forwarding_devices, ["eth0"]);
}

#[test]
fn only_routes_with_the_kernels_flags_count_as_advertised() {
    let directory = tempfile::tempdir().unwrap();
    let root = Root::new(directory.path());
    let zero = "0".repeat(32);
    let format_route = |flags: &str, device: &str| {
        format!("{zero} 00 {zero} 00 {zero} 00000400 00000001 00000000 {flags} {device:>8}\n")
    };
    let table = [format_route("00450003", "eth0"), format_route("00400003", "eth1")];
    write_proc_file(&root, "net/ipv6_route", &table.concat());
    write_proc_file(&root, "sys/net/ipv6/conf/all/forwarding", "0\n");
    let mut links = ["eth0", "eth1"].map(|name| Link {
        name: name.into(),
        ..Link::default()
    });
    advertised_routes::mark_links(&root, &mut links).unwrap();
    assert_eq!(links.map(|link| link.has_advertised_routes), [true, false]);
}

#[test]
fn a_device_name_cannot_redirect_a_sysctl_write() {
    let directory = tempfile::tempdir().unwrap();
    let root = Root::new(directory.path());
    write_proc_file(&root, "sys/net/ipv6/conf/eth0.100/accept_ra", "1");
    set_sysctl(&root, "net.ipv6.conf.eth0/100.accept_ra", "2").unwrap();
    assert_eq!(root.proc("sys/net/ipv6/conf/eth0.100/accept_ra").unwrap(), "2");
    for key in [
        "net.ipv6.conf.//.accept_ra",
        "net.ipv6.conf.all.accept_ra",
        "net.ipv6.conf.eth0.mtu",
    ] {
        let error = set_sysctl(&root, key, "2").unwrap_err();
        assert!(error.to_string().contains("is not a sysctl that nodetend sets"));
    }
}
