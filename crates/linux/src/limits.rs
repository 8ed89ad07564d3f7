//! Resource limits of this process. `u64::MAX` stands for "unlimited".

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Descriptors to allow for beside connections: standard streams, pollers, pipes and files.
const DESCRIPTORS_RESERVED: u64 = 64;

/// Raises the soft descriptor limit to the hard one, and returns the limit then in force.
pub fn raise_descriptors() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok();
    if raised { maximum } else { current }.unwrap_or(u64::MAX)
}

/// Makes room for `connections` sockets in this process, or says how to.
pub fn reserve_descriptors(connections: u64) -> io::Result<()> {
    room_for(connections, raise_descriptors()).map_err(io::Error::other)
}

/// Whether a descriptor `limit` has room for `connections`; if not, the remedy.
pub fn room_for(connections: u64, limit: u64) -> Result<(), String> {
    let needed = connections + DESCRIPTORS_RESERVED;
    if needed <= limit {
        return Ok(());
    }
    Err(format!(
        "{connections} connections need {needed} descriptors and the hard limit is {limit}; \
         raise it with `ulimit -n {needed}` (as root, or LimitNOFILE= under systemd) \
         or use fewer connections"
    ))
}

pub fn locked_memory_bytes() -> u64 {
    getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX)
}

pub fn threads() -> u64 {
    getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX)
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
