//! Which queries meet which keys of the KV cache, and where their scores lie.
//!
//! A *pair* is the query against one block of the cache, with that block rotated by some number of stripes. In decode
//! the query is in every stripe, so one pair covers a whole block. In prefill each stripe has its own query, so a
//! block takes one pair for each rotation.
//!
//! A pair's scores take only one slot in every `head_dim`, so a *group* of pairs is packed into one vector and shares
//! one softmax. This is the packing optimization of [AR-HE](https://arxiv.org/abs/2610.04912).
//! Pair number `c` of a group goes to the slots `stripe · period + head - c · heads`.
//!
//! A *skewed* pairing has every offset of each block that it needs, and interleaves the blocks of a group. That is the order
//! in which one product of a whole block of queries with a whole block of keys leaves its scores.
//!
//! Otherwise, scores and weighted values are sums over *parts*, which are runs of pairs that need nothing of one another. One
//! process computes the same parts as several ranks do, so that their results are the same to the bit.

use std::ops::Range;
use std::sync::OnceLock;

use crate::{Form, KvTensor, Layout, Padding, Pass, sum_rotations};

/// The parts of a full group. More would serve more ranks, but each begins with a few rotations of its own.
const PARTS: usize = 4;

/// With fewer positions in a block, skewed products would save too little.
const FEWEST_SKEWED: usize = 16;

/// Skewing takes hundreds of nodes for each block of the cache. For one block of queries, more would slow planning too much.
const MOST_SKEWED_ALONE: usize = 64;

/// One block, rotated to the left by `offset` stripes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    /// Its index in the cache.
    pub block: usize,
    /// Less than the number of stripes.
    pub offset: usize,
}

/// The use of one slot of a softmax's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// A score.
    Live,
    /// Masked or padding. It arrives as zero and leaves as zero.
    Dead,
    /// The only entry of a softmax that nothing reads, which keeps its sum in range. It arrives as zero.
    Filler,
}

/// The pairs of one block of queries, or of the one query of a decode pass.
pub struct Pairing {
    /// Where vectors lie.
    pub layout: Layout,
    /// The pass's form.
    pub form: Form,
    heads: usize,
    positions: Range<usize>,
    /// The most positions that a query attends to.
    window: usize,
    /// The same, if public masks enforce it. After a padded prompt an encrypted mask does.
    public_window: usize,
    padding: Padding,
    pairs: Vec<Pair>,
    /// The blocks of the cache that a skewed pairing reads. Empty for any other.
    skewed_blocks: Vec<usize>,
    group_width: usize,
    /// For each group, the use of every slot. All layers ask, but only when the pass runs.
    uses: Vec<OnceLock<Vec<Slot>>>,
}

impl Pairing {
    /// The pairs of the queries at `positions`, which lie in one block of `pass`, for a model with `heads` heads.
    pub fn new(
        layout: Layout,
        heads: usize,
        window: Option<usize>,
        pass: &Pass,
        positions: Range<usize>,
    ) -> Self {
        // A conversation is kept within its model's shortest window.
        let window = window.filter(|_| pass.history.is_none()).unwrap_or(usize::MAX);
        let public_window = if pass.is_after_padding() { usize::MAX } else { window };
        let tokens_per_block = layout.tokens_per_block();
        let blocks = layout.blocks(pass.reserved.unwrap_or(positions.end));
        let mut pairing = Self {
            layout,
            form: pass.form,
            heads,
            positions,
            window,
            // Sequences that are padded differently must have the same pairs, so none is left out for a sliding window.
            public_window: if pass.padding.is_some() { usize::MAX } else { public_window },
            padding: Padding::default(),
            pairs: Vec::new(),
            skewed_blocks: Vec::new(),
            group_width: pass.group_width.clamp(1, layout.head_dim),
            uses: Vec::new(),
        };
        let offsets = if pass.form == Form::Prefill { tokens_per_block } else { 1 };
        // Offsets fall, since scores are packed from the last pair and rotations to the left are the cheap ones.
        let all = (0..blocks).flat_map(|block| (0..offsets).rev().map(move |offset| Pair { block, offset }));
        let is_needed = |pair: &Pair| {
            pass.reserved.is_some() || (0..tokens_per_block).any(|stripe| pairing.attends(*pair, stripe))
        };
        pairing.pairs = all.filter(is_needed).collect();
        let can_skew = (FEWEST_SKEWED..=layout.head_dim).contains(&tokens_per_block)
            && pairing.group_width == layout.head_dim;
        // A block of the cache is skewed once for all blocks of queries, so it pays most with several of those. In a
        // follow-up it pays with one, since each pair would need its own product with the encrypted mask.
        let is_follow_up =
            pass.form == Form::Prefill && pass.history.is_some() && blocks <= MOST_SKEWED_ALONE;
        if can_skew && (is_follow_up || layout.by_block(pass.positions.clone()).count() > 1) {
            pairing.skew(blocks);
        }
        pairing.uses = vec![OnceLock::new(); pairing.groups()];
        Self { public_window, padding: pass.padding.unwrap_or_default(), ..pairing }
    }

