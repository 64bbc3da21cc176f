//! The limits that the system puts on this process, which the defaults must fit.

use rustix::process::{Resource, getrlimit};

const DEFAULT_LIMIT_BYTES: u64 = 256 << 20;
/// The least that serves every subcommand.
const LEAST_DEFAULT_BYTES: u64 = 2 << 20;
/// The address space of the program, its libraries and its first stack.
const PROGRAM_ADDRESS_BYTES: u64 = 12 << 20;
/// A thread's stack, and the 128 MiB that glibc maps to align the thread's `malloc` arena.
const THREAD_ADDRESS_BYTES: u64 = 132 << 20;

/// The default of `--memory`. Under a lower limit it takes half, and leaves the rest to the program
/// itself, the spill file's cache and the other processes of a pipeline.
pub fn default_limit() -> usize {
    let available = [address_space(), cgroup_memory()].into_iter().flatten().min();
    let half = available.map_or(u64::MAX, |bytes| (bytes / 2) >> 20 << 20);
    half.clamp(LEAST_DEFAULT_BYTES, DEFAULT_LIMIT_BYTES) as usize
}

/// The most threads whose address space fits beside a pool of `limit` bytes.
pub fn max_threads(limit: usize) -> usize {
    let others = |bytes: u64| bytes.saturating_sub(limit as u64 / 4 * 5) / THREAD_ADDRESS_BYTES;
    address_space().map_or(usize::MAX, |bytes| 1 + others(bytes) as usize)
}

/// What `ulimit -v` and `ulimit -d` leave.
fn address_space() -> Option<u64> {
    let limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    Some(limits.into_iter().flatten().min()?.saturating_sub(PROGRAM_ADDRESS_BYTES))
}

/// The lowest limit on this process's cgroup and those above it, less what its processes hold.
#[cfg(target_os = "linux")]
fn cgroup_memory() -> Option<u64> {
    use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    let limits = system.process(pid)?.cgroup_limits()?;
    Some(limits.total_memory.saturating_sub(limits.rss))
}

#[cfg(not(target_os = "linux"))]
fn cgroup_memory() -> Option<u64> {
    None
}
