//! An echo server on compio's io_uring driver.

use std::io;

use compio::BufResult;
use compio::buf::{IntoInner, IoBuf};
use compio::driver::ProactorBuilder;
use compio::io::{AsyncRead, AsyncWriteExt};
use compio::net::{TcpListener, TcpStream};
use compio::runtime::Runtime;
use onecore_peers::{ACCEPT_REST, buffer, listener};

fn main() -> io::Result<()> {
    // Enough entries that a turn over all connections is one system call.
    let mut proactor = ProactorBuilder::new();
    proactor.capacity(4096).coop_taskrun(true).taskrun_flag(true);
    Runtime::builder().with_proactor(proactor).build()?.block_on(async {
        let listener = TcpListener::from_std(listener()?)?;
        loop {
            match listener.accept().await {
                Ok((stream, _)) => compio::runtime::spawn(echo(stream)).detach(),
                Err(_) => compio::time::sleep(ACCEPT_REST).await,
            }
        }
    })
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    let mut buffer = buffer();
    let start = buffer.len();
    loop {
        let BufResult(read, filled) = stream.read(buffer.slice(start..)).await;
        let end = start + read?;
        if end == start {
            return Ok(());
        }
        let BufResult(written, sent) =
            stream.write_all(filled.into_inner().slice(start..end)).await;
        written?;
        buffer = sent.into_inner();
    }
}
