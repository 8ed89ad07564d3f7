//! A request's target and authority, and the items of a field's list.

use percent_encoding::percent_decode;

/// A request's target, in parts.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// Given only in the absolute form.
    pub authority: Option<&'a str>,
    /// It starts with a slash.
    pub path: &'a str,
    /// With its `?`, or empty.
    pub query: &'a str,
}

impl<'a> Target<'a> {
    #[inline]
    pub fn of(target: &'a str) -> Option<Self> {
        // A request has no fragment, and servers disagree on where one that does ends.
        if target.contains('#') {
            return None;
        }
        let (path, query) =
            target.split_at(target.bytes().position(|byte| byte == b'?').unwrap_or(target.len()));
        if path.starts_with('/') {
            return Some(Self { authority: None, path, query });
        }
        let rest = path.split_once("://")?.1;
        let (authority, path) = rest.find('/').map_or((rest, "/"), |at| rest.split_at(at));
        is_authority(authority.as_bytes()).then_some(Self {
            authority: Some(authority),
            path,
            query,
        })
    }

    /// Whether an upstream could read a segment of the path as `..`.
    pub fn may_leave_its_prefix(&self) -> bool {
        is_dot_dot_in(self.path.as_bytes(), 3)
    }
}

/// Some servers decode a path more than once, end it at a `?` or a NUL, or trim its segments.
fn is_dot_dot_in(path: &[u8], decodings_left: u32) -> bool {
    if path.contains(&b'%') && decodings_left > 0 {
        return is_dot_dot_in(&Vec::from_iter(percent_decode(path)), decodings_left - 1);
    }
    path.split(|byte| b"/\\;?#\0".contains(byte)).any(|segment| segment.trim_ascii() == b"..")
}

/// A host and perhaps a port, as in a URL.
pub fn is_authority(value: &[u8]) -> bool {
    let is_plain = |byte: &u8| {
        byte.is_ascii_alphanumeric()
            || matches!(byte, b'$'..=b'.' | b'!' | b';' | b'=' | b'_' | b'~')
    };
    let rest = match value {
        [b'[', inside @ ..] => {
            match inside.iter().position(|byte| !is_plain(byte) && *byte != b':') {
                Some(end) if inside[end] == b']' => &inside[end + 1..],
                _ => return false,
            }
        }
        _ => &value[value.iter().take_while(|byte| is_plain(byte)).count()..],
    };
    rest.strip_prefix(b":").map_or(rest.is_empty(), |port| port.iter().all(u8::is_ascii_digit))
}

pub fn items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}
