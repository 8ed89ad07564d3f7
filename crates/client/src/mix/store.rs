//! Frames the replies of Redis and memcached, however their bytes are split. Both are lines, some
//! of which announce a value. A parser from a crate would want each reply whole in memory, and
//! would build values that nobody reads.

use std::mem::take;

use anyhow::{anyhow, ensure};
use onecore_model::message;
use onecore_model::mix::ERROR_REPLY;

use crate::protocol::{Checked, NotReady, excerpt};
use crate::response::BODY_BYTES_MAX;

const LINE_BYTES_MAX: usize = 64 << 10;
const DEPTH_MAX: usize = 128;

#[derive(Clone, Copy)]
pub enum Store {
    /// With `has_several`, each element of the reply is a lookup of its own.
    Redis {
        lookup: bool,
        has_several: bool,
    },
    Memcached {
        keys: u32,
    },
}

#[derive(Default)]
pub struct Reader {
    /// The start of a line that came in pieces.
    partial: Vec<u8>,
    position: Position,
}

#[derive(Default)]
struct Position {
    /// What is left of a value, with its line end.
    skip: usize,
    /// For each of Redis's aggregates that has begun, the elements that are still to come.
    open: Vec<u64>,
    /// How many of those lie outside a push or an attribute that has begun, and is no part of the reply.
    aside: Option<usize>,
    is_last_line: bool,
    found: u32,
    not_found: u32,
}

impl Store {
    #[inline]
    pub fn check(
        self,
        Reader { partial, position }: &mut Reader,
        all: &[u8],
    ) -> anyhow::Result<Checked> {
        let mut bytes = all;
        loop {
            let skipped = position.skip.min(bytes.len());
            (position.skip, bytes) = (position.skip - skipped, &bytes[skipped..]);
            if position.skip == 0 && position.is_last_line {
                return Ok(self.finish(position, all.len() - bytes.len()));
            }
            let Some(end) = memchr::memchr(b'\n', bytes) else {
                partial.extend_from_slice(bytes);
                ensure!(
                    partial.len() <= LINE_BYTES_MAX,
                    "a line of the reply is over the limit of 64 KiB"
                );
                return Ok(Checked::new(all.len(), false));
            };
            let mut line = &bytes[..end];
            if !partial.is_empty() {
                partial.extend_from_slice(line);
                line = partial;
            }
            match self {
                Self::Redis { has_several, .. } => {
                    position.redis(line.trim_ascii_end(), has_several.into())?
                }
                Self::Memcached { .. } => position.memcached(line.trim_ascii_end())?,
            }
            partial.clear();
            bytes = &bytes[end + 1..];
        }
    }

    #[inline]
    fn finish(self, position: &mut Position, used: usize) -> Checked {
        let (found, not_found) = (take(&mut position.found), take(&mut position.not_found));
        position.is_last_line = false;
        let (lookups, misses) = match self {
            Self::Redis { lookup: true, .. } => (found + not_found, not_found),
            Self::Redis { lookup: false, .. } => (0, 0),
            Self::Memcached { keys } => (keys, keys.saturating_sub(found)),
        };
        Checked { lookups, misses, ..Checked::new(used, true) }
    }
}

impl Position {
    /// RESP2 or RESP3. The values that count as found or not lie within `depth` aggregates.
    #[inline]
    fn redis(&mut self, line: &[u8], depth: usize) -> anyhow::Result<()> {
        let unknown = || anyhow!(message![excerpt(line), " is not Redis's protocol"]);
        let count = |digits| number(digits).map(u64::from).ok_or_else(unknown);
        let (elements, is_null) = match line {
            [b'-' | b'!', ..] if self.aside.is_none() => return Err(error_reply(line)),
            [b'_'] | [b'$' | b'*', b'-', b'1'] | [b'*' | b'~' | b'%', b'0'] => (0, true),
            [b'+' | b'-' | b':' | b',' | b'#' | b'(', ..] => (0, false),
            [b'$' | b'=' | b'!', length @ ..] => {
                self.skip_value(count(length)? as u32).map(|()| (0, false))?
            }
            [b'*' | b'~' | b'>', elements @ ..] => (count(elements)?, false),
            [b'%' | b'|', pairs @ ..] => (2 * count(pairs)?, false),
            _ => return Err(unknown()),
        };
        if matches!(line[0], b'>' | b'|') {
            // It is no element of what surrounds it, so it must not use one up.
            self.aside.get_or_insert(self.open.len());
            self.open.last_mut().into_iter().for_each(|left| *left += 1);
        } else if self.aside.is_none() && self.open.len() == depth {
            *(if is_null { &mut self.not_found } else { &mut self.found }) += 1;
        }
        self.open.last_mut().into_iter().for_each(|left| *left -= 1);
        self.open.push(elements);
        ensure!(self.open.len() <= DEPTH_MAX, "the reply is nested more than {DEPTH_MAX} deep");
        while self.open.pop_if(|left| *left == 0).is_some() {
            if self.aside.take_if(|outside| *outside == self.open.len()).is_some() {
                return Ok(());
            }
        }
        self.is_last_line = self.open.is_empty();
        Ok(())
    }

