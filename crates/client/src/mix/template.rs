//! Bytes with places for a key. Keys have a fixed width, so nothing moves when one is filled in.

use onecore_model::mix::{KEY, KEY_DIGITS};

#[derive(Clone, Copy)]
pub struct Key(pub u32);

impl Key {
    #[inline]
    fn digits(self) -> [u8; KEY_DIGITS] {
        std::array::from_fn(|at| {
            b'0' + (self.0 / 10u32.pow((KEY_DIGITS - 1 - at) as u32) % 10) as u8
        })
    }
}

#[derive(Clone, Default)]
pub struct Template {
    bytes: Vec<u8>,
    /// Where each key starts.
    places: Vec<usize>,
}

impl Template {
    pub fn with_keys(text: &[u8]) -> Self {
        let (mut template, mut done) = (Self::default(), 0);
        for at in memchr::memmem::find_iter(text, KEY) {
            template.bytes.extend(&text[done..at]);
            template.places.push(template.bytes.len());
            template.bytes.extend([0; KEY_DIGITS]);
            done = at + KEY.len();
        }
        template.then(Self::literal(&text[done..]))
    }

    pub fn literal(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), places: Vec::new() }
    }

    pub fn then(mut self, next: Self) -> Self {
        self.places.extend(next.places.iter().map(|at| self.bytes.len() + at));
        self.bytes.extend(next.bytes);
        self
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn filled(&mut self, key: Key) -> &[u8] {
        for &at in &self.places {
            self.bytes[at..at + KEY_DIGITS].copy_from_slice(&key.digits());
        }
        &self.bytes
    }

    /// Whether it has `data` at `offset` once `key` is filled in. `data` must end within it.
    #[inline]
    pub fn has(&self, key: Key, offset: usize, data: &[u8]) -> bool {
        let (mut from, end) = (offset, offset + data.len());
        let got = |from: usize, to: usize| &data[from - offset..to - offset];
        for &at in self.places.iter().filter(|&&at| at + KEY_DIGITS > offset && at < end) {
            let (first, last) = (at.max(from), (at + KEY_DIGITS).min(end));
            if got(from, first) != &self.bytes[from..first]
                || got(first, last) != &key.digits()[first - at..last - at]
            {
                return false;
            }
            from = last;
        }
        got(from, end) == &self.bytes[from..end]
    }
}
