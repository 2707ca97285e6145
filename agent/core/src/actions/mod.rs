//! Every change that nodetend can make, one file for each. There is no way to express "run a command".
//!
//! An action is a struct that implements [`Change`], and a line in the list below.

mod accept_router_advertisements;
mod add_address;
mod change;
mod cordon;
mod drain;
mod evacuate;
mod evict;
mod free_leases;
mod goal;
mod lift_limit;
mod machine;
mod newer;
mod override_kubelet;
mod plan;
mod raise_limit;
mod reload_systemd;
mod remove_address;
mod remove_empty_cache;
mod remove_files;
mod remove_images;
mod rename;
mod require;
mod restart_flannel;
mod restart_hung;
mod restart_unit;
mod restore_limit;
mod restore_settings;
mod review;
mod service;
mod set_sysctl;
mod uncordon;
mod verify;

pub use change::{Change, Nature, Performed, StepProgress, StepResult, Undo};
pub use goal::Goal;
pub use machine::{Host, Machine, StepError};
pub use newer::Newer;
pub use plan::{describe, end_with_verification, kubelet_version, plan, steps};
pub use review::Review;
use serde::{Deserialize, Serialize};
pub use service::Service;

use crate::model::{NoVerdict, Snapshot, Step};

/// Declares [`Action`], which hands each call on to the action inside it.
macro_rules! actions {
    ($($module:ident::$name:ident,)*) => {
        $(pub use $module::$name;)*

        /// The names of the variants and of their fields are a stored format.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Action {
            $($name($name),)*
            #[serde(skip)]
            Newer(Newer),
        }

        $(impl From<$name> for Action {
            fn from(action: $name) -> Self {
                Self::$name(action)
            }
        })*

        impl Change for Action {
            fn words(&self) -> String {
                match self { $(Self::$name(action) => action.words(),)* Self::Newer(action) => action.words() }
            }

            fn nature(&self) -> Nature<'_> {
                match self { $(Self::$name(action) => action.nature(),)* Self::Newer(action) => action.nature() }
            }

            fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
                match self { $(Self::$name(action) => action.guard(snapshot),)* Self::Newer(action) => action.guard(snapshot) }
            }

            async fn perform(&self, machine: &impl Machine) -> StepResult {
                match self { $(Self::$name(action) => action.perform(machine).await,)* Self::Newer(action) => action.perform(machine).await }
            }

            fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
                match self { $(Self::$name(action) => action.holds(snapshot),)* Self::Newer(action) => action.holds(snapshot) }
            }

            fn undo(&self) -> Undo {
                match self { $(Self::$name(action) => action.undo(),)* Self::Newer(action) => action.undo() }
            }
        }
    };
}

actions! {
    accept_router_advertisements::AcceptRouterAdvertisements,
    add_address::AddAddress,
    cordon::Cordon,
    drain::Drain,
    evacuate::Evacuate,
    evict::Evict,
    free_leases::FreeLeases,
    lift_limit::LiftLimit,
    override_kubelet::OverrideKubelet,
    raise_limit::RaiseLimit,
    reload_systemd::ReloadSystemd,
    remove_address::RemoveAddress,
    remove_empty_cache::RemoveEmptyCache,
    remove_files::RemoveFiles,
    remove_images::RemoveImages,
    rename::Rename,
    require::Require,
    restart_flannel::RestartFlannel,
    restart_hung::RestartHung,
    restart_unit::RestartUnit,
    restore_limit::RestoreLimit,
    restore_settings::RestoreSettings,
    set_sysctl::SetSysctl,
    uncordon::Uncordon,
    verify::Verify,
}

impl From<&Step> for Action {
    fn from(step: &Step) -> Self {
        let tagged = serde_json::json!({step.kind(): step.arguments()});
        serde_json::from_value(tagged).unwrap_or_else(|_| Self::Newer(Newer(step.clone())))
    }
}

impl From<&Action> for Step {
    fn from(action: &Action) -> Self {
        match action {
            Action::Newer(Newer(step)) => step.clone(),
            known => Self::new(serde_json::json!(known)),
        }
    }
}
