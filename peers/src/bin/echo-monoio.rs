//! An echo server on monoio's io_uring driver, or on its epoll driver.

use std::io;

use monoio::buf::{IoBuf, IoBufMut};
use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::{TcpListener, TcpStream};
use monoio::{IoUringDriver, LegacyDriver, RuntimeBuilder};
use onecore_peers::{ACCEPT_REST, Options, buffer, listener};

/// Enough that a turn over all connections is one system call.
const ENTRIES: u32 = 4096;

fn main() -> io::Result<()> {
    let options = Options::parse()?;
    if options.epoll {
        RuntimeBuilder::<LegacyDriver>::new()
            .with_entries(ENTRIES)
            .enable_timer()
            .build()?
            .block_on(serve(options))
    } else {
        RuntimeBuilder::<IoUringDriver>::new()
            .with_entries(ENTRIES)
            .enable_timer()
            .build()?
            .block_on(serve(options))
    }
}

async fn serve(options: Options) -> io::Result<()> {
    let listener = listener()?;
    listener.set_nonblocking(options.epoll)?;
    let listener = TcpListener::from_std(listener)?;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(monoio::spawn(echo(stream, options))),
            Err(_) => monoio::time::sleep(ACCEPT_REST).await,
        }
    }
}

async fn echo(mut stream: TcpStream, options: Options) -> io::Result<()> {
    let mut buffer = buffer();
    let start = buffer.len();
    loop {
        let (read, filled) = stream.read(buffer.slice_mut(start..)).await;
        let end = start + read?;
        if end == start {
            return Ok(());
        }
        options.work(end - start);
        let (written, sent) = stream.write_all(filled.into_inner().slice(start..end)).await;
        written?;
        buffer = sent.into_inner();
    }
}
