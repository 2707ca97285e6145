//! What this process may do for the operator's rules. The command line decides it, and the config cannot.

use crate::change::program::Program;
use crate::host::Root;
use crate::store::rules::Shelf;

#[derive(Clone, Copy, Default)]
pub struct Liberty {
    /// Why no program may run.
    pub refusal: Option<&'static str>,
    pub in_pod: bool,
    /// It keeps running, unlike a single command.
    pub is_agent: bool,
    pub dry_run: bool,
}

impl Liberty {
    pub const NOT_OPTED_IN: &str = "in a pod, programs run only with --allow-programs or NODETEND_ALLOW_PROGRAMS=true";
    pub const LAUNCHED: &str = "the pods of --launch run no program";

    pub fn shelf(self, root: &Root, kind: &'static str) -> Shelf {
        Shelf::new(root, self.in_pod, kind, self.is_agent && !self.dry_run)
    }

    /// `name` tells it from the other programs on the node.
    pub fn program(self, root: &Root, node: &str, command: &[String], name: &str) -> Result<Program, &'static str> {
        if let Some(refusal) = self.refusal {
            return Err(refusal);
        }
        let cgroup = match (self.is_agent, self.in_pod) {
            // A dry run may stand beside the real agent, and entering a cgroup ends what is in it.
            (true, _) if self.dry_run => Some(format!("nodetend-{name}-dry-run")),
            (true, _) => Some(format!("nodetend-{name}")),
            (false, true) => Some(format!("nodetend-{name}-{}", std::process::id())),
            // A command in someone's shell shares no limit with an agent.
            (false, false) => None,
        };
        Ok(Program::new(root, node, command, cgroup))
    }
}
