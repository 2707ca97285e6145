//! What systemd does when it stops a unit.

use zbus::proxy::CacheProperties;

use super::proxies::{ServiceProxy, UnitProxy};
use crate::model::Hang;

/// Fills in the parts of `hang` that are about its unit, whose object is at `path`.
pub(super) async fn describe(bus: &zbus::Connection, path: &str, hang: Hang) -> zbus::Result<Hang> {
    let unit = UnitProxy::builder(bus).path(path);
    let unit = unit.cache_properties(CacheProperties::No).build().await?;
    let service = ServiceProxy::builder(bus).path(path);
    let service = service.cache_properties(CacheProperties::No).build().await?;
    let mut dependents = unit.required_by().await?;
    dependents.extend(unit.bound_by().await?);
    dependents.extend(unit.consists_of().await?);
    Ok(Hang {
        main_pid: service.main_pid().await?,
        kill_mode: service.kill_mode().await?,
        has_stop_commands: !service.exec_stop().await?.is_empty() || !service.exec_stop_post().await?.is_empty(),
        dependents,
        ..hang
    })
}
