//! The agent's own use of the CPU and the heap.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// Of all its threads.
pub fn cpu_time() -> Duration {
    let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) else {
        return Duration::ZERO;
    };
    Duration::from_micros(
        (usage.user_time() + usage.system_time())
            .num_microseconds()
            .unsigned_abs(),
    )
}

/// glibc would keep a heap of about 1 MiB for each thread that has ever read a file, and the room of the largest
/// answer that the API server has ever sent. To be called before a second thread starts.
#[expect(
    unsafe_code,
    reason = "glibc's allocator has no safe interface, and these calls take no pointer"
)]
pub fn keep_one_small_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: both only set a number of the allocator, under its lock.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 64 << 10);
    }
}

/// Gives the heap's free pages back to the kernel, also those between blocks that are in use.
#[expect(
    unsafe_code,
    reason = "glibc's allocator has no safe interface, and this call takes no pointer"
)]
pub fn release_free_pages() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free blocks, under the allocator's lock.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
