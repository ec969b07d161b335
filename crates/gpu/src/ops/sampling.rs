//! The expansion of a seed into uniform residues.

use super::Prime;
use crate::program::Entry;
use crate::queue::Launch;
use crate::{Block, Turn};

impl Turn<'_> {
    /// A limb of `length` uniform residues for each prime, drawn from the ChaCha20 stream whose number comes with it.
    pub fn expand_seed<'a>(
        &mut self,
        seed: &[u8; 32],
        length: usize,
        streams: impl Iterator<Item = (usize, &'a Prime)>,
    ) -> Vec<Block> {
        let key = seed.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
        let mut launch =
            Launch::new(Entry::ExpandSeed, 1, Vec::from_iter([length as u64].into_iter().chain(key)));
        let expand = |(stream, &Prime { value, .. }): (usize, &Prime)| {
            let block = self.block(length);
            launch.record([block.address(), value, value.wrapping_neg() % value, stream as u64]);
            launch.values += length;
            block
        };
        let blocks = streams.map(expand).collect();
        self.queue.launch(launch);
        blocks
    }
}
