//! Bytes with places for `{n}` and `{seq}`. Both have a fixed width, so nothing moves when one is
//! filled in.

use onecore_model::mix::{KEY, KEY_DIGITS, SEQ, SEQ_DIGITS};

/// What one request's placeholders stand for.
#[derive(Clone, Copy, Default)]
pub struct Key {
    pub n: u64,
    pub seq: u64,
}

impl Key {
    /// The digits for a place of this width.
    #[inline]
    fn write(self, place: &mut [u8]) {
        let mut number = if place.len() == SEQ_DIGITS { self.seq } else { self.n };
        for digit in place.iter_mut().rev() {
            (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
        }
    }
}

#[derive(Clone, Default)]
pub struct Template {
    bytes: Vec<u8>,
    /// Where each number starts, and its width.
    places: Vec<(usize, usize)>,
}

impl Template {
    pub fn with_keys(text: &[u8]) -> Self {
        let (mut template, mut done) = (Self::default(), 0);
        for at in memchr::memchr_iter(b'{', text) {
            let mut known = [(KEY, KEY_DIGITS), (SEQ, SEQ_DIGITS)].into_iter();
            let Some((name, width)) = known.find(|it| text[at..].starts_with(it.0.as_bytes()))
            else {
                continue;
            };
            template.bytes.extend(&text[done..at]);
            template.places.push((template.bytes.len(), width));
            template.bytes.extend(vec![0; width]);
            done = at + name.len();
        }
        template.then(Self::literal(&text[done..]))
    }

    pub fn literal(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), places: Vec::new() }
    }

    pub fn then(mut self, next: Self) -> Self {
        self.places.extend(next.places.iter().map(|&(at, width)| (self.bytes.len() + at, width)));
        self.bytes.extend(next.bytes);
        self
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn filled(&mut self, key: Key) -> &[u8] {
        self.places.iter().for_each(|&(at, width)| key.write(&mut self.bytes[at..at + width]));
        &self.bytes
    }

    /// Whether it has `data` at `offset` once `key` is filled in. `data` must end within it.
    #[inline]
    pub fn has(&self, key: Key, offset: usize, data: &[u8]) -> bool {
        let (mut from, end, mut digits) = (offset, offset + data.len(), [0; SEQ_DIGITS]);
        let got = |from: usize, to: usize| &data[from - offset..to - offset];
        for &(at, width) in
            self.places.iter().filter(|&&(at, width)| at + width > offset && at < end)
        {
            let (first, last) = (at.max(from), (at + width).min(end));
            key.write(&mut digits[..width]);
            if got(from, first) != &self.bytes[from..first]
                || got(first, last) != &digits[first - at..last - at]
            {
                return false;
            }
            from = last;
        }
        got(from, end) == &self.bytes[from..end]
    }
}
