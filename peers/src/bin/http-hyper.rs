//! `GET /plaintext` and `POST /echo` on hyper, with tokio's current-thread runtime.

use std::io;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use onecore_peers::{ACCEPT_REST, Options, listener};
use tokio::net::TcpListener;

const BODY_BYTES_MAX: usize = 16 << 20;

fn main() -> io::Result<()> {
    let options = Options::parse_for("epoll")?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = listener()?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        let mut http = http1::Builder::new();
        http.pipeline_flush(true);
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(http.serve_connection(
                    TokioIo::new(stream),
                    service_fn(move |request| answer(request, options)),
                ))),
                Err(_) => tokio::time::sleep(ACCEPT_REST).await,
            }
        }
    })
}

async fn answer(
    request: Request<Incoming>,
    options: Options,
) -> Result<Response<Full<Bytes>>, Box<dyn std::error::Error + Send + Sync>> {
    options.work(1);
    let (status, kind, body) = match (request.method(), request.uri().path()) {
        (&Method::GET, "/plaintext") => {
            (StatusCode::OK, "text/plain", Bytes::from_static(b"Hello, World!"))
        }
        (&Method::POST, "/echo") => {
            let body = Limited::new(request.into_body(), BODY_BYTES_MAX).collect().await?;
            (StatusCode::OK, "application/octet-stream", body.to_bytes())
        }
        _ => (StatusCode::NOT_FOUND, "text/plain", Bytes::new()),
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}
