//! Safe wrappers over the Linux interfaces that onecore uses.
#![allow(unsafe_code)]

// Elsewhere the one message should be the only error. rustfmt looks into this macro, and would
// not find the modules behind one of our own.
cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        pub mod address;
        pub mod buffer;
        pub mod cgroup;
        pub mod child;
        pub mod clock;
        pub mod cpu;
        pub mod files;
        pub mod interrupt;
        pub mod limits;
        pub mod listeners;
        pub mod machine;
        pub mod memory;
        pub mod net;
        pub mod perf;
        pub mod pipe;
        pub mod process;
        pub mod reads;
        pub mod ring;
        pub mod thread;

        /// Turns a C function's -1 into the error in `errno`.
        fn checked<T: PartialEq + From<i8>>(result: T) -> std::io::Result<T> {
            if result == T::from(-1) { Err(std::io::Error::last_os_error()) } else { Ok(result) }
        }
    } else {
        compile_error!("onecore measures Linux's epoll and io_uring, so it builds only for Linux");
    }
}
