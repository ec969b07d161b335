//! A generated token, and how far it can be trusted.

/// One generated token.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// Its id, unless it is out of range.
    pub id: Option<u32>,
    /// How far it can be trusted.
    pub status: Status,
    /// In plain mode, its lead over the runner-up in logits.
    pub gap: Option<f64>,
}

impl Token {
    #[doc(hidden)]
    pub fn new(id: Option<u32>, status: Status, gap: Option<f64>) -> Self {
        Self { id, status, gap }
    }
}

/// How far a token can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Given the tokens before it, this is the plain model's best token, or within 0.05 logits of it.
    Ok,
    /// Split between a few tokens that were almost tied, and led by this one. The blend was fed back.
    NearTie,
    /// Clean, but computed after a blend was fed back, so the plain model may have chosen another token.
    AfterTie,
    /// Meaningless: a value left the range that the circuit covers.
    OutOfRange,
}

impl Status {
    /// Its name in JSON: `ok`, `near_tie`, `after_tie` or `out_of_range`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::NearTie => "near_tie",
            Self::AfterTie => "after_tie",
            Self::OutOfRange => "out_of_range",
        }
    }
}
