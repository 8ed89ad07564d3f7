//! What a failure to set up a ring most likely means, and the remedy.

use std::io;

use onecore_model::exit::unsupported;

use crate::machine;

/// Explains why the kernel refused a step of setting up a ring.
pub fn refusal(step: &str, error: &io::Error) -> anyhow::Error {
    explain(step, error, machine::sysctl("kernel.io_uring_disabled").as_deref())
}

fn explain(step: &str, error: &io::Error, disabled: Option<&str>) -> anyhow::Error {
    let seccomp = "allow io_uring_setup, io_uring_enter and io_uring_register in it \
                   (Docker: --security-opt seccomp=PROFILE; systemd: add @aio to the unit's filter)";
    let (errno, advice) = match (error.raw_os_error(), disabled) {
        (Some(libc::EPERM), Some("1")) => (
            "EPERM",
            "kernel.io_uring_disabled is 1, which admits only privileged processes and members of \
             kernel.io_uring_group; join that group, or run `sysctl kernel.io_uring_disabled=0`"
                .into(),
        ),
        (Some(libc::EPERM), Some("2")) => (
            "EPERM",
            "kernel.io_uring_disabled is 2; run `sysctl kernel.io_uring_disabled=0`".into(),
        ),
        (Some(errno @ (libc::EPERM | libc::EACCES)), _) => (
            if errno == libc::EPERM { "EPERM" } else { "EACCES" },
            format!("a seccomp profile or security policy most likely denies it; {seccomp}"),
        ),
        (Some(libc::ENOSYS), _) => (
            "ENOSYS",
            format!(
                "the kernel has no io_uring (use 5.19 or later), or a seccomp profile hides it; {seccomp}"
            ),
        ),
        (Some(libc::ENOMEM), _) => {
            ("ENOMEM", "the locked-memory limit, which all of a user's processes share, is most likely spent; \
             raise `ulimit -l`".into())
        }
        (Some(libc::EMFILE), _) => ("EMFILE", "no descriptor is left; raise `ulimit -n`".into()),
        (Some(libc::EINVAL), _) => {
            ("EINVAL", "the kernel is most likely too old for this; see `onecore doctor`".into())
        }
        _ => return unsupported(format!("{step} failed: {error}; see `onecore doctor`")),
    };
    unsupported(format!("{step} failed with {errno}: {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_fits_the_setting_that_denies_it() {
        let advice = |disabled| {
            explain("it", &io::Error::from_raw_os_error(libc::EPERM), disabled).to_string()
        };
        assert!(
            advice(Some("1")).contains("io_uring_group") && !advice(Some("2")).contains("group")
        );
        assert!(advice(Some("0")).contains("add @aio to the unit's filter"));
    }
}
