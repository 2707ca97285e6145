//! The API server: Leases and Nodes with versions and UIDs, and calls that get lost or land late.

use nodetend_core::executor::{ApiFailure, Cluster};
use nodetend_core::model::{Condition, FleetLease, LeaseState, Node, keys};
use nodetend_core::policy::Fleet;

use crate::host::Daemon;
use crate::promises::Promise;
use crate::scenario::{Millis, SECOND};
use crate::snapshots::{NEW_VERSION, OLD_VERSION};
use crate::workloads::EvictionOrigin;
use crate::world::{Happening, World};

/// A Node stays Ready for this long after its kubelet has died.
const READY_GRACE: Millis = 5 * SECOND;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Permission {
    Standing,
    /// Only an approval lets a plan run.
    Unset,
    Forbidden,
}

#[derive(Debug, Clone)]
pub struct NodeObject {
    pub exists: bool,
    pub uid: u64,
    pub version: u64,
    pub permission: Permission,
    pub approval: Option<String>,
    pub cordoned: bool,
    /// The plan that the cordon belongs to.
    pub mark: Option<String>,
    /// A disruption budget refuses evictions until then.
    pub budget_spent_until: Millis,
}

impl NodeObject {
    pub fn new(uid: u64, permission: Permission) -> Self {
        Self {
            exists: true,
            uid,
            version: uid,
            permission,
            approval: None,
            cordoned: false,
            mark: None,
            budget_spent_until: 0,
        }
    }
}

/// A write to a Node succeeds only on the version that its sender read.
#[derive(Debug, Clone)]
pub enum Request {
    Lease(FleetLease),
    SpendApproval {
        version: u64,
    },
    /// `run` counts the sender's runs that had ended before.
    Cordon {
        version: u64,
        plan: String,
        run: usize,
    },
    Release {
        version: u64,
        lift: bool,
    },
    Evict {
        uid: u64,
        origin: EvictionOrigin,
    },
}

#[derive(Default)]
pub struct Api {
    pub fleet: Fleet,
    pub down_until: Millis,
    revision: u64,
}

impl Api {
    pub fn next_revision(&mut self) -> u64 {
        self.revision += 1;
        self.revision
    }

    pub fn has_halt(&self) -> bool {
        self.fleet.leases.iter().any(|lease| lease.halts().is_some())
    }

    fn write_lease(&mut self, mut lease: FleetLease) -> Result<(), ApiFailure> {
        let revision = self.next_revision().to_string();
        let leases = &mut self.fleet.leases;
        match leases.iter_mut().find(|stored| stored.name == lease.name) {
            None if lease.version.is_empty() => {
                lease.uid.clone_from(&revision);
                lease.version = revision;
                leases.push(lease);
            }
            Some(stored) if stored.version == lease.version && stored.uid == lease.uid => {
                lease.version = revision;
                *stored = lease;
            }
            _ => return Err(ApiFailure::Conflict),
        }
        Ok(())
    }
}

fn no_answer() -> ApiFailure {
    ApiFailure::Unavailable("no answer".into())
}

impl World {
    pub fn reaches_api(&self, node: usize) -> bool {
        self.now >= self.api.down_until && self.members[node].host.is_connected(self.now)
    }

    pub fn call(&mut self, node: usize) -> Result<(), ApiFailure> {
        if !self.reaches_api(node) || self.mishap(self.scenario.loss_odds) {
            return Err(no_answer());
        }
        Ok(())
    }

    /// A write without an answer was lost, has landed, or is going to land.
    pub fn send(&mut self, node: usize, request: Request) -> Result<(), ApiFailure> {
        if !self.reaches_api(node) {
            return Err(no_answer());
        }
        if !self.mishap(self.scenario.loss_odds) {
            return self.land(node, request);
        }
        match self.rng.u8(..3) {
            0 => {}
            1 => self.after(0, Happening::LateWrite(node, Box::new(request))),
            _ => {
                let delay = self.rng.u64(..20 * SECOND);
                self.after(delay, Happening::LateWrite(node, Box::new(request)));
            }
        }
        Err(no_answer())
    }

    pub fn land(&mut self, node: usize, request: Request) -> Result<(), ApiFailure> {
        let member = &mut self.members[node];
        let object = &mut member.object;
        match request {
            Request::Lease(lease) => {
                let halts = matches!(lease.state, LeaseState::Halt { .. });
                self.api.write_lease(lease)?;
                if halts {
                    self.judge_alarm(node, "the fleet is halted");
                }
                return Ok(());
            }
            Request::Evict { uid, origin } => {
                self.replace_pod(uid, origin);
                return Ok(());
            }
            Request::SpendApproval { version } | Request::Cordon { version, .. } | Request::Release { version, .. }
                if !object.exists || version != object.version =>
            {
                return Err(ApiFailure::Conflict);
            }
            Request::SpendApproval { .. } => {
                let approval = object.approval.take();
                member.truth.accepts_downtime = approval.is_some_and(|approval| approval.ends_with("accept-downtime"));
                member.truth.has_spent_approval = true;
            }
            Request::Cordon { plan, run, .. } => {
                object.cordoned = true;
                object.mark = Some(plan);
                member.truth.drains += 1;
                member.truth.cordon_outlived_its_run = member.truth.outcomes.len() > run;
            }
            Request::Release { lift, .. } => {
                object.mark = None;
                object.cordoned = !lift;
                if lift && member.host.kubelet_is_down() {
                    self.breach(Promise::BrokenNodeStaysCordoned, node, "uncordoned without a kubelet");
                }
            }
        }
        self.touch_node(node);
        Ok(())
    }

    pub fn touch_node(&mut self, node: usize) {
        self.members[node].object.version = self.api.next_revision();
    }

    pub fn node(&self, node: usize) -> Option<Node> {
        let member = &self.members[node];
        let object = &member.object;
        if !object.exists {
            return None;
        }
        let host = &member.host;
        let ready = !host.kubelet_is_down() || host.daemon_age(self.now) < READY_GRACE;
        let version = if host.daemon == Daemon::New {
            NEW_VERSION
        } else {
            OLD_VERSION
        };
        let mut node = Node {
            name: member.name.clone(),
            uid: object.uid.to_string(),
            control_plane: member.control_plane,
            unschedulable: object.cordoned,
            kubelet_version: version.into(),
            conditions: vec![Condition {
                kind: "Ready".into(),
                status: if ready { "True" } else { "Unknown" }.into(),
                ..Condition::default()
            }],
            ..Node::default()
        };
        let mut annotate = |key: &str, value: &str| {
            node.annotations.insert(key.into(), value.into());
        };
        match object.permission {
            Permission::Standing => {
                annotate(keys::REPAIR, "all");
                annotate(keys::ALLOW_DISRUPTION, "true");
            }
            Permission::Forbidden => annotate(keys::REPAIR, "none"),
            Permission::Unset => {}
        }
        if let Some(plan) = &object.approval {
            annotate(keys::APPROVE, plan);
        }
        if let Some(plan) = &object.mark {
            annotate(keys::CORDONED, plan);
        }
        Some(node)
    }

    pub fn read_cluster(&mut self, node: usize) -> Result<Cluster, ApiFailure> {
        self.call(node)?;
        self.note_reading(node);
        let object = &self.members[node].object;
        Ok(Cluster {
            fleet: self.api.fleet.clone(),
            pods: self.list_own_pods(node),
            node: self.node(node),
            node_version: object.version.to_string(),
        })
    }
}
