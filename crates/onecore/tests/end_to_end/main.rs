//! The real binaries over real sockets. Tests that need an outside program are ignored here,
//! with the reason, and run by `.ci/run`.

mod allocations;
mod as_they_are;
mod behaviours;
mod bursts;
mod certificates;
mod commands;
mod disk;
mod failures;
mod gate;
mod gate_rules;
mod headroom;
mod http;
mod http2;
mod http2_servers;
mod http_limits;
mod kernels;
mod padding;
mod page;
mod planted;
mod privacy;
mod processes;
mod protocols;
mod proxy;
mod recipes;
mod remote;
mod reports;
mod servers;
mod service;
mod stacks;
mod support;
mod sweep;
mod synthetic;
mod urgent;
mod verdicts;
mod verified_reads;

mod epoll_client {
    const ENGINE: &str = "epoll";
    include!("client.rs");

    mod http {
        use super::ENGINE;
        include!("http_client.rs");
    }
}

mod uring_client {
    const ENGINE: &str = "uring";
    include!("client.rs");

    mod http {
        use super::ENGINE;
        include!("http_client.rs");
    }
}
