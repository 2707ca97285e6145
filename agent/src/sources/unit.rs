//! The kubelet's unit, as systemd has loaded it.

use std::time::Duration;

use tokio::task::JoinHandle;

use super::engine::{Context, Readings, Source};
use super::layout::Installation;
use crate::host::root::parent;
use crate::host::{Layout, systemd};
use crate::model::{NoVerdict, Observed, Unit, skipped, unknown};
use crate::sync::spawn;

const RECONNECT_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct KubeletUnit {
    subscription: Option<Subscription>,
}

/// A task that fires the trigger at systemd's signals about one unit.
struct Subscription {
    unit: String,
    task: JoinHandle<()>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Source for KubeletUnit {
    const NAME: &'static str = "systemd";
    const AFTER: &'static [&'static str] = &[Installation::NAME];
    type Inputs = Observed<Layout>;
    type Reading = Unit;

    fn inputs(known: &Readings) -> Self::Inputs {
        known.layout.clone()
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Unit, NoVerdict> {
        let layout = known.layout.need()?;
        let Some(name) = &layout.unit else {
            return skipped(format!("{} has no systemd", layout.distribution.name));
        };
        // Which unit it is becomes known only here, and can change.
        let subscribed = self.subscription.as_ref().is_some_and(|current| current.unit == *name);
        if context.is_watching() && !subscribed {
            self.subscription = Some(Subscription {
                unit: name.clone(),
                task: spawn(follow_signals(context.clone(), name.clone())),
            });
        }
        if !context
            .blocking(Self::NAME, |root| Ok(systemd::is_running(root)))
            .await?
        {
            return skipped("this machine does not run systemd");
        }
        let unit = match systemd::read(&context.root, name).await {
            Err(NoVerdict::Unknown(why)) if layout.distribution.name == "bottlerocket" => {
                return unknown(format!(
                    "Bottlerocket's SELinux policy keeps pods from asking systemd: {why}"
                ));
            }
            unit => unit?,
        };
        // systemd sends no signal when a file changes and the unit comes to need a reload.
        context.watch_directories(unit.files.iter().map(|file| parent(file).to_owned()));
        Ok(unit)
    }

    fn store(reading: Result<Unit, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().unit = reading.into();
    }
}

async fn follow_signals(context: Context, unit: String) {
    loop {
        let _reported_by_the_reading = systemd::watch(&context.root, &unit, || context.trigger.notify_one()).await;
        tokio::time::sleep(RECONNECT_AFTER).await;
    }
}
