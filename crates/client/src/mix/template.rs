//! Bytes with places for `{n}` and `{seq}`. Each place has a fixed width, so nothing moves when it
//! is filled in.

use onecore_model::mix::{KEY, KEY_DIGITS, SEQ, SEQ_DIGITS};
use serde::de::IgnoredAny;

/// What one request's placeholders stand for.
#[derive(Clone, Copy, Default)]
pub struct Key {
    pub n: u64,
    pub seq: u64,
}

/// How a number is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// With leading zeros.
    Digits,
    /// With leading spaces, since JSON allows no zeros there.
    Json,
    /// The same after a minus sign, which is part of the place.
    NegativeJson,
    /// The rest are those of Protocol Buffers, whose varints may be longer than they need be.
    Varint,
    Zigzag,
    Fixed32,
    Fixed64,
    Float,
    Double,
}

#[derive(Clone, Copy)]
pub struct Place {
    pub at: usize,
    pub is_seq: bool,
    pub form: Form,
}

impl Place {
    #[inline]
    pub fn width(self) -> usize {
        let (digits, varint_bytes) = if self.is_seq { (SEQ_DIGITS, 8) } else { (KEY_DIGITS, 3) };
        match self.form {
            Form::Digits | Form::Json => digits,
            Form::NegativeJson => digits + 1,
            Form::Varint | Form::Zigzag => varint_bytes,
            Form::Fixed32 | Form::Float => 4,
            Form::Fixed64 | Form::Double => 8,
        }
    }

    #[inline]
    fn end(self) -> usize {
        self.at + self.width()
    }

    /// `out` has the place's width.
    #[inline]
    pub fn write(self, key: Key, out: &mut [u8]) {
        let mut number = if self.is_seq { key.seq } else { key.n };
        match self.form {
            Form::Digits | Form::Json | Form::NegativeJson => {
                for digit in out.iter_mut().rev() {
                    (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
                }
                if self.form != Form::Digits {
                    let zeros = out[..out.len() - 1].iter().take_while(|it| **it == b'0').count();
                    out[..zeros].fill(b' ');
                    if self.form == Form::NegativeJson {
                        out[zeros - 1] = b'-';
                    }
                }
            }
            Form::Varint | Form::Zigzag => {
                number <<= u32::from(self.form == Form::Zigzag);
                for byte in out.iter_mut() {
                    (*byte, number) = (number as u8 | 0x80, number >> 7);
                }
                out[out.len() - 1] &= 0x7f;
            }
            Form::Fixed32 | Form::Fixed64 => {
                out.copy_from_slice(&number.to_le_bytes()[..out.len()])
            }
            Form::Float => out.copy_from_slice(&(number as f32).to_le_bytes()),
            Form::Double => out.copy_from_slice(&(number as f64).to_le_bytes()),
        }
    }
}

#[derive(Clone, Default)]
pub struct Template {
    bytes: Vec<u8>,
    /// In order.
    places: Vec<Place>,
}

impl Template {
    pub fn new(bytes: Vec<u8>, places: Vec<Place>) -> Self {
        Self { bytes, places }
    }

    pub fn literal(bytes: &[u8]) -> Self {
        Self::new(bytes.into(), Vec::new())
    }

    pub fn with_keys(text: &[u8]) -> Self {
        let (mut template, mut done) = (Self::default(), 0);
        for at in memchr::memchr_iter(b'{', text) {
            let Some(name) =
                [KEY, SEQ].into_iter().find(|it| text[at..].starts_with(it.as_bytes()))
            else {
                continue;
            };
            template.bytes.extend(&text[done..at]);
            let place = Place { at: template.len(), is_seq: name == SEQ, form: Form::Digits };
            template.bytes.resize(place.end(), b'1');
            template.places.push(place);
            done = at + name.len();
        }
        template.then(Self::literal(&text[done..]))
    }

    /// The same, but a placeholder that begins a number within JSON makes a valid one.
    pub fn with_json(text: &[u8]) -> Self {
        let mut template = Self::with_keys(text);
        if template.places.is_empty() {
            return template;
        }
        let numbers = json_numbers(&template.bytes);
        let begins_number = |at| numbers.binary_search(&at).is_ok();
        for place in &mut template.places {
            if begins_number(place.at) {
                place.form = Form::Json;
            } else if template.bytes[..place.at].ends_with(b"-") && begins_number(place.at - 1) {
                (place.at, place.form) = (place.at - 1, Form::NegativeJson);
            }
        }
        template
    }

