//! The vector in which a request holds its prompts: the bits of each token's id, and a mark on the last true token.
//!
//! Each token has 32 consecutive entries. The first 20 are the bits of its id, least significant first. The last is 1 if
//! the prompt ends with this token, so that any later ones are padding. All others are 0.

use crate::public_params::MAX_VOCABULARY;

const ENTRIES_PER_TOKEN: usize = 32;
const BITS: usize = MAX_VOCABULARY.ilog2() as usize;
const END_MARK: usize = ENTRIES_PER_TOKEN - 1;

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
