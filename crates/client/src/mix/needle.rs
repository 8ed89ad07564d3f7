//! Finds a text in bytes that come in pieces.

use memchr::memmem::Finder;

pub struct Needle(Finder<'static>);

impl Needle {
    /// `text` must not be empty.
    pub fn new(text: &[u8]) -> Self {
        Self(Finder::new(text).into_owned())
    }

    pub fn text(&self) -> &[u8] {
        self.0.needle()
    }

    /// Where in `data` the first match ends. `tail` carries the end of one piece over to the next.
    #[inline]
    pub fn find(&self, tail: &mut Vec<u8>, data: &[u8]) -> Option<usize> {
        let (length, earlier) = (self.text().len(), tail.len());
        let (head, rest) = data.split_at(data.len().min(length - 1));
        tail.extend_from_slice(head);
        let across = self.0.find(tail).map(|at| at + length - earlier);
        let end = across.or_else(|| self.0.find(data).map(|at| at + length));
        if end.is_some() {
            tail.clear();
        } else {
            tail.extend_from_slice(&rest[rest.len().saturating_sub(length - 1)..]);
            tail.drain(..tail.len().saturating_sub(length - 1));
        }
        end
    }
}
