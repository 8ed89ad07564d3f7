//! The check of one stream's reply, which is that of HTTP/1.1 and for gRPC some more.

use anyhow::ensure;
use onecore_http_proto::reply::{Coding, Head};

use super::{Call, grpc};
use crate::response::{BodyCheck, Expected, refusal};

#[derive(Default)]
pub struct Reply {
    /// 0 until any field has come.
    pub status: u16,
    length: Option<u64>,
    coding: Coding,
    has_head: bool,
    /// What is wrong with the head. It is told once the start of the body can be shown with it.
    wrong_head: Option<anyhow::Error>,
    pub body: BodyCheck,
    grpc: grpc::Reply,
    pub is_whole: bool,
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

impl Reply {
    /// Makes it ready for another stream, and keeps its memory.
    #[inline]
    pub fn reset(&mut self) {
        self.body.reset();
        *self = Self { body: std::mem::take(&mut self.body), ..Self::default() };
    }

    #[inline]
    pub fn field(&mut self, name: &[u8], value: &[u8]) {
        match name {
            b":status" => self.status = number(value).unwrap_or(0),
            b"content-length" => self.length = number(value),
            b"content-encoding" => self.coding = self.coding.then(value),
            b"grpc-status" => self.grpc.status = Some(number(value).unwrap_or(u32::MAX)),
            b"grpc-message" => self.grpc.message = value.into(),
            _ => {}
        }
    }

    /// After an interim head, the final one, or the trailers.
    #[inline]
    pub fn fields_end(&mut self, call: &Call) {
        if self.status < 200 || std::mem::replace(&mut self.has_head, true) {
            return;
        }
        let has_own_length = !call.response.head_only() && !call.is_grpc && self.status != 304;
        let Self { status, coding, .. } = *self;
        let length = self.length.filter(|_| has_own_length);
        let head = Head { status, body: None, length, coding, closes: false };
        self.wrong_head = call.response.head(&head).err();
        self.body.begin(&head);
    }

    #[inline]
    pub fn data(&mut self, call: &Call, data: &[u8]) -> anyhow::Result<()> {
        self.check_head(data)?;
        let data = if call.is_grpc { self.grpc.unframe(data)? } else { data };
        self.body.data(&*call.response, data)
    }

    #[inline]
    pub fn end(&mut self, call: &Call) -> anyhow::Result<()> {
        ensure!(self.has_head, "the reply ended with no status");
        if call.is_grpc && (self.wrong_head.is_none() || self.grpc.status.is_some()) {
            self.grpc.end()?;
        }
        self.check_head(&[])?;
        self.is_whole = true;
        self.body.end(&*call.response)
    }

    #[inline]
    pub fn check_head(&mut self, body: &[u8]) -> anyhow::Result<()> {
        self.wrong_head.take().map_or(Ok(()), |problem| Err(refusal(problem, self.status, body)))
    }
}
