//! The vectors that outlive a pass. Most of them are the KV cache.

use std::sync::Arc;

use crate::{Layout, Plaintext};

/// Names a vector that outlives its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct State {
    /// The tensor that it belongs to, such as one layer's keys.
    pub tensor: usize,
    /// Its index in that tensor.
    pub index: usize,
}

/// One layer's keys or values in the KV cache. Those of the public prefix are in the clear, and the rest encrypted.
pub struct KvTensor {
    /// The [`State::tensor`] of its blocks.
    pub id: usize,
    /// The products that a block must still bear.
    pub depth: usize,
    /// The positions of the prefix.
    pub prefix: usize,
    /// The prefix's entries, one period for each position.
    pub public: Arc<[f64]>,
}

impl KvTensor {
    /// The name of a block.
    pub fn state(&self, block: usize) -> State {
        State { tensor: self.id, index: block }
    }

    /// The prefix's part of a block.
    pub fn public_block(&self, block: usize, layout: Layout) -> Plaintext {
        let public = self.public.clone();
        Plaintext::new(move |slot| {
            let entry = (block * layout.slots + slot).checked_sub(layout.gap * layout.period());
            entry.and_then(|entry| public.get(entry)).copied().unwrap_or(0.0)
        })
    }
}
