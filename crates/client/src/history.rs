//! A conversation so far, from which the client makes a follow-up.
//!
//! The server's cache has every position that it ran: each prompt with its padding, and each generated token but the last.
//! A follow-up says, under encryption, which of them count.

use std::fmt;

use hushloop_protocol::{After, Hex, JobHeader, Turn, ids};

use crate::notes::Notes;
use crate::{ClientError, Reading};

/// What a client knows of a conversation once it has read the latest response. It holds that answer in the clear.
#[derive(Clone)]
pub struct History {
    pub(crate) after: After,
    pub(crate) prefix: Vec<u32>,
    pub(crate) notes: Notes,
    /// The latest answer, without its end token.
    answer: Vec<u32>,
    /// How many of its tokens come before the first near tie.
    clean: usize,
}

/// A follow-up's link to its conversation.
pub(crate) struct Link {
    pub after: After,
    /// The end of the latest answer, which opens the follow-up's prompt.
    pub resent: Vec<u32>,
}

impl History {
    /// After the turn `job`, whose steps gave these `readings`.
    pub(crate) fn new(
        job: &JobHeader,
        notes: Notes,
        readings: &[Reading],
        end_tokens: &[u32],
    ) -> Result<Self, ClientError> {
        let (mut answer, mut clean) = (Vec::new(), 0);
        for reading in readings {
            match *reading {
                Reading::Ok(id) | Reading::NearTie(id) if end_tokens.contains(&id) => break,
                Reading::Ok(id) if clean == answer.len() => {
                    clean += 1;
                    answer.push(id);
                }
                Reading::Ok(id) | Reading::NearTie(id) => answer.push(id),
                Reading::OutOfRange => return Err(ClientError::AfterOutOfRange),
            }
        }
        let after = After { request_id: job.request_id.unwrap_or(Hex([0; _])), turns: job.turns() };
        Ok(Self { after, prefix: job.prefix.clone(), notes, answer, clean })
    }

    /// A stand-in for the history after `job`, whatever it answers. A follow-up to it shows the server what a real one would.
    #[doc(hidden)]
    pub fn assumed(job: &JobHeader, is_templated: bool) -> Self {
        let notes = Notes { is_templated, has_blend: false, counts: vec![[1, 0]; job.turns().len()] };
        Self::new(job, notes, &[], &[]).expect("no reading is out of range")
    }

    /// The id of the latest turn's request.
    #[doc(hidden)]
    pub fn request_id(&self) -> Hex<16> {
        self.after.request_id
    }

    /// The positions that the server sees, those of the public prefix included.
    pub fn positions(&self) -> usize {
        self.prefix.len() + self.after.turns.iter().map(|turn| turn.positions()).sum::<usize>()
    }

    /// The link and the notes of a follow-up of `own` tokens, which the server sees as `shown`. Those are at least one more.
    ///
    /// The last generated token is not in the cache, so it is sent again. So are the tokens from a near tie on, of which the
    /// cache has blends, if the padding has room for them. To make more room would tell the server of the tie.
    pub(crate) fn follow_up(&self, own: usize, shown: usize) -> (Link, Notes) {
        let (latest, mut notes) = (self.after.turns.len() - 1, self.notes.clone());
        let cached = self.answer.len().min(self.after.turns[latest].new_tokens - 1);
        let clean = self.clean.min(cached);
        let kept = if own + self.answer.len() - clean <= shown { clean } else { cached };
        notes.has_blend |= kept > clean;
        notes.counts[latest][1] = kept;
        notes.counts.push([own + self.answer.len() - kept, 0]);
        (Link { after: self.after.clone(), resent: self.answer[kept..].to_vec() }, notes)
    }
}

/// The history vector of the last of `turns`.
pub(crate) fn vector(turns: &[Turn], notes: &Notes) -> Vec<f64> {
    let of_turn = |(turn, &[prompt, answer]): (&Turn, &[usize; 2])| {
        let generated = turn.prompt_tokens..turn.prompt_tokens + answer;
        (0..turn.positions()).map(move |at| at < prompt || generated.contains(&at))
    };
    let counts = Vec::from_iter(turns.iter().zip(&notes.counts).flat_map(of_turn));
    ids::history(&counts, notes.counts[turns.len() - 1][0])
}

impl fmt::Debug for History {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("History").field("turns", &self.after.turns.len()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use hushloop_params::Preset;
    use hushloop_protocol::{PublicParams, Stamp};

    use super::*;
    use crate::Reading::{NearTie, Ok as Clean, OutOfRange};

    const END: u32 = 9;

    /// What a follow-up of two tokens sends again, the answer's tokens that count, and whether one of them is a blend.
    fn follow_up(readings: &[Reading], shown: usize) -> Result<(Vec<u32>, usize, bool), ClientError> {
        let (preset, model_digest) = (Preset::secure_default(), Hex([0; _]));
        let public = PublicParams {
            preset,
            secure: true,
            model_name: String::new(),
            model_digest,
            vocabulary: 10,
            context: 99,
            tables: false,
        };
        let job = JobHeader::new(Stamp::keyless(public), Vec::new(), 8, readings.len());
        let notes = Notes { counts: vec![[3, 0]], ..Notes::default() };
        let (link, notes) = History::new(&job, notes, readings, &[END])?.follow_up(2, shown);
        assert_eq!(notes.counts[1], [2 + link.resent.len(), 0]);
        Ok((link.resent, notes.counts[0][1], notes.has_blend))
    }

    #[test]
    fn the_cache_counts_up_to_the_end_token_or_the_last_token() {
        assert_eq!(follow_up(&[Clean(1), Clean(2), Clean(3)], 3).unwrap(), (vec![3], 2, false));
        assert_eq!(follow_up(&[Clean(1), Clean(2), NearTie(END)], 3).unwrap(), (vec![], 2, false));
        assert_eq!(follow_up(&[Clean(END), NearTie(2), OutOfRange], 3).unwrap(), (vec![], 0, false));
        assert_eq!(follow_up(&[Clean(1), Clean(2), NearTie(3)], 3).unwrap(), (vec![3], 2, false));
    }

    #[test]
    fn a_near_tie_is_sent_again_if_the_padding_has_room_and_is_noted_if_not() {
        let tied = [Clean(1), NearTie(2), Clean(3), Clean(4)];
        assert_eq!(follow_up(&tied, 5).unwrap(), (vec![2, 3, 4], 1, false));
        assert_eq!(follow_up(&tied, 4).unwrap(), (vec![4], 3, true));
    }

    #[test]
    fn nothing_follows_an_answer_that_is_out_of_range() {
        assert!(matches!(
            follow_up(&[Clean(1), OutOfRange, Clean(END)], 32),
            Err(ClientError::AfterOutOfRange)
        ));
    }
}
