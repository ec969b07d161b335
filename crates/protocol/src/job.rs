//! The header that a request and its response share.

use std::iter::repeat_n;

use hushloop_params::Sketch;
use serde::{Deserialize, Serialize};

use crate::{Header, Hex, SectionName, Stamp, ids};

/// The most prompts in a batch.
pub const MAX_BATCH: usize = 64;

/// The highest sampling temperature. The ranges of the encrypted argmax widen with it.
pub const MAX_TEMPERATURE: f64 = 2.0;

/// A request's sampling noise is clipped at this, and divided by [`NOISE_UNIT`].
pub const NOISE_LIMIT: f64 = 24.0;
/// See [`NOISE_LIMIT`].
pub const NOISE_UNIT: f64 = 32.0;

pub(crate) const IDS: SectionName = *b"ids     ";
const ONE_HOT: SectionName = *b"prompt  ";
pub(crate) const NOISE: SectionName = *b"noise   ";

/// How a request holds its prompt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PromptForm {
    /// A one-hot vector for each token, as in format versions 1 and 2. A batch's shorter prompts are padded in front.
    #[default]
    OneHots,
    /// One [vector of ids](crate::ids) for all tokens.
    Ids,
}

impl PromptForm {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The header of a request and of its response: all that the server learns about the job.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobHeader {
    /// The key set.
    pub stamp: Stamp,
    /// Drawn at random for each request, so that its response can be told from others. Versions 1 and 2 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<Hex<16>>,
    /// The public tokens before the prompt. There may be none.
    pub prefix: Vec<u32>,
    /// How the request holds its prompt.
    #[serde(default, skip_serializing_if = "PromptForm::is_default")]
    pub form: PromptForm,
    /// The number of encrypted tokens of each prompt, padding included.
    pub prompt_tokens: usize,
    /// Whether a prompt may end before `prompt_tokens`, at a place that only the encrypted ids tell.
    #[serde(rename = "padded", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_padded: bool,
    /// The number of encrypted tokens in the response.
    pub new_tokens: usize,
    /// The sampling temperature. At zero the choice is greedy, and the request holds no noise.
    #[serde(default)]
    pub temperature: f64,
    /// For a batch, a length for each prompt. Otherwise empty. With [`PromptForm::Ids`], all equal `prompt_tokens`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batch: Vec<usize>,
}

impl JobHeader {
    /// The number of lanes. A lane holds one prompt of a batch, and each vector interleaves them: entry `i` of
    /// lane `l` is at index `i·lanes + l`.
    pub fn lanes(&self) -> usize {
        self.batch.len().next_power_of_two()
    }

    /// The ciphertexts that hold one position's tokens.
    pub fn ciphertexts_per_token(&self) -> usize {
        self.stamp.public.ciphertexts_per_token(self.lanes())
    }

    /// The sketch in which each token comes back. A request of one-hot vectors gets one-hot vectors instead.
    pub fn sketch(&self) -> Option<Sketch> {
        let public = &self.stamp.public;
        (self.form == PromptForm::Ids)
            .then(|| Sketch::new(public.preset.slots(), self.lanes(), public.vocabulary))
    }

    /// The ciphertexts that a step returns. One holds its health vector and its sketch as real and imaginary parts. Without
    /// a sketch, the pieces of its one-hot vector come first, and then its health vector.
    pub fn ciphertexts_per_result(&self) -> usize {
        if self.sketch().is_some() { 1 } else { self.ciphertexts_per_token() + 1 }
    }

    /// The most steps in one section of the response.
    pub fn steps_per_section(&self) -> usize {
        self.sketch().map_or(1, |sketch| sketch.steps)
    }

    /// The vectors of sampling noise that follow the prompt in the request.
    pub fn noise_vectors(&self) -> usize {
        if self.temperature > 0.0 { self.new_tokens } else { 0 }
    }

    /// The name of each section of the request, and its number of ciphertexts.
    pub fn request_sections(&self) -> impl Iterator<Item = (SectionName, usize)> + use<> {
        let per_token = self.ciphertexts_per_token();
        let prompt = match self.form {
            PromptForm::OneHots => repeat_n((ONE_HOT, per_token), self.prompt_tokens),
            PromptForm::Ids => {
                let slots = self.stamp.public.preset.slots();
                repeat_n((IDS, ids::ciphertexts(self.prompt_tokens, self.lanes(), slots)), 1)
            }
        };
        prompt.chain(repeat_n((NOISE, per_token), self.noise_vectors()))
    }

    /// The positions that prefix, prompt and answer take together.
    pub fn positions(&self) -> usize {
        self.prefix.len() + self.prompt_tokens + self.new_tokens
    }
}

impl Header for JobHeader {
    fn check(&self) -> Result<(), String> {
        self.stamp.public.check()?;
        if self.prompt_tokens == 0 || self.new_tokens == 0 {
            return Err("it has an empty prompt or asks for no tokens".into());
        }
        let longest = self.batch.iter().max().unwrap_or(&self.prompt_tokens);
        if self.batch.len() > MAX_BATCH || self.batch.contains(&0) || *longest != self.prompt_tokens {
            return Err(format!(
                "its batch has over {MAX_BATCH} prompts, or lengths that do not match its own"
            ));
        }
        match self.form {
            PromptForm::OneHots if self.prefix.is_empty() || self.is_padded => {
                return Err("a prompt of one-hot vectors needs a public prefix, and cannot be padded".into());
            }
            PromptForm::Ids if self.batch.iter().any(|length| length != longest) => {
                return Err("the prompts of its batch do not all show one length".into());
            }
            _ => {}
        }
        if !(0.0..=MAX_TEMPERATURE).contains(&self.temperature) {
            return Err(format!("its temperature is not from 0 to {MAX_TEMPERATURE}"));
        }
        self.stamp.public.check_prefix(&self.prefix, self.prompt_tokens.saturating_add(self.new_tokens))
    }
}
