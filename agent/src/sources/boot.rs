//! What the machine's next boot will mount, load, set and switch on.

use std::time::Duration;

use super::engine::{Context, Readings, Source};
use super::runtime_start::{POLLS_BETWEEN_READINGS, RuntimeFiles, lasting_mounts};
use crate::config::Config;
use crate::distribution::Style;
use crate::facts::kubelet::joined;
use crate::host::boot::{self, Known};
use crate::host::{Root, systemd};
use crate::model::{Boot, NoVerdict, skipped};
use crate::parse::mountinfo::MountEntry;
use crate::parse::system::mount_unit;

pub struct BootFiles;

fn known_of(readings: &Readings) -> Option<Known> {
    let snapshot = &readings.snapshot;
    let kubelet = joined(snapshot).ok()?;
    let layout = readings.layout.seen()?;
    let runtime = snapshot.runtime_start.seen();
    let mut data_dirs: Vec<_> = readings.kubelet_root().into_iter().collect();
    data_dirs.extend(runtime.into_iter().flat_map(|start| start.data_dirs.clone()));
    data_dirs.extend(readings.last_runtime().and_then(|runtime| runtime.image_dir.clone()));
    Some(Known {
        kubelet_unit: layout.unit.clone().filter(|_| layout.distribution.style == Style::Unit),
        runtime_unit: runtime.map(|start| start.unit.clone()),
        data_dirs,
        protects_kernel_defaults: kubelet.next.seen().is_some_and(|next| next.protects_kernel_defaults),
    })
}

impl Source for BootFiles {
    const NAME: &'static str = "the files of the next boot";
    const AFTER: &'static [&'static str] = &[RuntimeFiles::NAME];
    type Inputs = (Option<Known>, Vec<MountEntry>);
    type Reading = Boot;

    fn inputs(known: &Readings) -> Self::Inputs {
        (known_of(known), lasting_mounts(known))
    }

    fn period(config: &Config) -> Duration {
        *config.timing.poll * POLLS_BETWEEN_READINGS
    }

    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline * 2
    }

    async fn read(&mut self, context: &Context, readings: &Readings) -> Result<Boot, NoVerdict> {
        joined(&readings.snapshot)?;
        readings.mount_table.need()?;
        readings.layout.need()?;
        let (known, table) = Self::inputs(readings);
        let read = move |root: &Root| {
            if !systemd::is_running(root) {
                return skipped("this machine does not run systemd");
            }
            Ok(boot::read(root, &table, &known.unwrap_or_default()))
        };
        let boot::Reading { mut boot, undeclared } = context.blocking(Self::NAME, read).await?;
        context.watch_directories(boot::WATCHED.into_iter().chain(["/etc/sysctl.d"]).map(String::from));
        // One that was there when the boot ended comes from the initrd or from a service, and so will again.
        for mount in undeclared {
            if systemd::came_after_boot(&context.root, &mount_unit(&mount.path))
                .await
                .unwrap_or(false)
            {
                boot.passing_mounts.push(mount);
            }
        }
        Ok(boot)
    }

    fn store(reading: Result<Boot, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().boot = reading.into();
    }
}
