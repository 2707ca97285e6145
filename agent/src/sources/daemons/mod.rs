//! Whether the kubelet and the runtime keep dying or hang. On a healthy node this is one request to the kubelet.

mod crash_log;
mod health;

use std::time::Duration;

use crash_log::CrashLog;
use health::Health;

use super::engine::{Context, Patrol, Readings, Source, within};
use super::runtime_start::RuntimeFiles;
use crate::config::Config;
use crate::facts::hang::Patient;
use crate::facts::kubelet::joined;
use crate::host::{Root, hang, prerequisites, process, systemd};
use crate::model::{Daemon, Daemons, Hang, NoVerdict, Snapshot, Unit};

/// Each run of journalctl has its own limit. This one is for all of them together.
const LOGS_DEADLINE: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct KubeletAndRuntime {
    health: Patrol<Health>,
    kubelet_crashes: CrashLog,
    runtime_crashes: CrashLog,
    /// With the process that it had, for as long as which it is not read again.
    runtime_unit: Option<(String, Unit)>,
}

#[derive(PartialEq)]
pub struct Inputs {
    kubelet: Option<(u32, std::net::SocketAddr)>,
    kubelet_restarts: Option<u32>,
    runtime_process: Option<String>,
    runtime_hangs: bool,
}

impl Source for KubeletAndRuntime {
    const NAME: &'static str = "the kubelet's and the runtime's health";
    const AFTER: &'static [&'static str] = &[RuntimeFiles::NAME];
    type Inputs = Inputs;
    type Reading = Daemons;

    fn inputs(known: &Readings) -> Inputs {
        let snapshot = &known.snapshot;
        let process = joined(snapshot).ok().and_then(|kubelet| kubelet.process.as_ref());
        let endpoint = snapshot.settings().and_then(|settings| settings.healthz);
        let runtime = snapshot.runtime.seen().and_then(|runtime| runtime.process.as_ref());
        Inputs {
            kubelet: process.map(|process| process.pid).zip(endpoint),
            kubelet_restarts: snapshot.unit.seen().map(|unit| unit.restarts),
            runtime_process: runtime.and_then(|process| process.identity.clone()),
            runtime_hangs: Patient::Runtime.silence(snapshot).is_some(),
        }
    }

    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline * 5 + LOGS_DEADLINE
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Daemons, NoVerdict> {
        let snapshot = &known.snapshot;
        let inputs = Self::inputs(known);
        let kubelet_health = self.health.ask(context, inputs.kubelet).await.ok().flatten();
        joined(snapshot)?;

        let unit = snapshot.unit.seen();
        let settle = *known.config().timing.settle;
        let mut kubelet = Daemon {
            crashes: self.kubelet_crashes.read(context, snapshot, unit, settle).await,
            ..Daemon::default()
        };
        if let Some((failure, unit)) = kubelet_health.as_ref().zip(unit) {
            kubelet.hang = look_at(context, &unit.name, async { Ok(failure.pid) }).await;
        }

        let unit = self.runtime_unit(context, snapshot, inputs.runtime_process).await;
        let unit = unit.as_ref();
        let active = unit.filter(|unit| unit.active_state == "active");
        let mut runtime = Daemon {
            up_since: active.map(|unit| unit.state_since),
            crashes: self.runtime_crashes.read(context, snapshot, unit, Duration::ZERO).await,
            hang: None,
        };
        if let Some((fault, unit)) = snapshot.runtime_fault.as_ref().zip(active)
            && inputs.runtime_hangs
        {
            let listener = prerequisites::listener(&context.root, &fault.socket);
            // A socket takes only so many connections that nobody accepts.
            let pid = async { Ok(listener.await.unwrap_or(unit.main_pid)) };
            runtime.hang = look_at(context, &unit.name, pid).await;
        }
        Ok(Daemons {
            kubelet,
            runtime,
            kubelet_health,
        })
    }

    fn store(reading: Result<Daemons, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().daemons = reading.unwrap_or_default();
    }
}

impl KubeletAndRuntime {
    async fn runtime_unit(&mut self, context: &Context, snapshot: &Snapshot, process: Option<String>) -> Option<Unit> {
        if let Some((known, unit)) = &self.runtime_unit
            && process.as_ref() == Some(known)
            && unit.active_state == "active"
        {
            return Some(unit.clone());
        }
        let read = systemd::read(&context.root, &snapshot.runtime_start.seen()?.unit);
        let unit = within(*snapshot.config.timing.source_deadline, "systemd", read)
            .await
            .ok();
        self.runtime_unit = process.zip(unit.clone());
        unit
    }
}

/// `None` if any of it cannot be seen, so that no restart is planned.
async fn look_at(context: &Context, unit: &str, pid: impl Future<Output = Result<u32, NoVerdict>>) -> Option<Hang> {
    let look = async {
        let pid = pid.await?;
        let read = move |root: &Root| Ok(process::read(root, pid).zip(hang::state(root, pid)));
        let Some((running, state)) = context.blocking("a hung process", read).await? else {
            return Ok(None);
        };
        let hang = Hang {
            pid,
            started_at: running.process.started_at,
            state,
            unit: unit.into(),
            ..Hang::default()
        };
        Ok(Some(systemd::describe_stop(&context.root, hang).await?))
    };
    let limit = *context.config().timing.source_deadline;
    within(limit, "a hung process", Box::pin(look)).await.ok()?
}
