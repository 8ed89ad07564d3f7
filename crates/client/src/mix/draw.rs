//! Which of a mix's requests a message is, and with which key.

use super::template::Key;
use crate::Options;
use crate::protocol::MessageId;

#[derive(Clone)]
pub struct Draw {
    /// The sum of the weights up to and with each request.
    bounds: Vec<u64>,
    keys: u64,
    seed: u64,
    first_seq: u64,
    connections: u64,
}

impl Draw {
    pub fn new(weights: impl Iterator<Item = u64>, keys: u64, options: &Options) -> Self {
        let sums = weights.scan(0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        });
        let &Options { seed, first_seq, cell, .. } = options;
        Self { bounds: sums.collect(), keys, seed, first_seq, connections: cell.open_connections() }
    }

    /// A function of the message alone, so that nothing is kept for those in flight.
    #[inline]
    pub fn of(&self, id: MessageId) -> (usize, Key) {
        let identity = u64::from(id.connection) << 40 ^ id.sequence;
        let mut rng =
            fastrand::Rng::with_seed(identity.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ self.seed);
        let point = rng.u64(..self.bounds[self.bounds.len() - 1]);
        let seq = self.first_seq + id.sequence * self.connections + u64::from(id.connection);
        (self.bounds.partition_point(|&bound| bound <= point), Key { n: rng.u64(..self.keys), seq })
    }
}
