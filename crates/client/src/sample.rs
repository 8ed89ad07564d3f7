//! What a server's replies are like, so that two builds can be seen to do the same work.

use onecore_model::message;
use onecore_model::private::Message;
use onecore_model::soak::Replies;
use serde::{Deserialize, Serialize};

use crate::protocol::{Checked, excerpt};

/// How much of a first reply is kept.
pub const BYTES_MAX: usize = 16 << 10;

/// The start of a first reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub quotation: Message,
    /// A digest of each key, if the reply holds a JSON object.
    keys: Vec<String>,
}

impl Sample {
    pub(crate) fn of(reply: &[u8]) -> Self {
        let head_end =
            memchr::memmem::find(reply, b"\r\n\r\n").filter(|_| reply.starts_with(b"HTTP/1."));
        let (head, body) = reply.split_at(head_end.map_or(0, |at| at + 4));
        Self::new(head.get(9..12), body)
    }

    pub(crate) fn new(status: Option<&[u8]>, body: &[u8]) -> Self {
        // A chunk's length may come first.
        let object = body.iter().take(16).position(|&byte| byte == b'{').map(|at| &body[at..]);
        let first = |text| serde_json::Deserializer::from_slice(text).into_iter().next()?.ok();
        let object: Option<serde_json::Map<_, _>> = object.and_then(first);
        let keys = object
            .iter()
            .flatten()
            .filter_map(|(key, _)| onecore_model::input::digest(key.as_bytes()).ok());
        let quotation = match status {
            Some(status) => message!["status ", excerpt(status), " and ", excerpt(body)],
            None => excerpt(body),
        };
        Self { quotation, keys: keys.collect() }
    }

    /// Whether both are JSON objects, with no key in common.
    pub fn has_other_keys_than(&self, other: &Self) -> bool {
        !self.keys.is_empty()
            && !other.keys.is_empty()
            && self.keys.iter().all(|key| !other.keys.contains(key))
    }
}

/// One connection's replies, by status and length.
#[derive(Default)]
pub struct Tally {
    pub replies: Replies,
    /// Of the reply that is coming in.
    status: u16,
    bytes: u64,
}

impl Tally {
    #[cold]
    pub fn add(&mut self, checked: Checked) {
        (self.status, self.bytes) = match checked.head {
            Some((status, body_bytes)) => (status, body_bytes.into()),
            None => (0, self.bytes + checked.used as u64),
        };
        if checked.whole {
            self.end_reply();
        }
    }

    pub fn end_reply(&mut self) {
        self.replies.add(self.status, std::mem::take(&mut self.bytes), 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_object_is_told_from_one_that_has_gained_a_field() {
        let sample =
            |body: &str| Sample::of(format!("HTTP/1.1 200 OK\r\nA: b\r\n\r\n{body}").as_bytes());
        let differs =
            |body| sample(body).has_other_keys_than(&sample("8\r\n{\"id\":1}\r\n0\r\n\r\n"));
        assert_eq!(
            [r#"{"error":"x"}"#, r#"{"id":2,"new":3}"#, "plain"].map(differs),
            [true, false, false]
        );
    }
}
