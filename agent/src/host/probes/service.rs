//! Connects to a Service, or asks it for a name, from the node or from inside a pod.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::anyhow;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use socket2::{Socket, Type};

use super::{between_tries, connect, first_success, for_datagrams, open};
use crate::host::{Root, pod_namespaces};
use crate::model::ServiceAnswer;

const SOCKETS: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    Connect,
    /// With `None`, any answer will do.
    LookUp(Option<String>),
}

impl Request {
    pub fn sockets(&self, to: SocketAddr) -> io::Result<Vec<Socket>> {
        let kind = if *self == Self::Connect {
            Type::STREAM
        } else {
            Type::DGRAM
        };
        (0..SOCKETS).map(|_| open(to.ip(), kind, None)).collect()
    }

    /// Blocks. A socket stays in the namespace in which it was made. `None` if that is gone.
    pub fn sockets_in(&self, root: &Root, namespace: &str, to: SocketAddr) -> anyhow::Result<Option<Vec<Socket>>> {
        let Ok(place) = pod_namespaces::place(root, namespace) else {
            return Ok(None);
        };
        let open_inside = || {
            let sockets = pod_namespaces::enter(&place)?.then(|| self.sockets(to));
            Ok(sockets.transpose()?)
        };
        // The thread ends in the pod's namespace, so it must not be one of a pool.
        std::thread::scope(|scope| {
            let visitor = std::thread::Builder::new().spawn_scoped(scope, open_inside)?;
            visitor
                .join()
                .map_err(|_| anyhow!("entering a pod's namespace has failed"))?
        })
    }

    /// The error is in an operator's words.
    pub async fn send(&self, sockets: Vec<Socket>, to: SocketAddr, wait: Duration) -> Result<ServiceAnswer, String> {
        // One bad replica of DNS must not decide, so an error counts only if no try gets a good answer.
        let bad_answer = Cell::new(None);
        let attempt = async |socket| match self {
            Self::Connect => connect(socket, to).await,
            Self::LookUp(name) => match look_up(socket, to, name.as_deref()).await? {
                ServiceAnswer::Good => Ok(()),
                bad => {
                    bad_answer.set(Some(bad));
                    Err(io::ErrorKind::Other.into())
                }
            },
        };
        match (first_success(sockets, wait, attempt).await, bad_answer.take()) {
            (Ok(()), _) => Ok(ServiceAnswer::Good),
            (Err(_), Some(bad)) => Ok(bad),
            (Err(error), None) if error.kind() == io::ErrorKind::TimedOut => Err("no answer".into()),
            (Err(error), None) => Err(error.kind().to_string()),
        }
    }
}

async fn look_up(socket: Socket, to: SocketAddr, name: Option<&str>) -> io::Result<ServiceAnswer> {
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    // Even without the cluster's domain, a name is chosen that no server has to forward.
    let asked = Name::new_unchecked(name.unwrap_or("kubernetes.default.svc.cluster.local"));
    let kind = if to.is_ipv4() { TYPE::A } else { TYPE::AAAA };
    query
        .questions
        .push(Question::new(asked, kind.into(), CLASS::IN.into(), false));

    let socket = for_datagrams(socket)?;
    socket.connect(to).await?;
    socket.send(&query.build_bytes_vec().map_err(io::Error::other)?).await?;
    let mut buffer = vec![0; 512];
    let length = socket.recv(&mut buffer).await?;
    let code = Packet::parse(&buffer[..length]).map_or(RCODE::NoError, |answer| answer.rcode());
    let (code, name) = match (code, name) {
        (RCODE::NoError, _) | (_, None) => return Ok(ServiceAnswer::Good),
        (RCODE::NameError, Some(name)) => return Ok(ServiceAnswer::NoSuchName(name.into())),
        (RCODE::ServerFailure, Some(name)) => ("SERVFAIL", name),
        (RCODE::Refused, Some(name)) => ("REFUSED", name),
        (_, Some(name)) => ("an error", name),
    };
    Ok(ServiceAnswer::Error {
        code: code.into(),
        name: name.into(),
    })
}

/// Whether the firewall of the socket's own namespace refuses a datagram. What it does to a connection, it does not tell.
pub fn is_forbidden(socket: &Socket, to: SocketAddr) -> bool {
    let sent = socket.send_to(&[], &to.into());
    sent.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// An answer that takes longer than this has needed a second try.
pub fn first_try(wait: Duration) -> Duration {
    between_tries(wait, SOCKETS)
}
