//! The prompts of one request.

use hushloop_protocol::{Hex, JobHeader, MAX_BATCH, Stamp};

use crate::{ClientError, Prompt};

/// One prompt, or a batch whose prompts share every ciphertext.
pub struct Prompts {
    list: Vec<Prompt>,
    is_batch: bool,
    request_id: Hex<16>,
}

impl From<Prompt> for Prompts {
    fn from(prompt: Prompt) -> Self {
        Self { list: vec![prompt], is_batch: false, request_id: Hex(rand::random()) }
    }
}

impl Prompts {
    /// A batch of what `make` makes of each text. All must have one prefix, length of answer and temperature.
    pub fn batch<T>(
        texts: &[T],
        make: impl Fn(&T) -> Result<Prompt, ClientError>,
    ) -> Result<Self, ClientError> {
        if !(1..=MAX_BATCH).contains(&texts.len()) {
            return Err(ClientError::BatchSize(texts.len()));
        }
        let numbered = |(index, text): (usize, &T)| {
            let prompt = make(text).map_err(|error| ClientError::InBatch(index + 1, Box::new(error)))?;
            let sampling = prompt.sampling().for_prompt(index);
            Ok::<_, ClientError>(prompt.sampled(sampling))
        };
        Ok(Self {
            list: texts.iter().enumerate().map(numbered).collect::<Result<_, _>>()?,
            is_batch: true,
            request_id: Hex(rand::random()),
        })
    }

    /// The random id of their request, which its response repeats.
    pub fn request_id(&self) -> Hex<16> {
        self.request_id
    }

    /// In the order in which they were given.
    pub fn list(&self) -> &[Prompt] {
        &self.list
    }

    /// The first, which has all that they have in common.
    pub fn first(&self) -> &Prompt {
        &self.list[0]
    }

    /// The private tokens of each prompt of a batch. Empty if it is none.
    pub fn batch_lengths(&self) -> Vec<usize> {
        self.list.iter().filter(|_| self.is_batch).map(|prompt| prompt.private().len()).collect()
    }

    /// The private tokens of the longest.
    pub fn longest(&self) -> usize {
        self.list.iter().map(|prompt| prompt.private().len()).max().expect("there is a prompt")
    }

    /// The prompt that a lane of the request holds. Spare lanes repeat the first.
    pub fn in_lane(&self, lane: usize) -> &Prompt {
        self.list.get(lane).unwrap_or(self.first())
    }

    /// The private tokens of a lane's prompt, padded in front to the longest prompt's length with copies of its first
    /// token.
    ///
    /// Position 0 keeps its place, so without a prefix it is the second token that is copied. A prompt that has none
    /// borrows a token that differs from its own, since a repeat of position 0 can blow up as that position does.
    pub fn padded(&self, lane: usize) -> Vec<u32> {
        let prompt = self.in_lane(lane);
        let (opening, rest) = prompt.private().split_at(usize::from(prompt.prefix().is_empty()));
        let borrowed = || self.list.iter().flat_map(Prompt::private).find(|token| !opening.contains(token));
        let filler = rest.first().or_else(borrowed).unwrap_or(&prompt.private()[0]);
        [opening, &vec![*filler; self.longest() - prompt.private().len()], rest].concat()
    }

    pub(crate) fn job(&self, stamp: &Stamp) -> JobHeader {
        JobHeader {
            stamp: stamp.clone(),
            request_id: Some(self.request_id),
            prefix: self.first().prefix().to_vec(),
            prompt_tokens: self.longest(),
            new_tokens: self.first().new_tokens(),
            temperature: self.first().sampling().temperature(),
            batch: self.batch_lengths(),
        }
    }
}
