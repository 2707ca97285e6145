//! Requests to the kernel over route netlink.
//!
//! The kernel answers inside the call that asks, so there is nothing for async code to wait for. rtnetlink's own
//! requests also parse a whole dump before they hand over its first message, which takes 20 KiB for each link.

use std::os::fd::OwnedFd;

use anyhow::{Context, bail, ensure};
use nix::libc::{NETLINK_ROUTE, NLMSG_DONE, NLMSG_ERROR};
use rtnetlink::packet_core::{
    DefaultMessage, DoneBuffer, Emitable, ErrorBuffer, NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST,
    NetlinkBuffer, NetlinkHeader, NetlinkMessage,
};
use rtnetlink::sys::Socket;

const DUMP_ATTEMPTS: usize = 4;
/// Entries that one dump may keep. A full BGP table has about a million routes.
pub const MAX_DUMP_ENTRIES: usize = 100_000;

/// It speaks of the network namespace of the thread that opened it.
pub struct NetlinkSocket {
    socket: Socket,
}

impl From<OwnedFd> for NetlinkSocket {
    fn from(descriptor: OwnedFd) -> Self {
        Self {
            socket: descriptor.into(),
        }
    }
}

/// Route netlink numbers its message types in groups of four: new, delete, get and set.
fn ensure_read_only(kind: u16) -> anyhow::Result<()> {
    ensure!(kind % 4 == 2, "netlink message type {kind} is not an RTM_GET request");
    Ok(())
}

impl NetlinkSocket {
    pub fn open() -> anyhow::Result<Self> {
        Ok(Self {
            socket: Socket::new(NETLINK_ROUTE).context("opening netlink")?,
        })
    }

    /// Lists one kind of object, keeping what `pick` takes from each.
    ///
    /// An incomplete list is an error. After an error the socket may hold unread messages, so it has to be dropped.
    pub fn dump<T>(
        &mut self,
        kind: u16,
        request: &dyn Emitable,
        pick: impl Fn(&[u8]) -> anyhow::Result<Option<T>>,
    ) -> anyhow::Result<Vec<T>> {
        ensure_read_only(kind)?;
        let mut found = Vec::new();
        for _ in 0..DUMP_ATTEMPTS {
            found.clear();
            self.send(kind, NLM_F_DUMP, request)?;
            let flags = self.receive_all(&mut |payload| {
                found.extend(pick(payload)?);
                ensure!(
                    found.len() <= MAX_DUMP_ENTRIES,
                    "the netlink dump exceeds the limit of {MAX_DUMP_ENTRIES} entries"
                );
                Ok(())
            })?;
            // A change in the middle of a dump can make it skip entries.
            if flags & NLM_F_DUMP_INTR == 0 {
                found.shrink_to_fit();
                return Ok(found);
            }
        }
        bail!("the netlink dump was interrupted by concurrent changes {DUMP_ATTEMPTS} times")
    }

    /// Reads one object. The kernel's error is an `io::Error`.
    pub fn get_object(&mut self, kind: u16, request: &dyn Emitable) -> anyhow::Result<Vec<u8>> {
        ensure_read_only(kind)?;
        self.exchange_messages(kind, 0, request)
    }

    /// Changes one object. `clippy.toml` bans this outside `change/`.
    pub fn change_object(&mut self, kind: u16, flags: u16, request: &dyn Emitable) -> anyhow::Result<()> {
        self.exchange_messages(kind, flags, request).map(drop)
    }

    fn exchange_messages(&mut self, kind: u16, flags: u16, request: &dyn Emitable) -> anyhow::Result<Vec<u8>> {
        self.send(kind, flags | NLM_F_ACK, request)?;
        let mut answer = Vec::new();
        self.receive_all(&mut |payload| {
            answer = payload.to_vec();
            Ok(())
        })?;
        Ok(answer)
    }

    fn send(&self, kind: u16, flags: u16, request: &dyn Emitable) -> anyhow::Result<()> {
        let mut payload = Vec::new();
        request.emit(&mut payload)?;
        let header = NetlinkHeader::new(NLM_F_REQUEST | flags, 0, 0);
        let mut encoded = Vec::new();
        NetlinkMessage::new(header, DefaultMessage::new(kind, payload).into()).emit(&mut encoded)?;
        self.socket.send(&encoded, 0)?;
        Ok(())
    }

    /// Shows `visit` each message up to the end of a dump or the acknowledgement. Returns the flags of all together.
    fn receive_all(&mut self, visit: &mut dyn FnMut(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<u16> {
        let mut flags = 0;
        loop {
            let (datagram, _) = self.socket.recv_from_full()?;
            let mut rest = datagram.as_slice();
            while !rest.is_empty() {
                let message = NetlinkBuffer::new(rest)?;
                flags |= message.flags();
                let final_code = match i32::from(message.message_type()) {
                    NLMSG_DONE => Some(DoneBuffer::new(message.payload())?.code().unwrap_or(0)),
                    NLMSG_ERROR => Some(ErrorBuffer::new(message.payload(), message.flags())?.code()),
                    _ => None,
                };
                match final_code {
                    Some(0) => return Ok(flags),
                    Some(code) => return Err(std::io::Error::from_raw_os_error(-code).into()),
                    None => visit(message.payload())?,
                }
                let next = (message.length() as usize).next_multiple_of(4);
                rest = rest.get(next..).unwrap_or_default();
            }
        }
    }
}
