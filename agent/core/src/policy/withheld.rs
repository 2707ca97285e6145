//! The policy's no.

#[derive(Debug, Clone, PartialEq)]
pub struct Withheld {
    pub reason: String,
    /// Commands that would let it run, any one of them.
    pub allow: Vec<String>,
}

impl<T: Into<String>> From<T> for Withheld {
    fn from(reason: T) -> Self {
        Self {
            reason: reason.into(),
            allow: Vec::new(),
        }
    }
}
