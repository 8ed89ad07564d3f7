//! `http-serve`: its command line, which chooses one of two loops.

mod epoll;
mod uring;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use onecore_http_proto::{Config, HEAD_BYTES_MAX, Proxy, Service};
use onecore_linux::files::{Root, Storage};
use onecore_model::exit::{self, unsupported, usage};
use onecore_model::status::Settings;
use onecore_model::units;
use onecore_server_common::{ServerArgs, Work};

use self::epoll::Files;

/// An HTTP/1.1 server on epoll or io_uring: GET /plaintext, POST /echo, files, and a proxy
#[derive(Debug, clap::Parser)]
#[command(
    name = "http-serve",
    version,
    after_help = "\
Examples:
  http-serve --backend uring
  http-serve --backend epoll --files pool --root ./site --listen 127.0.0.1:8080
  http-serve --root ./site --upstream 127.0.0.1:3000 --proxy-prefix /api/"
)]
pub struct Args {
    #[arg(long, default_value = "auto")]
    backend: Backend,
    /// Serve the files beneath this folder
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// How the epoll backend reads files [default: sendfile]
    #[arg(long)]
    files: Option<Files>,
    /// Relay some requests to this server
    #[arg(long, value_name = "HOST:PORT", value_parser = onecore_linux::address::resolve)]
    upstream: Option<SocketAddr>,
    /// Those whose path starts with this [default: /]
    #[arg(long, value_name = "PATH", requires = "upstream", value_parser = prefix)]
    proxy_prefix: Option<String>,
    /// The most that all bodies, and their unsent echoes, may hold together; beyond it, 503 [default: 256MiB, or --body-limit]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    body_total: Option<u64>,
    /// The largest request body, up to 1GiB; a larger one gets 413
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = units::size)]
    body_limit: u64,
    /// Close a connection that makes no progress for this long; mid-request, with 408
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = units::positive_duration)]
    idle_timeout: Duration,
    /// CPU time to burn for every request, up to 100ms
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = units::work)]
    work: Duration,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Backend {
    Epoll,
    Uring,
    /// io_uring where it can be used; otherwise epoll, with a warning
    Auto,
}

fn prefix(text: &str) -> Result<String, &'static str> {
    let is_path =
        text.starts_with('/') && text.bytes().all(|it| it.is_ascii_graphic() && it != b'?');
    if is_path { Ok(text.into()) } else { Err("write it like /api/, percent-encoded") }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if args.backend == Backend::Uring && args.files.is_some() {
        return Err(usage(
            "--files is for the epoll backend; io_uring reads files through its ring",
        ));
    }
    if args.body_limit > 1 << 30 {
        return Err(usage("--body-limit is over the limit of 1GiB; bodies are held in memory"));
    }
    let root = args.root.as_deref().map(open_root).transpose()?;
    let config = Config { serves_files: root.is_some(), body_bytes_max: args.body_limit };
    let proxy = args.upstream.map(|upstream| Proxy {
        upstream,
        prefix: args.proxy_prefix.clone().unwrap_or("/".into()),
    });
    let body_total = args.body_total.unwrap_or(args.body_limit.max(256 << 20));
    let service = Arc::new(Service::new(proxy, body_total));
    let storage = root.as_deref().map(Root::storage).transpose()?;
    let mut settings = Settings::from_iter([
        ("work_ns".into(), (args.work.as_nanos() as u64).into()),
        ("body_bytes_total".into(), body_total.into()),
        ("proxy_prefix".into(), service.proxy.as_ref().map(|it| it.prefix.clone()).into()),
        ("head_bytes_max".into(), HEAD_BYTES_MAX.into()),
        ("body_bytes_max".into(), args.body_limit.into()),
        ("idle_timeout_ms".into(), (args.idle_timeout.as_millis() as u64).into()),
    ]);
    let mut describe = |backend: &str, model: &str, files: &str| {
        settings.extend(
            [("backend", backend), ("model", model), ("files", files)]
                .map(|(key, value)| (key.into(), value.into())),
        );
    };

    match (args.backend != Backend::Epoll).then(uring::check_support) {
        Some(Ok(incremental)) => {
            describe("uring", "io_uring", "ring");
            let hybrid = storage.map(|it| match it {
                Storage::Device => "sendfile on the loop for cached files over 8 KiB",
                Storage::Memory | Storage::Overlay => {
                    "ordinary calls on the loop for all files on this filesystem"
                }
            });
            settings.insert("hybrid".into(), hybrid.into());
            settings.insert("incremental_buffers".into(), incremental.into());
            onecore_server_common::run(&args.server, settings, |worker| {
                uring::Server::new(
                    worker,
                    config,
                    root.clone(),
                    service.clone(),
                    incremental,
                    args.idle_timeout,
                    Work::new(args.work, 1),
                )
            })
        }
        Some(Err(refusal)) if args.backend == Backend::Uring => Err(refusal),
        other => {
            let files = args.files.unwrap_or(Files::Sendfile);
            describe("epoll", "epoll", files.into());
            if let Some(Err(refusal)) = other {
                exit::note(format_args!("warning: falling back to epoll, because {refusal}"));
                settings.insert("fell_back_because".into(), refusal.to_string().into());
            }
            onecore_server_common::run(&args.server, settings, |worker| {
                Ok(epoll::Server::new(
                    worker,
                    config,
                    root.clone(),
                    service.clone(),
                    files,
                    args.idle_timeout,
                    Work::new(args.work, 1),
                )?)
            })
        }
    }
}

fn open_root(folder: &std::path::Path) -> anyhow::Result<Arc<Root>> {
    Root::new(folder).map(Arc::new).map_err(|error| match error.kind() {
        std::io::ErrorKind::Unsupported => unsupported(
            "serving files needs openat2 (ENOSYS), from Linux 5.6; upgrade, or leave out --root",
        ),
        _ => usage(format!("cannot open {}: {error}; --root must name a folder", folder.display())),
    })
}
