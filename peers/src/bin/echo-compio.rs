//! An echo server on compio's io_uring driver, or on its epoll driver.

use std::io;

use compio::BufResult;
use compio::buf::{IntoInner, IoBuf};
use compio::driver::{DriverType, ProactorBuilder};
use compio::io::{AsyncRead, AsyncWriteExt};
use compio::net::{TcpListener, TcpStream};
use compio::runtime::Runtime;
use onecore_peers::{ACCEPT_REST, Options, buffer, listener};

fn main() -> io::Result<()> {
    let options = Options::parse()?;
    // Enough entries that a turn over all connections is one system call.
    let mut proactor = ProactorBuilder::new();
    proactor.capacity(4096).coop_taskrun(true).taskrun_flag(true);
    proactor.driver_type(if options.epoll { DriverType::Poll } else { DriverType::IoUring });
    Runtime::builder().with_proactor(proactor).build()?.block_on(async {
        let listener = listener()?;
        listener.set_nonblocking(options.epoll)?;
        let listener = TcpListener::from_std(listener)?;
        loop {
            match listener.accept().await {
                Ok((stream, _)) => compio::runtime::spawn(echo(stream, options)).detach(),
                Err(_) => compio::time::sleep(ACCEPT_REST).await,
            }
        }
    })
}

async fn echo(mut stream: TcpStream, options: Options) -> io::Result<()> {
    let mut buffer = buffer();
    let start = buffer.len();
    loop {
        let BufResult(read, filled) = stream.read(buffer.slice(start..)).await;
        let end = start + read?;
        if end == start {
            return Ok(());
        }
        options.work(end - start);
        let BufResult(written, sent) =
            stream.write_all(filled.into_inner().slice(start..end)).await;
        written?;
        buffer = sent.into_inner();
    }
}