    pub fn then(mut self, next: Self) -> Self {
        let offset = self.len();
        self.places
            .extend(next.places.iter().map(|place| Place { at: offset + place.at, ..*place }));
        self.bytes.extend(next.bytes);
        self
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Its bytes, if they are the same for every key.
    #[inline]
    pub fn constant(&self) -> Option<&[u8]> {
        self.places.is_empty().then_some(&self.bytes)
    }

    #[inline]
    pub fn filled(&mut self, key: Key) -> &[u8] {
        for place in &self.places {
            place.write(key, &mut self.bytes[place.at..place.end()]);
        }
        &self.bytes
    }

    /// Fills `out` with its bytes from `offset` on. `out` must end within it.
    #[inline]
    pub fn copy_to(&self, key: Key, offset: usize, out: &mut [u8]) {
        out.copy_from_slice(&self.bytes[offset..offset + out.len()]);
        self.each_place(key, offset, out.len(), |at, part| {
            out[at..at + part.len()].copy_from_slice(part);
        });
    }

    /// Whether it has `data` at `offset` once `key` is filled in. `data` must end within it.
    #[inline]
    pub fn has(&self, key: Key, offset: usize, data: &[u8]) -> bool {
        let (fixed, mut done, mut is_same) = (&self.bytes[offset..offset + data.len()], 0, true);
        self.each_place(key, offset, data.len(), |at, part| {
            is_same &= data[done..at] == fixed[done..at] && data[at..].starts_with(part);
            done = at + part.len();
        });
        is_same && data[done..] == fixed[done..]
    }

    /// Shows `visit` each filled place, as far as it lies in a stretch, with its position in that.
    #[inline]
    fn each_place(
        &self,
        key: Key,
        offset: usize,
        length: usize,
        mut visit: impl FnMut(usize, &[u8]),
    ) {
        let (end, mut filled) = (offset + length, [0; SEQ_DIGITS + 1]);
        for place in self.places.iter().filter(|place| place.end() > offset && place.at < end) {
            let (first, last) = (place.at.max(offset), place.end().min(end));
            place.write(key, &mut filled[..place.width()]);
            visit(first - offset, &filled[first - place.at..last - place.at]);
        }
    }
}

/// Where numbers begin, in the JSON objects and arrays that start `text` or follow white space in it.
fn json_numbers(text: &[u8]) -> Vec<usize> {
    let (mut numbers, mut done) = (Vec::new(), 0);
    for start in memchr::memchr2_iter(b'{', b'[', text) {
        if start < done || text[..start].last().is_some_and(|it| !it.is_ascii_whitespace()) {
            continue;
        }
        let mut values = serde_json::Deserializer::from_slice(&text[start..]).into_iter();
        let Some(Ok(IgnoredAny)) = values.next() else { continue };
        done = start + values.byte_offset();
        let (mut is_quoted, mut is_escaped) = (false, false);
        for at in start + 1..done {
            match text[at] {
                _ if std::mem::take(&mut is_escaped) => {}
                b'\\' => is_escaped = true,
                b'"' => is_quoted = !is_quoted,
                b'-' | b'0'..=b'9' if !is_quoted && b"[:, \t\r\n".contains(&text[at - 1]) => {
                    numbers.push(at)
                }
                _ => {}
            }
        }
    }
    numbers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_in_json_is_valid_and_every_other_key_keeps_its_zeros() {
        let cases = [
            (r#"{"id":{n},"k":"a\":{n}"}"#, r#"{"id":    42,"k":"a\":000042"}"#),
            ("[{n}.5,-{n},1{n},0.{n}]", "[    42.5,    -42,1000042,0.000042]"),
            ("SET key:{n} a[{n}]\r\n[{n}]", "SET key:000042 a[000042]\r\n[    42]"),
            ("{broken: {n}}", "{broken: 000042}"),
        ];
        let key = Key { n: 42, seq: 0 };
        for (text, filled) in cases {
            let mut template = Template::with_json(text.as_bytes());
            for offset in 0..filled.len() {
                let mut part = vec![0; (filled.len() - offset).min(5)];
                template.copy_to(key, offset, &mut part);
                assert!(
                    filled.as_bytes()[offset..].starts_with(&part)
                        && template.has(key, offset, &part)
                );
            }
            assert_eq!(str::from_utf8(template.filled(key)), Ok(filled));
        }
        assert_eq!(Template::with_json(b"[{n}]").filled(Key::default()), b"[     0]");
    }
}
