//! The prompts of one request.

use hushloop_protocol::{Hex, JobHeader, MAX_BATCH, ManifestHeader, PromptForm, Stamp};
use hushloop_text::Tokenizer;

use crate::filler::Filler;
use crate::{ClientError, Padding, Prompt};

/// One prompt, or a batch whose prompts share every ciphertext.
pub struct Prompts {
    list: Vec<Prompt>,
    is_batch: bool,
    request_id: Hex<16>,
    /// The length that the server sees of each.
    shown_length: usize,
    /// None if the request is not padded.
    filler: Option<Filler>,
}

impl Prompts {
    /// A lone prompt, padded as `padding` asks.
    pub fn one(
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
        padding: Padding,
        prompt: Prompt,
    ) -> Result<Self, ClientError> {
        Self::new(tokenizer, manifest, padding, vec![prompt])
    }

    /// A batch of what `make` makes of each text. All must have one prefix, length of answer and temperature.
    pub fn batch<T>(
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
        padding: Padding,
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
        let list = texts.iter().enumerate().map(numbered).collect::<Result<_, _>>()?;
        Ok(Self { is_batch: true, ..Self::new(tokenizer, manifest, padding, list)? })
    }

    fn new(
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
        padding: Padding,
        list: Vec<Prompt>,
    ) -> Result<Self, ClientError> {
        let (first, longest) = (&list[0], longest(&list));
        let shown_length =
            padding.length(first.prefix().len(), longest, first.new_tokens(), manifest.public.context)?;
        // A prompt that fills its bucket counts as padded too, or the header would give its length away.
        let is_padded = padding != Padding::None || list.iter().any(|own| own.private().len() < longest);
        let filler = is_padded.then(|| Filler::new(tokenizer, manifest));
        Ok(Self { list, is_batch: false, request_id: Hex(rand::random()), shown_length, filler })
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

    /// The private tokens of the longest, without its padding. The server must not learn it.
    pub fn longest(&self) -> usize {
        longest(&self.list)
    }

    /// The prompt that a lane of the request holds. Spare lanes repeat the first.
    pub fn in_lane(&self, lane: usize) -> &Prompt {
        self.list.get(lane).unwrap_or(self.first())
    }

    /// The private tokens of a lane's prompt, and then its padding.
    pub fn padded(&self, lane: usize) -> Vec<u32> {
        let prompt = self.in_lane(lane).private();
        self.filler.as_ref().map_or_else(|| prompt.to_vec(), |filler| filler.pad(prompt, self.shown_length))
    }

    /// The header of their request under the keys of `stamp`.
    pub fn job(&self, stamp: &Stamp) -> JobHeader {
        JobHeader {
            stamp: stamp.clone(),
            request_id: Some(self.request_id),
            prefix: self.first().prefix().to_vec(),
            form: PromptForm::Ids,
            prompt_tokens: self.shown_length,
            is_padded: self.filler.is_some(),
            new_tokens: self.first().new_tokens(),
            temperature: self.first().sampling().temperature(),
            batch: vec![self.shown_length; if self.is_batch { self.list.len() } else { 0 }],
        }
    }
}

fn longest(list: &[Prompt]) -> usize {
    list.iter().map(|prompt| prompt.private().len()).max().expect("there is a prompt")
}
