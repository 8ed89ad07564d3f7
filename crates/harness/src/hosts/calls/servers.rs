//! Calls that start, inspect and stop servers.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use onecore_linux::{interrupt, machine};
use onecore_model::plan::Entry;
use onecore_model::private::Message;
use onecore_model::status::Settings;
use serde::{Deserialize, Serialize};

use crate::check;
use crate::process::{Described, Launch, Reading, Refusal, Server};

/// Longer than a timer tick, by which the clock of a running thread may lag.
pub const IDLE_STEP: Duration = Duration::from_millis(11);

/// A server that uses less than this in an [`IDLE_STEP`] is doing nothing.
pub const IDLE_STEP_CPU_NS: u64 = 500_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Started {
    pub address: SocketAddr,
    pub settings: Settings,
    pub may_be_forwarded: bool,
}

call! {
    Describe { entry: Entry } -> Described, |_| { Ok(crate::process::describe(&entry)) }
}

call! {
    /// The short form of `onecore check`, for all these servers at once. Each comes with whether its
    /// scenarios may run at once too.
    Check { subjects: Vec<(Launch, bool)>, timeout: Duration } -> Vec<Result<Option<Message>, Refusal>>, |_| {
        Ok(check::at_once(&subjects, |(launch, overlaps)| check::short(launch, timeout, *overlaps)))
    }
}

call! {
    Spawn { id: usize, launch: Launch } -> Result<(), Refusal>, |agent| {
        let server = agent.fixtures.provide(launch).and_then(|it| Server::spawn(&it));
        Ok(server.map(|server| drop(agent.servers.insert(id, server))))
    }
}

call! {
    AwaitListening { id: usize, launch: Launch } -> Result<Started, Refusal>, |agent| {
        let server = agent.server(id)?;
        let started = server.await_listening(&launch).map(|()| {
            Started { address: server.address, settings: server.settings.clone(), may_be_forwarded: server.may_be_forwarded }
        });
        Ok(started.inspect_err(|_| drop(agent.servers.remove(&id))))
    }
}

call! {
    /// Moves a server and its client to one CPU, or with `None` back to their own.
    Move { id: usize, cpu: Option<usize> } -> Result<(), Message>, |agent| {
        agent.client(id)?.move_to(cpu);
        Ok(agent.server(id)?.move_to(cpu))
    }
}

call! {
    SetBatch { id: usize, is_batch: bool } -> (), |agent| {
        agent.server(id)?.set_batch(is_batch);
        Ok(())
    }
}

call! {
    CpuOf { ids: Vec<usize> } -> Vec<u64>, |agent| {
        ids.into_iter().map(|id| Ok(agent.server(id)?.cpu_time().server_ns)).collect()
    }
}

call! {
    /// The server's resident bytes, and its open descriptors.
    Holdings { id: usize } -> (u64, u64), |agent| {
        let server = agent.server(id)?;
        Ok((server.resident_bytes(), server.descriptors() as u64))
    }
}

call! {
    Prepare { launch: Launch, port: u16 } -> Result<(), Refusal>, |_| {
        Ok(crate::process::server::prepare(&launch, port))
    }
}

call! {
    HasEnded { id: usize } -> bool, |agent| { Ok(agent.server(id)?.has_ended()) }
}

call! {
    Stop { id: usize } -> (), |agent| {
        agent.frozen.remove(&id);
        agent.samplers.remove(&id);
        if let Some(mut server) = agent.servers.remove(&id) {
            server.terminate(Duration::from_millis(300));
        }
        Ok(())
    }
}

call! {
    /// A server that never started has nothing to tell.
    PostMortem { id: usize } -> Option<Message>, |agent| {
        Ok(agent.servers.get_mut(&id).and_then(Server::post_mortem))
    }
}

call! {
    /// Checks the server's affinity and its interface, with `connections` open.
    Confirm { id: usize, connections: u64 } -> Result<(), Message>, |agent| {
        Ok(agent.server(id)?.confirm(connections))
    }
}

