//! An echo server on tokio's current-thread runtime.

use std::io;

use onecore_peers::{ACCEPT_REST, Options, buffer, listener};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

fn main() -> io::Result<()> {
    let options = Options::parse_for("epoll")?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = listener()?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(echo(stream, options))),
                Err(_) => tokio::time::sleep(ACCEPT_REST).await,
            }
        }
    })
}

async fn echo(mut stream: TcpStream, options: Options) -> io::Result<()> {
    let mut buffer = buffer();
    let start = buffer.len();
    while stream.read_buf(&mut buffer).await? > 0 {
        options.work(buffer.len() - start);
        stream.write_all(&buffer[start..]).await?;
        buffer.truncate(start);
    }
    Ok(())
}
