//! Redis and memcached commands as people type them, and as they are sent.

use anyhow::{Context, bail, ensure};

use crate::mix::{Bytes, RawRequest, Reply, filled_len};

/// Commands in whose reply a null, or an empty list, means that nothing was found.
const REDIS_LOOKUPS: [&str; 13] = [
    "GET", "GETDEL", "GETEX", "MGET", "HGET", "HMGET", "HGETALL", "LINDEX", "LRANGE", "SMEMBERS",
    "ZSCORE", "ZRANGE", "JSON.GET",
];
const REDIS_STREAMS: [&str; 6] =
    ["SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE", "MONITOR", "SYNC", "PSYNC"];

/// Words as in a shell, with the escapes of `--send`.
pub fn redis(text: &str) -> anyhow::Result<RawRequest> {
    let text = text.trim().trim_end_matches(r"\r\n");
    // The splitting would take the backslashes for its own.
    let words = shell_words::split(
        &text.replace(r"\\", r"\x5c").replace("\\\"", r"\x22").replace('\\', "\0"),
    );
    let words = words.map_err(|error| anyhow::anyhow!("the command has a {error}"))?;
    let name = words.first().context("give a command, like 'GET key:{n}'")?.to_uppercase();
    ensure!(
        !REDIS_STREAMS.contains(&&*name),
        "{name} has no one reply to each request, so there are no round trips to count"
    );

    let mut send = format!("*{}\r\n", words.len()).into_bytes();
    for word in &words {
        let Bytes(bytes) = word.replace('\0', "\\").parse()?;
        send.extend([format!("${}\r\n", filled_len(&bytes)).as_bytes(), &bytes, b"\r\n"].concat());
    }
    Ok(RawRequest::new(send, Reply::Redis { lookup: REDIS_LOOKUPS.contains(&&*name) }))
}

/// A command of the text protocol, with any value after a line break.
pub fn memcached(text: &str) -> anyhow::Result<RawRequest> {
    let Bytes(bytes) = text.trim_start().parse()?;
    let bytes = bytes.strip_suffix(b"\r\n").unwrap_or(&bytes);
    let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
    let (line, value) = (parts.next().unwrap_or_default().trim_ascii_end(), parts.next());
    let words: Vec<_> = str::from_utf8(line)?.split_whitespace().collect();
    let name = words.first().context("give a command, like 'get key:{n}'")?.to_lowercase();
    let is_quiet = words.last() == Some(&"noreply")
        || (name.len() == 2 && words.iter().skip(2).any(|it| *it == "q"));
    ensure!(!is_quiet, "a request that may get no reply is no round trip; leave out noreply, or q");

    let (keys, length) = match &*name {
        "get" | "gets" => (words.len() - 1, None),
        "gat" | "gats" => (words.len().saturating_sub(2), None),
        "mg" => (1, None),
        "set" | "add" | "replace" | "append" | "prepend" | "cas" => (0, Some(words.get(4))),
        "ms" => (0, Some(words.get(2))),
        _ => (0, None),
    };
    match (length.map(|it| it.and_then(|it| it.parse::<usize>().ok())), value.map(filled_len)) {
        (None, None) => {}
        (Some(Some(said)), Some(found)) => ensure!(
            said == found,
            "the value has {found} bytes, and the command says {said}; correct that number"
        ),
        (Some(_), _) => {
            bail!(r"write the length and then the value, like 'set key:{{n}} 0 0 5\r\nvalue'")
        }
        (None, Some(_)) => bail!("give one command; repeat --memcached for more"),
    }
    let line = [name.as_bytes(), &line[name.len().min(line.len())..]].concat();
    let send = [&line[..]]
        .into_iter()
        .chain(value)
        .flat_map(|it| [it, b"\r\n"])
        .flatten()
        .copied()
        .collect();
    Ok(RawRequest::new(send, Reply::Memcached { keys: keys as u32 }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_allow_for_quotes_escapes_and_placeholders() {
        let sent = |it: anyhow::Result<RawRequest>| it.unwrap().send.to_string();
        assert_eq!(
            sent(redis(r#" set k:{n} "a b\n\\" '' "#)),
            r"*4\r\n$3\r\nset\r\n$8\r\nk:{n}\r\n$5\r\na b\n\\\r\n$0\r\n\r\n"
        );
        assert_eq!(redis(r"get k\r\n").unwrap(), redis("get k").unwrap());
        for text in [r"set k 0 0 17\r\n{seq}!", "SET k 0 0 17\n{seq}!\r\n"] {
            assert_eq!(sent(memcached(text)), r"set k 0 0 17\r\n{seq}!\r\n");
        }
        assert_eq!(memcached("get a b").unwrap().reply, Reply::Memcached { keys: 2 });
    }

    #[test]
    fn a_command_that_would_hang_is_refused() {
        assert!(["", "subscribe a", "get 'a"].iter().all(|it| redis(it).is_err()));
        let wrong = [
            "",
            "set k 0 0 5",
            r"set k 0 0 4\r\nvalue",
            "delete k noreply",
            "mg k v q",
            r"get a\r\nget b",
        ];
        assert!(wrong.iter().all(|it| memcached(it).is_err()));
    }
}
