//! The vector in which a request holds its prompts: the bits of each token's id, and a mark on the last true token.
//!
//! Each token has 32 consecutive entries. The first 20 are the bits of its id, least significant first. The last is 1 if
//! the prompt ends with this token, so that any later ones are padding. All others are 0.
//!
//! A follow-up has a second vector of that shape, with a token's entries for each encrypted position of the whole
//! conversation. It marks which positions of the KV cache count, and how many do.

use std::ops::Range;

use crate::limits::MAX_VOCABULARY;

const ENTRIES_PER_TOKEN: usize = 32;
const BITS: usize = MAX_VOCABULARY.ilog2() as usize;
const END_MARK: usize = ENTRIES_PER_TOKEN - 1;
const START_MARK: usize = END_MARK - 1;
const COUNTS: usize = END_MARK - 2;

/// The ciphertexts of `slots` slots that hold `tokens` tokens in each of `lanes` lanes.
pub fn ciphertexts(tokens: usize, lanes: usize, slots: usize) -> usize {
    (ENTRIES_PER_TOKEN * tokens * lanes).div_ceil(slots)
}

/// One lane's vector. The first `length` of `tokens` are the prompt, and the rest its padding.
pub fn vector(tokens: &[u32], length: usize) -> Vec<f64> {
    let entry = |index: usize| {
        let (token, place) = (index / ENTRIES_PER_TOKEN, index % ENTRIES_PER_TOKEN);
        match place {
            END_MARK => f64::from(token + 1 == length),
            ..BITS => f64::from((tokens[token] >> place) & 1),
            _ => 0.0,
        }
    };
    (0..ENTRIES_PER_TOKEN * tokens.len()).map(entry).collect()
}

/// A follow-up's second vector. `counts` says for each position whether it belongs to the text. The last `own` that do are
/// those of the follow-up's prompt.
pub fn history(counts: &[bool], own: usize) -> Vec<f64> {
    let all = counts.iter().filter(|&&counts| counts).count();
    let entry = |index: usize| {
        let (position, place) = (index / ENTRIES_PER_TOKEN, index % ENTRIES_PER_TOKEN);
        f64::from(match place {
            END_MARK => position + 1 == all,
            START_MARK => position + 1 == all - own,
            COUNTS => counts[position],
            _ => false,
        })
    };
    (0..ENTRIES_PER_TOKEN * counts.len()).map(entry).collect()
}

/// Where the parts of a batch lie in a request's ciphertexts. Short parts share one, and long ones each begin a new one.
#[derive(Clone, Copy)]
pub struct Packing {
    /// The entries from one part to the next.
    pub stride: usize,
    slots: usize,
}

impl Packing {
    /// For parts of `lanes` prompts of `tokens` tokens, in ciphertexts of `slots` slots.
    pub fn new(tokens: usize, lanes: usize, slots: usize) -> Self {
        let entries = ENTRIES_PER_TOKEN * tokens * lanes;
        let stride =
            if entries < slots { entries.next_power_of_two() } else { entries.next_multiple_of(slots) };
        Self { stride, slots }
    }

    /// The ciphertexts of so many parts.
    pub fn ciphertexts(self, parts: usize) -> usize {
        (parts * self.stride).div_ceil(self.slots)
    }

    /// The ciphertexts in which one part lies.
    pub fn pieces(self, part: usize) -> Range<usize> {
        part * self.stride / self.slots..self.ciphertexts(part + 1)
    }
}
