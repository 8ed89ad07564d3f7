//! Runs a command on which every system call costs more, as it does on hosts with heavier
//! mitigations: `dear-syscalls STEPS COMMAND…`. A sweep records the cost that results.
//!
//! The seccomp filter allows everything, after STEPS multiplications. It reads an argument first,
//! so that the kernel cannot cache its answer.

use std::os::unix::process::CommandExt as _;
use std::process::Command;

use anyhow::Context as _;
use libc::{BPF_ABS, BPF_ALU, BPF_K, BPF_LD, BPF_MUL, BPF_RET, BPF_W, SECCOMP_RET_ALLOW};
use seccompiler::sock_filter;

const USAGE: &str = "usage: dear-syscalls STEPS COMMAND…, with at most 4000 steps";

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let steps = arguments.next().and_then(|it| it.parse().ok()).filter(|&it| it <= 4000);
    let (steps, program) = steps.zip(arguments.next()).context(USAGE)?;

    let instruction = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let first_argument = std::mem::offset_of!(libc::seccomp_data, args) as u32;
    let mut filter = vec![instruction(BPF_LD | BPF_W | BPF_ABS, first_argument)];
    filter.extend(std::iter::repeat_n(instruction(BPF_ALU | BPF_MUL | BPF_K, 3), steps));
    filter.push(instruction(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    seccompiler::apply_filter(&filter)?;

    Err(Command::new(&program).args(arguments).exec()).context(program)
}
