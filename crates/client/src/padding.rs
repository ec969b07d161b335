//! The length that the server sees of a prompt.

use crate::ClientError;

/// The least distance between two default lengths, and the shortest of them.
const LEAST_STEP: usize = 32;
/// Beyond 256 tokens there are this many default lengths to each doubling, so padding adds under an eighth.
const STEPS_PER_DOUBLING: usize = 8;

/// How many tokens the server sees in place of a prompt's own length. They cost what as many real tokens cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// The next multiple of 32 up to 256, and then the next of eight steps to each doubling, as far as the context
    /// has room.
    #[default]
    Buckets,
    /// Exactly this many.
    To(usize),
    /// The prompt's own length, or that of a batch's longest prompt.
    None,
}

impl Padding {
    /// The length that the server sees of a prompt of `prompt` tokens, between `prefix` public tokens and `new` tokens of
    /// answer. It fails unless they all fit `context`.
    #[doc(hidden)]
    pub fn length(
        self,
        prefix: usize,
        prompt: usize,
        new: usize,
        context: usize,
    ) -> Result<usize, ClientError> {
        let room = context.saturating_sub(prefix).saturating_sub(new);
        match self {
            _ if prompt > room => Err(ClientError::TooLong { prefix, prompt, new, context }),
            Self::Buckets => Ok(bucket(prompt).min(room)),
            Self::To(asked) if asked < prompt => Err(ClientError::PaddingTooShort { asked, prompt }),
            Self::To(asked) if asked > room => Err(ClientError::PaddingTooLong { asked, room, context }),
            Self::To(asked) => Ok(asked),
            Self::None => Ok(prompt),
        }
    }

    /// The same for a follow-up after `earlier` positions. It has room for one more token, which may end the earlier answer.
    #[doc(hidden)]
    pub fn follow_up_length(
        self,
        earlier: usize,
        prompt: usize,
        new: usize,
        context: usize,
    ) -> Result<usize, ClientError> {
        self.length(earlier, prompt.saturating_add(1), new, context).map_err(|error| match error {
            ClientError::TooLong { prompt, .. } => {
                ClientError::LongConversation { earlier, own: prompt.saturating_add(new), context }
            }
            other => other,
        })
    }
}

fn bucket(tokens: usize) -> usize {
    let step = tokens.next_power_of_two() / 2 / STEPS_PER_DOUBLING;
    tokens.next_multiple_of(step.max(LEAST_STEP))
}

#[cfg(test)]
mod tests {
    use super::{ClientError, Padding};

    #[test]
    fn the_default_is_the_least_bucket_that_holds_the_prompt() {
        let buckets = Vec::from_iter(
            (32..=512).step_by(32).chain((576..=1024).step_by(64)).chain((1152..=2048).step_by(128)),
        );
        for tokens in 1..=2048 {
            let expected = buckets.iter().find(|&&bucket| bucket >= tokens).unwrap();
            assert_eq!(Padding::Buckets.length(1, tokens, 4, 4096).unwrap(), *expected, "{tokens}");
        }
    }

    #[test]
    fn padding_stays_within_the_context() {
        let length = |padding: Padding, tokens| padding.length(1, tokens, 4, 45);
        assert_eq!([32, 33, 40].map(|tokens| length(Padding::Buckets, tokens).unwrap()), [32, 40, 40]);
        assert_eq!([7, 40].map(|asked| length(Padding::To(asked), 7).unwrap()), [7, 40]);
        assert_eq!(length(Padding::None, 7).unwrap(), 7);
        assert!(matches!(length(Padding::To(6), 7), Err(ClientError::PaddingTooShort { .. })));
        assert!(matches!(length(Padding::To(41), 7), Err(ClientError::PaddingTooLong { room: 40, .. })));
        for tokens in [41, usize::MAX] {
            assert!(matches!(length(Padding::Buckets, tokens), Err(ClientError::TooLong { .. })));
        }
    }
}