    #[inline]
    fn memcached(&mut self, line: &[u8]) -> anyhow::Result<()> {
        let unknown = || anyhow!(message![excerpt(line), " is not memcached's text protocol"]);
        let mut words = line.split(|&byte| byte == b' ');
        let first = words.next().unwrap_or_default();
        match first {
            b"VALUE" => self.value(words.nth(2).and_then(number).ok_or_else(unknown)?)?,
            b"VA" => self.value(words.next().and_then(number).ok_or_else(unknown)?)?,
            b"HD" => self.found += 1,
            b"ERROR" | b"CLIENT_ERROR" | b"SERVER_ERROR" => return Err(error_reply(line)),
            [_, ..] if first.iter().all(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b'_')) => {}
            _ => return Err(unknown()),
        }
        self.is_last_line = !matches!(first, b"VALUE" | b"STAT");
        Ok(())
    }

    #[inline]
    fn value(&mut self, bytes: u32) -> anyhow::Result<()> {
        self.found += 1;
        self.skip_value(bytes)
    }

    #[inline]
    fn skip_value(&mut self, bytes: u32) -> anyhow::Result<()> {
        ensure!(bytes as usize <= BODY_BYTES_MAX, "a value is over the limit of 256 MiB");
        self.skip = bytes as usize + 2;
        Ok(())
    }
}

#[inline]
fn number(digits: &[u8]) -> Option<u32> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Whether a reply in free form starts like an error of either protocol.
#[inline]
pub fn is_error(start: &[u8]) -> bool {
    let word =
        |text: &[u8]| text.iter().take_while(|it| it.is_ascii_uppercase() || **it == b'_').count();
    match start {
        [b'-', rest @ ..] => word(rest) >= 3 && matches!(rest.get(word(rest)), Some(b' ' | b'\r')),
        _ => {
            start.starts_with(b"ERROR\r\n")
                || matches!(&start[..word(start)], b"CLIENT_ERROR" | b"SERVER_ERROR")
        }
    }
}

#[cold]
pub fn error_reply(line: &[u8]) -> anyhow::Error {
    let problem = message![ERROR_REPLY, ", ", excerpt(line)];
    match line.split(|&byte| byte == b' ').next().unwrap_or_default() {
        b"-LOADING" | b"-BUSY" | b"-MASTERDOWN" | b"-CLUSTERDOWN" => NotReady(problem).into(),
        b"-NOAUTH" | b"-WRONGPASS" => {
            problem.and("; log in with --on-connect 'AUTH PASSWORD'").into()
        }
        _ => problem
            .and("; correct the request, or give that reply to --reply if you want it")
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_are_framed_and_their_misses_counted_under_any_split() {
        let [get, mget] =
            [false, true].map(|has_several| Store::Redis { lookup: true, has_several });
        let two_keys = Store::Memcached { keys: 2 };
        let cases = [
            (Store::Redis { lookup: false, has_several: false }, "+OK\r\n", (0, 0)),
            (get, "$7\r\n-ERR\r\n!\r\n", (1, 0)),
            (get, "$0\r\n\r\n", (1, 0)),
            (get, "$-1\r\n", (1, 1)),
            (get, "*0\r\n", (1, 1)),
            (get, "*3\r\n$1\r\na\r\n*2\r\n:1\r\n_\r\n%1\r\n+k\r\n,1.5\r\n", (1, 0)),
            (mget, "*3\r\n$1\r\na\r\n*2\r\n:1\r\n_\r\n_\r\n", (3, 1)),
            (get, ">2\r\n$4\r\ngone\r\n*1\r\n_\r\n>0\r\n$1\r\na\r\n", (1, 0)),
            (get, "|1\r\n+ttl\r\n%1\r\n+a\r\n:1\r\n_\r\n", (1, 1)),
            (mget, "*2\r\n_\r\n|1\r\n+ttl\r\n:9\r\n:1\r\n", (2, 1)),
            (two_keys, "VALUE a 0 5 9\r\nEND\r\n\r\nEND\r\n", (2, 1)),
            (two_keys, "END\r\n", (2, 2)),
            (Store::Memcached { keys: 1 }, "VA 2 f0\r\nhi\r\n", (1, 0)),
            (Store::Memcached { keys: 0 }, "STAT a 1\r\nEND\r\n", (0, 0)),
        ];
        let (mut rng, mut reader) = (fastrand::Rng::with_seed(1), Reader::default());
        for (store, reply, counts) in cases.into_iter().cycle().take(3000) {
            let (stream, most, mut at) = (format!("{reply}next\r\n"), rng.usize(1..30), 0);
            let last = loop {
                let checked = store
                    .check(&mut reader, &stream.as_bytes()[at..stream.len().min(at + most)])
                    .unwrap();
                at += checked.used;
                if checked.whole {
                    break checked;
                }
            };
            assert_eq!((at, (last.lookups, last.misses)), (reply.len(), counts), "{reply}");
        }
    }

    #[test]
    fn an_error_is_never_a_reply_even_within_a_list() {
        let check = |store: Store, reply: &str| {
            store.check(&mut Reader::default(), reply.as_bytes()).unwrap_err()
        };
        let (redis, memcached) =
            (Store::Redis { lookup: false, has_several: false }, Store::Memcached { keys: 0 });
        let error = onecore_model::private::Message::of(&check(redis, "*2\r\n+OK\r\n-ERR no\r\n"));
        assert!(error.reveal(&Default::default()).contains("`-ERR no`"));
        assert!(check(redis, "-LOADING data\r\n").is::<NotReady>());
        assert!(check(memcached, "SERVER_ERROR too large\r\n").to_string().contains(ERROR_REPLY));
        assert!(
            [redis, memcached]
                .iter()
                .all(|&it| check(it, "HTTP/1.1 400\r\n").to_string().contains("is not"))
        );
        assert_eq!(
            ["-NOAUTH x", "ERROR\r\n", "-12\r\n", "ERRORS: 0"].map(|it| is_error(it.as_bytes())),
            [true, true, false, false]
        );
    }
}
