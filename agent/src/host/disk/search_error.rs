//! Why a search for removable files is incomplete.

use std::io;
use std::time::Instant;

#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    #[error("the search ran out of time")]
    OutOfTime,
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: io::Error },
    #[error("/proc shows no process, so open files cannot be told from closed ones")]
    NoProcesses,
}

impl SearchError {
    /// For `map_err`.
    pub(super) fn reading(path: &str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Unreadable {
            path: path.into(),
            cause,
        }
    }
}

pub(super) fn check_time(deadline: Instant) -> Result<(), SearchError> {
    if Instant::now() >= deadline {
        return Err(SearchError::OutOfTime);
    }
    Ok(())
}