    /// Puts the pairs in the skewed order. Block number `unread` fills up the last group.
    fn skew(&mut self, unread: usize) {
        let (tokens_per_block, interleaved) = (self.layout.tokens_per_block(), self.blocks_in_group());
        self.skewed_blocks = self.pairs.iter().map(|pair| pair.block).collect();
        self.skewed_blocks.dedup();
        let mut pairs = Vec::new();
        for blocks in self.skewed_blocks.chunks(interleaved) {
            pairs.extend((0..self.layout.head_dim).map(|column| Pair {
                block: blocks.get(column % interleaved).copied().unwrap_or(unread),
                offset: tokens_per_block - 1 - column / interleaved,
            }));
        }
        self.pairs = pairs;
    }

    /// The blocks of the cache that it reads, in order, if it is skewed. Otherwise none.
    pub fn skewed_blocks(&self) -> &[usize] {
        &self.skewed_blocks
    }

    /// The blocks in each group of a skewed pairing.
    pub fn blocks_in_group(&self) -> usize {
        self.layout.head_dim / self.layout.tokens_per_block()
    }

    /// The model's heads, without padding.
    pub fn heads(&self) -> usize {
        self.heads
    }

    /// The number of vectors that hold the scores.
    pub fn groups(&self) -> usize {
        self.pairs.len().div_ceil(self.group_width)
    }

    /// The pairs of one group.
    pub fn group(&self, group: usize) -> &[Pair] {
        &self.pairs[self.numbers(group)]
    }

    /// Where the pairs of one group lie among [all](Self::pairs).
    pub fn numbers(&self, group: usize) -> Range<usize> {
        group * self.group_width..self.pairs.len().min((group + 1) * self.group_width)
    }

    /// The group of a pair, by its number, and its column there.
    pub fn group_and_column(&self, number: usize) -> (usize, usize) {
        (number / self.group_width, number % self.group_width)
    }

    /// The groups in which these pairs lie.
    pub fn groups_of(&self, numbers: &Range<usize>) -> Range<usize> {
        numbers.start / self.group_width..numbers.end.div_ceil(self.group_width)
    }

    /// The most pairs in a part.
    pub fn part_width(&self) -> usize {
        self.layout.head_dim.div_ceil(PARTS)
    }

    /// Cuts the pairs with these numbers into parts.
    pub fn parts(&self, numbers: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let (width, end) = (self.part_width(), numbers.end);
        numbers.step_by(width).map(move |start| start..end.min(start + width))
    }

    /// The pairs of all groups.
    pub fn pairs(&self) -> &[Pair] {
        &self.pairs
    }

    /// The blocks that hold encrypted positions. Any other is public, or reserved and still zero.
    pub fn written_blocks(&self, cache: &KvTensor) -> Range<usize> {
        self.layout.block_of(cache.prefix)..self.layout.blocks(self.positions.end)
    }

    /// The position of the query in a stripe, if there is one.
    pub fn query(&self, stripe: usize) -> Option<usize> {
        let first = self.positions.start;
        if self.form == Form::Decode {
            return Some(first);
        }
        self.layout.position_at(self.layout.block_of(first), stripe).filter(|at| self.positions.contains(at))
    }

    /// The position of the key that `pair` brings to a stripe, unless it lies in the gap.
    pub fn key(&self, pair: Pair, stripe: usize) -> Option<usize> {
        self.layout.position_at(pair.block, (stripe + pair.offset) % self.layout.tokens_per_block())
    }

    /// The most positions that a query attends to.
    pub fn window(&self) -> usize {
        self.window
    }

    /// The number of positions that a query attends to.
    pub fn length(&self, query: usize) -> usize {
        (self.padding.unpadded(query) + 1).min(self.window)
    }

