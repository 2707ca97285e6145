//! Waits on the loop's thread for a file descriptor that is neither a socket nor a pipe.

use std::io;
use std::os::fd::OwnedFd;

use tokio::net::unix::pipe::Receiver;

/// Tokio's `AsyncFd` cannot be made without unsafe code. Its pipe registers any descriptor in the same way.
pub struct Readiness(Receiver);

impl Readiness {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        Ok(Self(Receiver::from_owned_fd_unchecked(descriptor)?))
    }

    /// Returns once for each time that the kernel has signalled the descriptor, and reads nothing from it.
    pub async fn signalled(&self) -> io::Result<()> {
        self.0.readable().await?;
        // Only this error makes Tokio wait for the next signal.
        let _cleared = self.0.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        Ok(())
    }
}
