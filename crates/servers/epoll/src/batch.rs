//! `--batch-replies`: the replies of all ready connections go out together, just before the next
//! wait, as they do on a ring. They are later, but a sleeping client is woken less often.

use std::collections::VecDeque;
use std::io;

use onecore_linux::buffer::Buffer;

use crate::connection::{Connection, READS_PER_TURN, Totals, Turn};
use crate::server::Variant;

/// The connections whose replies have been put off.
#[derive(Default)]
pub struct Batched(VecDeque<usize>);

impl Variant for Batched {
    #[inline]
    fn echo(
        &mut self,
        key: usize,
        connection: &mut Connection,
        buffer: &mut Buffer,
        totals: &mut Totals,
    ) -> io::Result<Turn> {
        connection.send_unsent(totals)?;
        for _ in 0..READS_PER_TURN {
            if !connection.can_read() {
                return Ok(Turn::Waiting);
            }
            let Some(bytes) = connection.read(buffer, totals)? else { return Ok(Turn::Closed) };
            if connection.can_read() {
                connection.write_back(bytes, totals)?;
            } else {
                connection.keep(bytes, totals);
                self.0.push_back(key);
                return Ok(Turn::Waiting);
            }
        }
        Ok(Turn::Unfinished)
    }

    #[inline]
    fn next_due(&mut self) -> Option<usize> {
        self.0.pop_front()
    }
}
