//! Kubernetes versions.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    /// Reads "v1.33.4", ignoring a suffix such as "-eks-5d4a308" or "+k3s1".
    pub fn parse(text: &str) -> Option<Self> {
        let core = text.trim().trim_start_matches(['v', 'V']).split(['-', '+']).next()?;
        let mut numbers = core.split('.').map(|number| number.parse().ok());
        let version = Self {
            major: numbers.next()??,
            minor: numbers.next()??,
            patch: numbers.next()??,
        };
        numbers.next().is_none().then_some(version)
    }

    pub fn at_least(self, minor: u32) -> bool {
        (self.major, self.minor) >= (1, minor)
    }

    /// Minor releases ahead of `other`; negative when behind.
    pub fn minors_ahead(self, other: Self) -> i64 {
        let ordinal = |version: Self| i64::from(version.major) * 1000 + i64::from(version.minor);
        ordinal(self) - ordinal(other)
    }

    /// How many minor releases a kubelet of this version may trail its API server.
    pub fn allowed_lag(self) -> i64 {
        if self.at_least(25) { 3 } else { 2 }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}.{}", self.major, self.minor, self.patch)
    }
}
