//! An echo server on monoio's io_uring driver.

use std::io;

use monoio::buf::{IoBuf, IoBufMut};
use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::{TcpListener, TcpStream};
use monoio::{IoUringDriver, RuntimeBuilder};
use onecore_peers::{ACCEPT_REST, buffer, listener};

fn main() -> io::Result<()> {
    // Enough entries that a turn over all connections is one system call.
    RuntimeBuilder::<IoUringDriver>::new().with_entries(4096).enable_timer().build()?.block_on(
        async {
            let listener = TcpListener::from_std(listener()?)?;
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(monoio::spawn(echo(stream))),
                    Err(_) => monoio::time::sleep(ACCEPT_REST).await,
                }
            }
        },
    )
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    let mut buffer = buffer();
    let start = buffer.len();
    loop {
        let (read, filled) = stream.read(buffer.slice_mut(start..)).await;
        let end = start + read?;
        if end == start {
            return Ok(());
        }
        let (written, sent) = stream.write_all(filled.into_inner().slice(start..end)).await;
        written?;
        buffer = sent.into_inner();
    }
}