call! {
    /// Whether the server's own processes, and no others, are seen to listen on its port.
    HoldsPort { id: usize } -> bool, |agent| {
        let server = agent.server(id)?;
        let port = server.address.port();
        server.look_for_children();
        Ok(server.processes.listen_on(port) == Some(true) && !server.processes.share_port(port))
    }
}

call! {
    /// Begins to watch the server's children, which goes on beside other calls.
    WatchChildren { id: usize } -> (), |agent| {
        let (running, stop) = std::sync::mpsc::channel();
        let watch = agent.server(id)?.processes.watch_children(stop);
        agent.child_watch = Some((running, std::thread::Builder::new().spawn(watch)?));
        Ok(())
    }
}

call! {
    /// Ends that watch. The reply is whether it saw the CPU time of children being lost.
    LostChildren {} -> bool, |agent| {
        let watch = agent.child_watch.take().map(|(_running, watch)| watch);
        Ok(watch.is_some_and(|it| it.join().unwrap_or(false)))
    }
}

call! {
    Interface { id: usize } -> Option<String>, |agent| {
        Ok(agent.server(id)?.interface().map(Into::into))
    }
}

call! {
    /// The server must not be frozen.
    Read { id: usize, open_hardware_counters: bool } -> Reading, |agent| {
        let server = agent.server(id)?;
        if open_hardware_counters {
            server.open_hardware_counters();
        }
        Ok(server.read())
    }
}

call! {
    /// The server's resident bytes, and the kernel's.
    Memory { id: usize } -> (u64, u64), |agent| {
        let server = agent.server(id)?;
        server.look_for_children();
        Ok((server.resident_bytes(), machine::memory_bytes(&["Slab", "KernelStack", "PageTables"])))
    }
}

call! {
    /// A frozen server runs only in its own slices.
    Freeze { id: usize, frozen: bool } -> (), |agent| {
        if frozen && agent.frozen.insert(id) {
            agent.server(id)?.freeze();
        } else if !frozen && agent.frozen.remove(&id) {
            agent.server(id)?.thaw();
        }
        Ok(())
    }
}

call! {
    /// Each server's CPU in each of so many [`IDLE_STEP`]s.
    WatchIdle { ids: Vec<usize>, steps: usize } -> Vec<Vec<u64>>, |agent| {
        let mut before = CpuOf { ids: ids.clone() }.execute(agent)?;
        let mut used = vec![Vec::new(); ids.len()];
        for _ in (0..steps).take_while(|_| !interrupt::requested()) {
            sleep(IDLE_STEP);
            let now = CpuOf { ids: ids.clone() }.execute(agent)?;
            for ((used, now_ns), before_ns) in used.iter_mut().zip(now).zip(&mut before) {
                used.push(now_ns.saturating_sub(std::mem::replace(before_ns, now_ns)));
            }
        }
        Ok(used)
    }
}

call! {
    /// Waits for `delay`, and then until the servers have used no CPU for a while. The reply has
    /// each one's CPU so far, and whether it went quiet within `cap`.
    AwaitQuiet { ids: Vec<usize>, delay: Duration, cap: Duration } -> Vec<(u64, bool)>, |agent| {
        const QUIET_STEPS: u32 = 3;
        let (began, mut servers) = (Instant::now(), vec![(0, 0); ids.len()]);
        loop {
            for (&id, (cpu_ns, quiet_steps)) in ids.iter().zip(&mut servers) {
                let before_ns = std::mem::replace(cpu_ns, agent.server(id)?.cpu_time().server_ns);
                let idle = cpu_ns.saturating_sub(before_ns) < IDLE_STEP_CPU_NS;
                *quiet_steps = if idle { *quiet_steps + 1 } else { 0 };
            }
            let quiet = began.elapsed() > delay && servers.iter().all(|it| it.1 >= QUIET_STEPS);
            if quiet || began.elapsed() > delay + cap || interrupt::requested() {
                return Ok(servers.iter().map(|it| (it.0, it.1 >= QUIET_STEPS)).collect());
            }
            sleep(IDLE_STEP);
        }
    }
}
