//! The structure of one line of a finding's `fix`.

/// The machine on which a command has to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommandLocation {
    Node,
    /// Any machine with the operator's kubeconfig.
    Workstation,
}

impl CommandLocation {
    /// `None` for a comment, unless it is a disabled `kubectl` or `systemctl` command.
    pub fn of(line: &str) -> Option<Self> {
        let command = line.trim_start_matches("# ");
        if command.starts_with("kubectl ") || command.starts_with("nodetend fleet") {
            return Some(Self::Workstation);
        }
        (!line.starts_with('#') || command.starts_with("systemctl ")).then_some(Self::Node)
    }
}

/// Splits `line` at each ` && `, up to its first quote, escape or comment. So quoted text is never taken for a command.
pub fn split_command_chain(line: &str) -> Vec<&str> {
    let unquoted = line.split(['\'', '"', '\\', '#']).next().unwrap_or_default();
    line.splitn(unquoted.matches(" && ").count() + 1, " && ").collect()
}
