//! The contents of the sweep's own file: each sector starts with a stamp of its offset, and the
//! rest is random, so that no layer can compress it or tell two sectors alike.

use std::io::{self, Write};

pub const SECTOR_BYTES: usize = 512;

fn stamp(offset: u64) -> [u8; 8] {
    (!offset).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()
}

/// Writes `mebibytes` of the pattern.
pub fn write(out: &mut impl Write, mebibytes: u64) -> io::Result<()> {
    let (mut chunk, mut rng) = (vec![0; 1 << 20], fastrand::Rng::with_seed(1));
    for start in (0..mebibytes).map(|at| at << 20) {
        rng.fill(&mut chunk);
        for (sector, offset) in chunk.chunks_mut(SECTOR_BYTES).zip((start..).step_by(SECTOR_BYTES))
        {
            sector[..8].copy_from_slice(&stamp(offset));
        }
        out.write_all(&chunk)?;
    }
    Ok(())
}

/// The offset of the first wrong sector in a block that was read from `start`.
pub fn first_wrong(block: &[u8], start: u64) -> Option<u64> {
    let mut sectors = block.chunks(SECTOR_BYTES).zip((start..).step_by(SECTOR_BYTES));
    sectors.find(|(sector, offset)| !sector.starts_with(&stamp(*offset))).map(|(_, offset)| offset)
}
