//! Redis and memcached commands as people type them, and as they are sent.

use anyhow::{Context, bail, ensure};

use crate::mix::{Bytes, RawRequest, Reply, filled_len};

/// Commands in whose reply a null, or an empty list, means that nothing was found.
const REDIS_LOOKUPS: &str = "GET GETDEL GETEX DUMP RANDOMKEY KEYS SORT SORT_RO JSON.GET \
    HGET HGETALL HKEYS HVALS HRANDFIELD LINDEX LPOS LRANGE LPOP RPOP LMPOP LMOVE RPOPLPUSH BLPOP \
    BRPOP BLMPOP BLMOVE BRPOPLPUSH SMEMBERS SPOP SRANDMEMBER SINTER SUNION SDIFF ZSCORE ZRANK \
    ZREVRANK ZRANGE ZREVRANGE ZRANGEBYSCORE ZREVRANGEBYSCORE ZRANGEBYLEX ZREVRANGEBYLEX ZRANDMEMBER \
    ZINTER ZUNION ZDIFF ZPOPMIN ZPOPMAX ZMPOP BZPOPMIN BZPOPMAX BZMPOP XRANGE XREVRANGE XREAD \
    XREADGROUP GEODIST GEOSEARCH GEORADIUS GEORADIUSBYMEMBER";
/// Those whose reply is a list, with such a value for each key or field.
const REDIS_LOOKUPS_OF_SEVERAL: &str = "MGET HMGET HGETDEL HGETEX ZMSCORE GEOPOS GEOHASH JSON.MGET";
const REDIS_STREAMS: [&str; 6] =
    ["SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE", "MONITOR", "SYNC", "PSYNC"];

fn is_among(names: &str, name: &[u8]) -> bool {
    names.split(' ').any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

/// `sent` is a command as [`redis`] encodes it.
pub fn looks_up_several(sent: &[u8]) -> bool {
    let name = sent.split(|&byte| byte == b'\n').nth(2).unwrap_or_default();
    is_among(REDIS_LOOKUPS_OF_SEVERAL, name.trim_ascii_end())
}

/// Splits a line as redis-cli does. A backslash escapes only within quotes.
fn redis_words(mut rest: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    while let start @ [_, ..] = rest.trim_ascii_start() {
        let bare = start.iter().take_while(|it| !it.is_ascii_whitespace() && !b"\"'".contains(it));
        let mut word = Vec::from_iter(bare.copied());
        rest = &start[word.len()..];
        if let [quote @ (b'"' | b'\''), within @ ..] = rest {
            rest = unquote(*quote, within, &mut word)?;
            ensure!(
                rest.first().is_none_or(u8::is_ascii_whitespace),
                "as in redis-cli, a space must follow a closing quote; put a value that has quotes, such as JSON, in single ones"
            );
        }
        words.push(word);
    }
    Ok(words)
}

/// Adds the text up to the closing `quote` to `word`, and returns what follows that.
fn unquote<'a>(quote: u8, mut rest: &'a [u8], word: &mut Vec<u8>) -> anyhow::Result<&'a [u8]> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|it| it as u8);
    loop {
        let (byte, after) = match (quote, rest) {
            (_, []) => bail!("the command has a missing closing quote"),
            (b'"', [b'\\', b'x', high, low, after @ ..]) if hex(high).and(hex(low)).is_some() => {
                (hex(high).unwrap_or(0) << 4 | hex(low).unwrap_or(0), after)
            }
            (b'"', [b'\\', letter, after @ ..]) => {
                let control = b"nrtba".iter().position(|it| it == letter);
                (control.map_or(*letter, |at| b"\n\r\t\x08\x07"[at]), after)
            }
            (b'\'', [b'\\', b'\'', after @ ..]) => (quote, after),
            (_, [byte, after @ ..]) if *byte == quote => return Ok(after),
            (_, [byte, after @ ..]) => (*byte, after),
        };
        word.push(byte);
        rest = after;
    }
}

pub fn redis(text: &str) -> anyhow::Result<RawRequest> {
    redis_line(text.trim().trim_end_matches(r"\r\n").as_bytes())
}

pub fn redis_line(line: &[u8]) -> anyhow::Result<RawRequest> {
    let words = redis_words(line)?;
    let name = words.first().context("give a command, like 'GET key:{n}'")?;
    let name = String::from_utf8_lossy(name).to_uppercase();
    ensure!(
        !REDIS_STREAMS.contains(&&*name),
        "{name} has no one reply to each request, so there are no round trips to count"
    );

    let mut send = format!("*{}\r\n", words.len()).into_bytes();
    for word in &words {
        send.extend([format!("${}\r\n", filled_len(word)).as_bytes(), word, b"\r\n"].concat());
    }
    let lookup = is_among(REDIS_LOOKUPS, name.as_bytes()) || looks_up_several(&send);
    Ok(RawRequest::new(send, Reply::Redis { lookup }))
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
    fn a_command_is_split_as_redis_cli_splits_it() {
        let words = redis_words(br#" #fff a\nb c"d \x41\q" '{"a":"\n\'"}' {1,2} "#).unwrap();
        let words = Vec::from_iter(words.iter().map(|word| str::from_utf8(word).unwrap()));
        assert_eq!(words, ["#fff", r"a\nb", "cd Aq", r#"{"a":"\n'"}"#, "{1,2}"]);
        assert!(redis(r#"SET k {"a":1}"#).unwrap_err().to_string().contains("such as JSON"));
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
