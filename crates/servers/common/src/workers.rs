//! A server from start to stop: one pinned loop for each CPU, between a `ready` and a `stopped` line.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use onecore_linux::{cgroup, cpu, limits};
use onecore_model::exit;
use onecore_model::status::{Counters, Settings, Status};
use onecore_model::units::CpuList;

use crate::control::{Control, announce, with_process_counters};
use crate::listener;

/// How long the first line and the last wait for room in a pipe.
const STDOUT_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
pub struct ServerArgs {
    /// Where to listen, IPv4 or IPv6; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:7777", value_parser = address)]
    listen: SocketAddr,
    /// The CPUs to run on, each with a pinned loop of its own [default: the first allowed]
    #[arg(long, value_name = "LIST")]
    cpus: Option<CpuList>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    found.ok_or("write an address and a port, like 127.0.0.1:7777 or [::1]:0")
}

/// What one loop is given. Workers share nothing.
pub struct Worker {
    /// In blocking mode.
    pub listener: TcpListener,
    /// How many connections can wait at the listener.
    pub backlog: u32,
    pub control: Control,
    /// How many workers there are, for sharing out what is limited for the whole process.
    pub count: usize,
}

/// One way of serving connections. It is built and run on its own pinned thread.
pub trait EventLoop {
    /// Serves until [`Control::answer`] says to stop.
    fn run(self) -> anyhow::Result<Counters>;
}

/// Runs a server to its end. `settings` are the server's own, for the `ready` line.
pub fn run<L: EventLoop>(
    args: &ServerArgs,
    mut settings: Settings,
    build: impl Fn(Worker) -> anyhow::Result<L> + Sync,
) -> anyhow::Result<()> {
    let cpus = chosen_cpus(args)?;
    let descriptors = limits::raise_descriptors();
    let backlog = listener::backlog();
    let listeners = listener::bind(args.listen, cpus.len())?;
    let listen = listeners[0].local_addr()?;
    settings.extend([
        ("cpus".into(), cpus.0.clone().into()),
        ("backlog".into(), backlog.into()),
        ("descriptor_limit".into(), descriptors.into()),
        ("tcp_nodelay".into(), true.into()),
    ]);
    let ready = Status::Ready { listen, pid: std::process::id(), settings };

    let mut workers = Vec::new();
    for (index, listener) in listeners.into_iter().enumerate() {
        let control = Control::new(index).context("cannot watch for signals; raise `ulimit -n`")?;
        workers.push((cpus[index], Worker { listener, backlog, control, count: cpus.len() }));
    }
    let pinned = |(cpu, worker): (usize, Worker)| {
        cpu::pin(&[cpu]).with_context(|| format!("cannot pin to CPU {cpu}"))?;
        build(worker)
    };
    let mut workers = run_all(workers, &pinned, &ready)?;
    workers[0] = with_process_counters(0, std::mem::take(&mut workers[0]));
    announce(&Status::Stopped { counters: workers.iter().sum(), workers }, STDOUT_WAIT)
}

fn chosen_cpus(args: &ServerArgs) -> anyhow::Result<CpuList> {
    let allowed = cpu::allowed()?;
    let cpus = args.cpus.clone().unwrap_or_else(|| CpuList(allowed[..1].to_vec()));
    cpus.check("--cpus", &allowed)?;
    if let Some(quota) = cgroup::Quota::find().filter(|quota| quota.cpus < cpus.len() as f64) {
        exit::note(format_args!(
            "warning: a cgroup quota of {:.2} CPUs will freeze this server under load; raise it",
            quota.cpus
        ));
    }
    Ok(cpus)
}

/// The first worker runs on the calling thread: once a process has a second thread, every
/// system call on a descriptor pays for an atomic reference count.
fn run_all<W: Send, L: EventLoop>(
    mut workers: Vec<W>,
    build: &(impl Fn(W) -> anyhow::Result<L> + Sync),
    ready: &Status,
) -> anyhow::Result<Vec<Counters>> {
    let others = workers.split_off(1);
    let (built, all_built) = mpsc::channel();
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for worker in others {
            let built = built.clone();
            let body = move || {
                let event_loop = build(worker);
                let _ = built.send(event_loop.is_ok());
                stop_all_on_error(event_loop.and_then(L::run))
            };
            let thread = thread::Builder::new().spawn_scoped(scope, body);
            threads.push(stop_all_on_error(thread.context("cannot start a worker's thread"))?);
        }
        let first = build(workers.remove(0)).and_then(|event_loop| {
            if all_built.iter().take(threads.len()).all(|ok| ok) {
                announce(ready, STDOUT_WAIT)?;
            }
            event_loop.run()
        });
        let others = threads.into_iter().map(|thread| thread.join().expect("a worker panicked"));
        [stop_all_on_error(first)].into_iter().chain(others).collect()
    })
}

fn stop_all_on_error<T>(result: anyhow::Result<T>) -> anyhow::Result<T> {
    if result.is_err() {
        let _ = signal_hook::low_level::raise(signal_hook::consts::SIGTERM);
    }
    result
}
