//! `--batch-replies`: the replies of all ready connections go out together, just before the next
//! wait, as they do on a ring. They are later, but a sleeping client is woken less often.

use std::collections::VecDeque;

use crate::reply::Replies;

#[derive(Default)]
pub struct Batched(VecDeque<usize>);

impl Replies for Batched {
    #[inline]
    fn put_off(&mut self, key: usize) -> bool {
        self.0.push_back(key);
        true
    }

    #[inline]
    fn next_due(&mut self) -> Option<usize> {
        self.0.pop_front()
    }
}
