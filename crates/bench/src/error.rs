//! Why a benchmark is refused.

use crate::limits::{LARGEST, NARROWEST, SMALLEST};

/// Input that cannot be measured. Each message says what can.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum BenchError {
    #[error(
        "the range is empty, reversed or not finite. Give two finite numbers, the lower first: --range=0.01:10"
    )]
    Range,
    #[error(
        "1/x has a pole at 0. Give a range that lies wholly above or wholly below it, such as --range=0.01:10"
    )]
    Pole,
    #[error("1/sqrt(x) has a pole at 0 and no value below it. Give a range above 0, such as --range=0.01:10")]
    Root,
    #[error("the range is too large for the scale of CKKS. Keep both ends between -{LARGEST} and {LARGEST}")]
    TooLarge,
    #[error("the range is too narrow for the scale of CKKS. Make it at least {NARROWEST} wide")]
    TooNarrow,
    #[error(
        "the function's largest magnitude on that range is {0:.1e}, which does not suit the scale of CKKS. \
         Choose a range on which it is between {SMALLEST} and {LARGEST}"
    )]
    Magnitude(f64),
    #[error(
        "the range comes too near the pole at 0 for its width. Keep its ends within a factor of {0} of each other"
    )]
    NearPole(f64),
    #[error(
        "a precision of {asked} bits is out of reach on that range. Ask for at most {most}, or narrow the range"
    )]
    Precision { asked: u32, most: u32 },
    #[error("no table follows the function on that range. Narrow it, or move it away from 0")]
    NoTable,
    #[error("a scheme switch takes from 1 to {0} values. Choose such a --batch")]
    Batch(usize),
    #[error("a vector's length is a power of two from 2 to {0} with these parameters. Choose such --entries")]
    Entries(usize),
    #[error("the range is too wide for a softmax. Make it at most {0} wide")]
    TooWide(f64),
    #[error("a ciphertext has a level from 0 to {0}. Choose such --levels")]
    Levels(usize),
    #[error(
        "the {0} form cannot keep its precision on that range between those levels. \
         Narrow the range, or start higher and end lower with --levels"
    )]
    NoProgram(&'static str),
}