    /// The most positions that any query attends to, in any sequence of a batch.
    pub fn longest(&self) -> usize {
        self.positions.end.min(self.window)
    }

    /// The softmax that a slot of a packed vector belongs to, if anything reads that one.
    pub fn softmax_of(&self, slot: usize) -> Option<usize> {
        let (head, query) = (slot % self.layout.heads, self.query(self.stripe_and_column(slot).0)?);
        (head < self.heads).then_some((query - self.positions.start) * self.heads + head)
    }

    /// The number of softmaxes that are read.
    pub fn softmaxes(&self) -> usize {
        self.positions.len() * self.heads
    }

    /// The causal mask: whether the query in `stripe` attends to the key that `pair` brings there.
    pub fn attends(&self, pair: Pair, stripe: usize) -> bool {
        let Self { padding, public_window: window, .. } = *self;
        self.query(stripe).zip(self.key(pair, stripe)).is_some_and(|(query, key)| {
            key == query
                || key < query
                    && !padding.holds(key)
                    && padding.unpadded(query) - padding.unpadded(key) < window
        })
    }

    /// Whether the score of that query and key is computed. Position 0's one score lies far outside the calibrated
    /// range, and its weight is 1 whatever the score, so it is left at zero.
    pub fn scores(&self, pair: Pair, stripe: usize) -> bool {
        self.attends(pair, stripe) && self.query(stripe) != Some(0)
    }

    /// `value` where the scores of the stripes that `keeps` accepts lie before they are packed, and zero elsewhere.
    pub fn mask(&self, value: f64, keeps: impl Fn(usize) -> bool) -> Vec<f64> {
        let mut mask = vec![0.0; self.layout.slots];
        for (stripe, slots) in mask.chunks_mut(self.layout.period()).enumerate() {
            slots[..self.heads].fill(if keeps(stripe) { value } else { 0.0 });
        }
        mask
    }

    /// Where a score lies once pair number `column` of its group is packed.
    pub fn packed_slot(&self, column: usize, stripe: usize, head: usize) -> usize {
        let Layout { slots, heads, .. } = self.layout;
        (slots + stripe * self.layout.period() + head - column * heads) % slots
    }

    /// The stripe that a slot of a packed vector belongs to, and the number of its pair.
    pub fn stripe_and_column(&self, slot: usize) -> (usize, usize) {
        let Layout { slots, heads, head_dim, .. } = self.layout;
        // All sizes are powers of two, and shifts are far quicker than divisions.
        let column = (slot >> heads.ilog2()).wrapping_neg() & (head_dim - 1);
        (((slot + column * heads) & (slots - 1)) >> self.layout.period().ilog2(), column)
    }

    /// The use of a slot of a group's vector.
    #[inline]
    pub fn slot(&self, group: usize, slot: usize) -> Slot {
        self.uses[group].get_or_init(|| (0..self.layout.slots).map(|at| self.use_of(group, at)).collect())
            [slot]
    }

    fn use_of(&self, group: usize, slot: usize) -> Slot {
        let (stripe, column) = self.stripe_and_column(slot);
        let is_read = slot % self.layout.heads < self.heads && self.query(stripe).is_some();
        let is_first = group == 0 && column == 0 && (self.form == Form::Prefill || stripe == 0);
        match self.group(group).get(column) {
            Some(&pair) if is_read && self.attends(pair, stripe) => Slot::Live,
            _ if !is_read && is_first => Slot::Filler,
            _ => Slot::Dead,
        }
    }

    /// Whether a pair's weights must be masked out of their vector before they meet the values.
    pub fn masks_weights(&self) -> bool {
        self.form == Form::Prefill || self.group(0).len() > 1
    }

    /// The rotate-and-sum that adds up a head's channels.
    pub fn over_channels(&self) -> Vec<isize> {
        sum_rotations(self.layout.heads as isize, self.layout.head_dim)
    }

    /// The rotate-and-sum that copies a weight to its head's channels.
    pub fn to_channels(&self) -> Vec<isize> {
        sum_rotations(-(self.layout.heads as isize), self.layout.head_dim)
    }

    /// The rotate-and-sum that adds up the weighted values of all stripes. Only decode needs one.
    pub fn over_stripes(&self) -> Vec<isize> {
        let tokens_per_block = if self.form == Form::Decode { self.layout.tokens_per_block() } else { 1 };
        sum_rotations(self.layout.period() as isize, tokens_per_block)
    }
}
