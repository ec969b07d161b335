//! Where the earlier turns of a conversation lie in the KV cache.

use std::ops::Range;

use crate::Layout;

/// The positions of a follow-up's KV cache that earlier turns have filled.
///
/// A turn may begin at the next block, and so leave a *hole*. Holes are the server's own affair: they take no part of the
/// context, and a request numbers the encrypted positions without them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct History {
    /// Those of each earlier turn.
    kept: Vec<Range<usize>>,
    /// Where the follow-up's own prompt begins.
    pub start: usize,
}

impl History {
    /// For a follow-up of `prompt` tokens. `turns` has the prompt's length and the number of positions of each earlier turn.
    ///
    /// Kept caches are laid out by this rule, so it is part of their format.
    pub fn new(layout: Layout, prefix: usize, turns: &[(usize, usize)], prompt: usize) -> Self {
        let start_after = |end: usize, prompt: usize| {
            let next = (end + layout.gap).next_multiple_of(layout.tokens_per_block()) - layout.gap;
            let blocks = |start: usize| layout.by_block(start..start + prompt).count();
            if blocks(next) < blocks(end) { next } else { end }
        };
        let mut kept = Vec::<Range<usize>>::new();
        for &(prompt, positions) in turns {
            let start = kept.last().map_or(prefix, |last| start_after(last.end, prompt));
            kept.push(start..start + positions);
        }
        let start = start_after(kept.last().expect("a follow-up follows a turn").end, prompt);
        Self { kept, start }
    }

    /// The first position after the last earlier turn.
    pub fn end(&self) -> usize {
        self.kept[self.kept.len() - 1].end
    }

    /// The number of positions that the earlier turns have filled.
    pub fn earlier(&self) -> usize {
        self.kept.iter().map(Range::len).sum()
    }

    /// The number of positions in all holes.
    pub fn holes(&self) -> usize {
        self.start - self.kept[0].start - self.earlier()
    }

    /// A position's number in the request, unless it lies in the prefix or in a hole.
    pub fn number(&self, position: usize) -> Option<usize> {
        let is_filled = position >= self.start || self.kept.iter().any(|turn| turn.contains(&position));
        let before = self.kept.iter().map(|turn| position.clamp(turn.start, turn.end) - turn.start);
        is_filled.then(|| before.sum::<usize>() + position.saturating_sub(self.start))
    }
}
