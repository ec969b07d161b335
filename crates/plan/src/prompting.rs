//! What a request shows of its job.

use hushloop_graph::Tokens;

/// All that a plan takes from a request.
#[derive(Clone, Debug)]
pub struct JobShape {
    /// Its prompts.
    pub prompting: Prompting,
    /// The steps, each of which yields a token.
    pub new_tokens: usize,
    /// Whether its one step yields logits instead.
    pub is_scoring: bool,
    /// In a follow-up, the prompt's length and the number of kept positions of each earlier turn.
    pub earlier: Vec<(usize, usize)>,
    /// How many times the passes run, each time on the next prompts of a batch.
    pub parts: usize,
}

impl JobShape {
    /// A job of one part that generates tokens, and follows no turn.
    pub fn new(prompting: Prompting, new_tokens: usize) -> Self {
        Self { prompting, new_tokens, is_scoring: false, earlier: Vec::new(), parts: 1 }
    }
}

/// How a request holds its prompts, and how long they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Prompting {
    /// One-hot vectors, after a public prefix. The list has the length of each prompt, and the shorter ones are
    /// [padded in front](hushloop_graph::Padding).
    OneHots(Vec<usize>),
    /// An [id vector](hushloop_graph::ID_STRIDE), of one length for all prompts.
    Ids {
        /// That length.
        tokens: usize,
        /// Whether a prompt may end before it.
        is_padded: bool,
    },
}

impl Prompting {
    /// The positions that the prompts take, or 0 if one of them is empty.
    pub(crate) fn length(&self) -> usize {
        match self {
            Self::OneHots(lengths) => {
                lengths.iter().copied().max().filter(|_| !lengths.contains(&0)).unwrap_or(0)
            }
            Self::Ids { tokens, .. } => *tokens,
        }
    }

    pub(crate) fn tokens(&self) -> Tokens {
        match self {
            Self::OneHots(_) => Tokens::OneHots,
            Self::Ids { is_padded: false, .. } => Tokens::Ids,
            Self::Ids { is_padded: true, .. } => Tokens::PaddedIds,
        }
    }

    /// The positions in front of a lane's prompt. Spare lanes repeat the first.
    pub(crate) fn front_padding(&self, lane: usize) -> usize {
        match self {
            Self::OneHots(lengths) => self.length() - lengths.get(lane).unwrap_or(&lengths[0]),
            Self::Ids { .. } => 0,
        }
    }

    /// Whether any lane has such positions.
    pub(crate) fn is_ragged(&self) -> bool {
        matches!(self, Self::OneHots(lengths) if lengths.iter().any(|&length| length != lengths[0]))
    }
}
