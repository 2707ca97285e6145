//! The kubelet's unit as systemd has loaded it, over D-Bus.

mod private_socket;
mod proxies;
mod stopping;

use std::fmt::Write;
use std::future::ready;

use anyhow::{Context, anyhow};
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use proxies::{Exec, ServiceProxy, TimeDateProxy, UnitProxy};
pub use proxies::{JobRemoved, ManagerProxy};
use tokio::net::UnixStream;
use zbus::connection::Builder;
use zbus::message::Type;
use zbus::proxy::CacheProperties;
use zbus::{Connection, MatchRule, MessageStream};

use super::Root;
use crate::model::{Hang, NoVerdict, Unit, skipped};
use crate::parse::unit::behind_wrappers;

const SERVICE: &str = "org.freedesktop.systemd1";
const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";
const PRIVATE_SOCKET: &str = "/run/systemd/private";

/// The test that `sd_booted` makes. It can block.
pub fn is_running(root: &Root) -> bool {
    root.exists("/run/systemd/system")
}

/// Connects to the system bus or, where there is none, to systemd itself.
pub async fn connect(root: &Root) -> anyhow::Result<Connection> {
    let open = async |path| anyhow::Ok(UnixStream::connect(root.locate_off_thread(path).await?).await?);
    let to_bus = async {
        anyhow::Ok(
            Builder::unix_stream(open(SYSTEM_BUS).await?.into_std()?)
                .build()
                .await?,
        )
    };
    let bus_error = match to_bus.await {
        Ok(connection) => return Ok(connection),
        Err(error) => error,
    };
    let direct = async { private_socket::connect(open(PRIVATE_SOCKET).await?).await };
    direct.await.map_err(|error| {
        anyhow!("no system bus at {SYSTEM_BUS} ({bus_error}), and no answer on {PRIVATE_SOCKET} ({error})")
    })
}

/// A unit's object path, in which everything but letters and digits is escaped.
fn unit_path(unit: &str) -> String {
    let mut path = String::from("/org/freedesktop/systemd1/unit/");
    for byte in unit.bytes() {
        if byte.is_ascii_alphanumeric() {
            path.push(char::from(byte));
        } else {
            let _infallible = write!(path, "_{byte:02x}");
        }
    }
    path
}

pub async fn read(root: &Root, name: &str) -> Result<Unit, NoVerdict> {
    let bus = connect(root).await?;
    let unit = read_unit(&bus, name).await;
    match unit.with_context(|| format!("asking systemd about {name}"))? {
        Some(unit) => Ok(unit),
        None => skipped(format!("systemd has no {name}")),
    }
}

async fn read_unit(bus: &Connection, name: &str) -> zbus::Result<Option<Unit>> {
    let path = unit_path(name);
    // A cache would fetch every property, and the unit's environment can hold secrets.
    let unit = UnitProxy::builder(bus).path(path.as_str());
    let unit = unit.cache_properties(CacheProperties::No).build().await?;
    let service = ServiceProxy::builder(bus).path(path.as_str());
    let service = service.cache_properties(CacheProperties::No).build().await?;
    let manager = ManagerProxy::builder(bus);
    let manager = manager.cache_properties(CacheProperties::No).build().await?;
    if unit.load_state().await? == "not-found" {
        return Ok(None);
    }
    let mut files = vec![unit.fragment_path().await?];
    files.extend(unit.drop_in_paths().await?);
    let mut wanted_by = unit.wanted_by().await?;
    wanted_by.extend(unit.required_by().await?);
    wanted_by.extend(unit.bound_by().await?);
    let changed_at = i64::try_from(unit.state_change_timestamp().await?).unwrap_or_default();
    Ok(Some(Unit {
        name: name.into(),
        active_state: unit.active_state().await?,
        sub_state: unit.sub_state().await?,
        state_since: Timestamp::from_microsecond(changed_at).unwrap_or_default(),
        file_state: unit.unit_file_state().await?,
        wanted_by,
        main_pid: service.main_pid().await?,
        // From systemd 235.
        restarts: service.n_restarts().await.unwrap_or(0),
        exit_status: service.exec_main_status().await?,
        needs_reload: unit.need_daemon_reload().await?,
        program: program(service.exec_start().await?),
        files,
        // Asked last, so that a unit which a shutdown has stopped is never seen without that reason.
        system_stopping: manager.system_state().await? == "stopping",
    }))
}

