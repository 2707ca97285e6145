//! One small way to break a node.

/// Its texts hold placeholders for what differs from node to node; see `Subject::fill_in`.
#[derive(Debug, Clone)]
pub struct Mutation {
    /// A row of the table, such as "program".
    pub kind: &'static str,
    pub thing: String,
    /// Such as "removed".
    pub way: &'static str,
    /// Runs on the node. For the switch, it says which packets are dropped.
    pub script: String,
    pub is_for_the_switch: bool,
    /// A finding that holds any of these names the thing.
    pub names: Vec<String>,
    /// Whether it is still there after a reboot.
    pub lasts: bool,
}

impl Mutation {
    pub(super) fn new(kind: &'static str, thing: &str, way: &'static str, script: impl Into<String>) -> Self {
        Self {
            kind,
            thing: thing.into(),
            way,
            script: script.into(),
            is_for_the_switch: false,
            names: vec![thing.into()],
            lasts: false,
        }
    }

    /// The control. It shows that neither the measurement nor a reboot raises a finding.
    pub fn nothing() -> Self {
        Self::new("control", "nothing", "changed", ":").lasting(true)
    }

    pub(super) fn named(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.names = names.into_iter().map(Into::into).collect();
        self
    }

    pub(super) fn lasting(mut self, lasts: bool) -> Self {
        self.lasts = lasts;
        self
    }

    pub(super) fn on_the_switch(mut self) -> Self {
        self.is_for_the_switch = true;
        self
    }

    pub fn label(&self) -> String {
        format!("{} {} {}", self.kind, self.thing, self.way)
    }
}
