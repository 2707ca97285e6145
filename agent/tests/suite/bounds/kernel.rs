use std::fs;
use std::io::{Error, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;

use netlink_packet_route::route::RouteMessage;
use nix::libc::{ENOBUFS, NLM_F_DUMP_INTR, NLMSG_DONE, RTM_DELROUTE, RTM_GETROUTE, RTM_NEWROUTE};
use nodetend::host::netlink_events::drain_queue;
use nodetend::host::netlink_socket::{MAX_DUMP_ENTRIES, NetlinkSocket};
use nodetend::host::{Root, process};

use crate::fixture::repository;

/// A netlink message whose payload is four zero bytes.
fn encode_message(kind: u16, flags: i32) -> Vec<u8> {
    let flags = u16::try_from(flags).unwrap();
    [
        &20_u32.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 12],
    ]
    .concat()
}

/// Dumps from a mock kernel that has `route_count` routes and interrupts the first `interruption_count` dumps.
fn count_routes(route_count: usize, interruption_count: usize) -> anyhow::Result<usize> {
    let (client, kernel) = UnixDatagram::pair().unwrap();
    std::thread::spawn(move || -> std::io::Result<()> {
        for attempt in 0..=interruption_count {
            kernel.recv(&mut [0; 256])?;
            let flags = if attempt < interruption_count {
                NLM_F_DUMP_INTR
            } else {
                0
            };
            let routes = encode_message(RTM_NEWROUTE, flags).repeat(route_count);
            for datagram in routes.chunks(20 * 1000) {
                kernel.send(datagram)?;
            }
            kernel.send(&encode_message(NLMSG_DONE.try_into().unwrap(), 0))?;
        }
        Ok(())
    });
    let mut socket = NetlinkSocket::from(OwnedFd::from(client));
    Ok(socket
        .dump(RTM_GETROUTE, &RouteMessage::default(), |_| Ok(Some(())))?
        .len())
}

#[test]
fn a_dump_that_is_interrupted_at_every_attempt_is_an_error() {
    assert_eq!(count_routes(2, 3).unwrap(), 2);
    let error = count_routes(2, 4).unwrap_err();
    assert!(error.to_string().contains("interrupted"), "{error}");
}

#[test]
fn a_dump_above_the_limit_is_an_error() {
    assert_eq!(count_routes(MAX_DUMP_ENTRIES, 0).unwrap(), MAX_DUMP_ENTRIES);
    let error = count_routes(MAX_DUMP_ENTRIES + 1, 0).unwrap_err();
    assert!(error.to_string().contains("limit of 100000 entries"), "{error}");
}

#[test]
fn an_overflow_of_the_event_queue_counts_as_a_change() {
    let detect_change = |first| drain_queue(&mut [0; 4], first, |_| Err(ErrorKind::WouldBlock.into()), |_| false);
    assert!(!detect_change(Ok(4)));
    assert!(detect_change(Err(Error::from_raw_os_error(ENOBUFS))));
}

#[test]
fn a_proc_file_above_the_limit_is_an_error_unless_it_is_streamed() {
    let directory = tempfile::tempdir().unwrap();
    let root = Root::new(directory.path());
    fs::create_dir_all(root.at("/proc/1/net")).unwrap();
    let table = format!("{}\n", "0".repeat(1023)).repeat(8 << 10) + "0: 1 /run/crio.sock\n";
    fs::write(root.at("/proc/1/net/unix"), table).unwrap();
    let error = root.proc("1/net/unix").map(drop).unwrap_err();
    assert!(error.to_string().contains("exceeds the limit of 8"), "{error}");
    assert!(process::is_bound(&root, "/var/run/crio.sock"));
}

#[test]
fn the_read_methods_of_a_netlink_socket_refuse_a_change() {
    let (client, _) = UnixDatagram::pair().unwrap();
    let mut socket = NetlinkSocket::from(OwnedFd::from(client));
    let error = socket.get_object(RTM_DELROUTE, &RouteMessage::default()).unwrap_err();
    assert!(error.to_string().contains("is not an RTM_GET request"), "{error}");
}

#[test]
fn clippy_bans_every_method_that_changes_the_host() {
    let config = fs::read_to_string(repository("agent/clippy.toml")).unwrap();
    let proxies = fs::read_to_string(repository("agent/src/host/systemd/proxies.rs")).unwrap();
    let manager = proxies.split("pub trait Manager").nth(1).unwrap();
    // Properties and signals have an attribute, and come after the methods.
    let methods = manager.split("#[zbus(").next().unwrap().split("fn ").skip(1);
    let mutators: Vec<_> = methods
        .filter_map(|declaration| declaration.split('(').next())
        .filter(|name| {
            !["subscribe", "get_", "list_", "load_"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
        })
        .map(|name| format!("ManagerProxy::{name}"))
        .chain(["NetlinkSocket::change_object".into(), "Grpc::call_mutating".into()])
        .collect();
    assert!(mutators.contains(&"ManagerProxy::restart_unit".into()));
    for mutator in mutators {
        assert!(config.contains(&format!("::{mutator}\"")), "{mutator} is not banned");
    }
}
