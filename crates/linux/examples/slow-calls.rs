//! `slow-calls NANOSECONDS COMMAND…` runs a command with that much added to each system call.
//!
//! It stands in for a host with costly mitigations. The time is spent in a seccomp filter, which
//! children inherit, and which the requests of a ring do not pass.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_ALU, BPF_K, BPF_LD, BPF_MUL, BPF_RET, BPF_W, sock_filter, sock_fprog};
use onecore_linux::clock::empty_syscall_ns;

const USAGE: &str = "usage: slow-calls NANOSECONDS COMMAND…, with 1 to 2,000 ns";

/// Each further call of this thread first makes so many multiplications.
fn slow_down(multiplications: usize) -> io::Result<()> {
    let instruction = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    // The kernel would remember the answer of a filter that looked at no argument.
    let argument = std::mem::offset_of!(libc::seccomp_data, args) as u32;
    let mut code = vec![instruction(BPF_LD | BPF_W | BPF_ABS, argument)];
    code.resize(1 + multiplications, instruction(BPF_ALU | BPF_MUL | BPF_K, 7919));
    code.push(instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW));
    let filter = sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    // Without this flag some kernels also turn on a mitigation that slows all other code.
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW);
    // SAFETY: the filter and its code outlive the calls, which only read them.
    let failed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
            || libc::syscall(libc::SYS_seccomp, mode, flags, &filter) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn main() -> io::Result<()> {
    const TRIED: f64 = 500.0;
    let mut words = std::env::args_os().skip(1);
    let wanted_ns = words.next().and_then(|word| word.to_str()?.parse::<f64>().ok());
    let (Some(wanted_ns @ 1.0..=2000.0), Some(program)) = (wanted_ns, words.next()) else {
        return Err(io::Error::other(USAGE));
    };
    // A filter cannot be taken off, so it is tried in a thread of its own.
    let trial = std::thread::spawn(|| slow_down(TRIED as usize).map(|()| empty_syscall_ns()));
    let added_ns = trial.join().expect("it does not panic")? - empty_syscall_ns();
    slow_down((TRIED * wanted_ns / added_ns) as usize)?;
    Err(Command::new(program).args(words).exec())
}
