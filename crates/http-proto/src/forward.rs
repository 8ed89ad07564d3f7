//! Writes a message for the next hop.

use std::io::Write;

use httparse::Header;

use crate::Proxy;
use crate::target::{Target, items};

/// The fields that are for the next hop too. Those that frame the body are written anew.
pub fn end_to_end<'a>(fields: &'a [Header<'a>]) -> impl Iterator<Item = &'a Header<'a>> {
    const HOP_BY_HOP: [&str; 10] = [
        "connection",
        "content-length",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ];
    let options = fields.iter().filter(|it| it.name.eq_ignore_ascii_case("connection"));
    let has_options = options.clone().next().is_some();
    fields.iter().filter(move |Header { name, .. }| {
        let mut named = options.clone().flat_map(|it| items(it.value));
        !(HOP_BY_HOP.iter().any(|it| name.eq_ignore_ascii_case(it))
            || has_options && named.any(|it| it.eq_ignore_ascii_case(name.as_bytes())))
    })
}

#[inline]
pub fn write(out: &mut Vec<u8>, parts: &[&[u8]]) {
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

#[inline]
pub fn write_field(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    write(out, &[b"\r\n", name.as_bytes(), b": ", value]);
}

pub fn write_framing(out: &mut Vec<u8>, chunked: bool, length: Option<u64>) {
    if chunked {
        write_field(out, "Transfer-Encoding", b"chunked");
    } else if let Some(length) = length {
        write_field(out, "Content-Length", itoa::Buffer::new().format(length).as_bytes());
    }
}

#[inline]
pub fn write_data(out: &mut Vec<u8>, chunked: bool, data: &[u8]) {
    if !chunked {
        out.extend_from_slice(data);
    } else if !data.is_empty() {
        write!(out, "{:x}\r\n", data.len()).expect("a Vec takes any write");
        write(out, &[data, b"\r\n"]);
    }
}

pub fn write_request(
    request: &httparse::Request<'_, '_>,
    target: Target<'_>,
    proxy: &Proxy,
    chunked: bool,
    length: Option<u64>,
    forwards_left: Option<u64>,
    out: &mut Vec<u8>,
) {
    let method = request.method.unwrap_or_default();
    write(out, &[method, " ", target.path, target.query, " HTTP/1.1"].map(str::as_bytes));
    let given = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case("host"));
    match target.authority.map(str::as_bytes).or(given.map(|it| it.value)) {
        Some(host) => write_field(out, "Host", host),
        None => write_field(out, "Host", proxy.upstream.to_string().as_bytes()),
    }
    // We meet the expectation ourselves.
    let is_ours = |name: &str| {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        is("host") || is("expect") || (forwards_left.is_some() && is("max-forwards"))
    };
    end_to_end(request.headers)
        .filter(|it| !is_ours(it.name))
        .for_each(|it| write_field(out, it.name, it.value));
    write_field(
        out,
        "Via",
        if request.version == Some(0) { b"1.0 onecore" } else { b"1.1 onecore" },
    );
    if let Some(left) = forwards_left {
        write_field(out, "Max-Forwards", itoa::Buffer::new().format(left).as_bytes());
    }
    write_framing(out, chunked, length);
    out.extend_from_slice(b"\r\n\r\n");
}
