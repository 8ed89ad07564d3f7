//! Safe wrappers over the Linux interfaces that onecore uses.
#![allow(unsafe_code)]

#[cfg(not(target_os = "linux"))]
compile_error!("onecore measures Linux's epoll and io_uring, so it builds only for Linux");

// Elsewhere the message above should be the only one.
macro_rules! on_linux {
    ($($item:item)*) => { $(#[cfg(target_os = "linux")] $item)* };
}

on_linux! {
    pub mod buffer;
    pub mod cgroup;
    pub mod child;
    pub mod clock;
    pub mod cpu;
    pub mod files;
    pub mod interrupt;
    pub mod limits;
    pub mod machine;
    pub mod memory;
    pub mod net;
    pub mod perf;
    pub mod process;
    pub mod reads;
    pub mod thread;

    /// Turns a C function's -1 into the error in `errno`.
    fn checked<T: PartialEq + From<i8>>(result: T) -> std::io::Result<T> {
        if result == T::from(-1) { Err(std::io::Error::last_os_error()) } else { Ok(result) }
    }
}
