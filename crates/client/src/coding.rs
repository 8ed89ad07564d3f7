//! Unpacks a body that has a `Content-Encoding`, so that its text can be checked.

use std::io::Read;

use anyhow::{anyhow, bail, ensure};
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use onecore_http_proto::reply::Coding;

use crate::response::BODY_BYTES_MAX;

pub fn decode(coding: Coding, packed: &[u8]) -> anyhow::Result<Vec<u8>> {
    let damaged = |error: &dyn std::fmt::Display| {
        anyhow!("the body is not what its Content-Encoding says: {error}")
    };
    let decoder: Box<dyn Read> = match coding {
        Coding::Identity => Box::new(packed),
        Coding::Gzip => Box::new(MultiGzDecoder::new(packed)),
        // Some servers leave out zlib's header, and browsers accept that.
        Coding::Deflate if packed.first().is_some_and(|byte| byte & 0xf != 8) => {
            Box::new(DeflateDecoder::new(packed))
        }
        Coding::Deflate => Box::new(ZlibDecoder::new(packed)),
        Coding::Brotli => Box::new(brotli_decompressor::Decompressor::new(packed, 4096)),
        Coding::Zstd => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(packed).map_err(|it| damaged(&it))?)
        }
        Coding::Other => bail!(
            "the body's Content-Encoding is not one of gzip, deflate, br and zstd, so it cannot be checked; use --expect-body any"
        ),
    };
    let mut body = Vec::new();
    decoder.take(BODY_BYTES_MAX as u64 + 1).read_to_end(&mut body).map_err(|it| damaged(&it))?;
    ensure!(body.len() <= BODY_BYTES_MAX, "the unpacked body is over the limit of 256 MiB");
    Ok(body)
}