/// Whether a unit became active only after the boot had ended.
pub async fn came_after_boot(root: &Root, name: &str) -> anyhow::Result<bool> {
    let bus = connect(root).await?;
    let active_since = async |name: &str| {
        let path = unit_path(name);
        let unit = UnitProxy::builder(&bus).path(path.as_str());
        let unit = unit.cache_properties(CacheProperties::No).build().await?;
        unit.active_enter_timestamp_monotonic().await
    };
    let booted = active_since("multi-user.target").await?;
    Ok(booted != 0 && active_since(name).await? > booted)
}

/// Adds to `hang` what stopping its unit would do.
pub async fn describe_stop(root: &Root, hang: Hang) -> anyhow::Result<Hang> {
    Ok(stopping::describe(&connect(root).await?, &unit_path(&hang.unit), hang).await?)
}

/// What the kernel says, whichever time service has told it.
pub async fn is_clock_synchronised(root: &Root) -> anyhow::Result<bool> {
    let bus = connect(root).await?;
    let clock = TimeDateProxy::builder(&bus).cache_properties(CacheProperties::No);
    Ok(clock.build().await?.ntp_synchronized().await?)
}

/// What the last `ExecStart` runs, behind wrappers such as `env`.
fn program(mut lines: Vec<Exec>) -> String {
    let Some((path, arguments, ..)) = lines.pop() else {
        return String::new();
    };
    // The first argument is only the name that the program is given.
    let mut command = vec![path];
    command.extend(arguments.into_iter().skip(1));
    command.swap_remove(behind_wrappers(command.iter().map(String::as_str)))
}

fn signal_rule<'a>() -> zbus::match_rule::Builder<'a> {
    MatchRule::builder().msg_type(Type::Signal).sender(SERVICE)
}

/// Has systemd send its signals. On the private socket it does so unasked.
async fn subscribe(bus: &Connection) -> zbus::Result<()> {
    if bus.is_bus() {
        ManagerProxy::new(bus).await?.subscribe().await?;
    }
    Ok(())
}

/// Every job that ends from now on. Keep reading it during calls, because a full queue holds their replies up.
pub async fn removed_jobs(bus: &Connection) -> zbus::Result<impl Stream<Item = JobRemoved> + Unpin + use<>> {
    subscribe(bus).await?;
    let rule = signal_rule().member("JobRemoved").build()?;
    let messages = MessageStream::for_match_rule(rule, bus, None).await?;
    Ok(messages.filter_map(|message| ready(message.ok().and_then(JobRemoved::from_message))))
}

/// Calls `changed` for each reload and each change of the unit, until the connection ends.
pub async fn watch(root: &Root, unit: &str, changed: impl Fn()) -> anyhow::Result<()> {
    let bus = connect(root).await?;
    subscribe(&bus).await?;
    let of_unit = signal_rule().path(unit_path(unit)).build()?;
    let of_unit = MessageStream::for_match_rule(of_unit, &bus, None).await?;
    let reloads = signal_rule().member("Reloading").build()?;
    let reloads = MessageStream::for_match_rule(reloads, &bus, None).await?;
    let mut signals = futures::stream::select(of_unit, reloads);
    // Something may have changed while there was no connection, and a reading shows why it ended.
    changed();
    while let Some(Ok(_)) = signals.next().await {
        changed();
    }
    changed();
    Ok(())
}
