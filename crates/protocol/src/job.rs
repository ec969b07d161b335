//! The header that a request and its response share.

use std::iter::repeat_n;

use hushloop_params::Sketch;
use serde::{Deserialize, Serialize};

use crate::{After, Header, Hex, MAX_BATCH, Memo, PublicParams, SectionName, Stamp, Turn, ids};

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
    /// The [lanes](Self::lanes) of a batch. A request without them leaves the choice to the server, and its response has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lanes: Option<usize>,
    /// In a scoring job, the number of logits that come back in place of a token: one for each id, or for each label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logits: Option<usize>,
    /// Whether a server with a queue keeps the job's KV cache for a follow-up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// In a follow-up, the turns whose kept cache it goes on from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<After>,
    /// What the client needs for a follow-up to this job. A batch has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memo: Option<Memo>,
}

impl JobHeader {
    /// A greedy job on one prompt of ids, with no id, no padding and no earlier turn.
    pub fn new(stamp: Stamp, prefix: Vec<u32>, prompt_tokens: usize, new_tokens: usize) -> Self {
        Self {
            stamp,
            request_id: None,
            prefix,
            form: PromptForm::Ids,
            prompt_tokens,
            is_padded: false,
            new_tokens,
            temperature: 0.0,
            batch: Vec::new(),
            lanes: None,
            logits: None,
            keep: false,
            after: None,
            memo: None,
        }
    }

    /// The number of prompts.
    pub fn prompts(&self) -> usize {
        self.batch.len().max(1)
    }

    /// The number of lanes, or the most that the server may choose. A lane holds one prompt of a batch, and each vector
    /// interleaves them: entry `i` of lane `l` is at index `i·lanes + l`.
    pub fn lanes(&self) -> usize {
        self.lanes.unwrap_or(self.prompts().next_power_of_two())
    }

    /// The number of parts. A part is as many consecutive prompts as there are lanes, and parts run one after another.
    pub fn parts(&self) -> usize {
        self.prompts().div_ceil(self.lanes())
    }

    /// The numbers of lanes for which a request holds its ids, in rising order.
    pub fn lane_choices(&self) -> impl Iterator<Item = usize> + use<> {
        let most = self.lanes().ilog2();
        let is_open = self.lanes.is_none() && self.form == PromptForm::Ids;
        (if is_open { 0 } else { most }..=most).map(|bits| 1 << bits)
    }

    /// Where a request holds its ids for one of those choices.
    pub fn id_packing(&self, lanes: usize) -> ids::Packing {
        ids::Packing::new(self.prompt_tokens, lanes, self.stamp.public.preset.slots())
    }

    /// The turns before this one.
    pub fn earlier_turns(&self) -> &[Turn] {
        self.after.as_ref().map_or(&[], |after| &after.turns)
    }

    /// Those, and then this one.
    pub fn turns(&self) -> Vec<Turn> {
        let own = Turn { prompt_tokens: self.prompt_tokens, new_tokens: self.new_tokens };
        [self.earlier_turns(), &[own]].concat()
    }

    /// The encrypted positions that earlier turns have left in the KV cache.
    pub fn earlier_positions(&self) -> usize {
        self.earlier_turns().iter().map(|turn| turn.positions()).fold(0, usize::saturating_add)
    }

    /// The ciphertexts that hold one position's tokens.
    pub fn ciphertexts_per_token(&self) -> usize {
        self.stamp.public.ciphertexts_per_token(self.lanes())
    }

    /// The sketch in which each token comes back. A scoring job has none, and a request of one-hot vectors gets one-hot
    /// vectors instead.
    pub fn sketch(&self) -> Option<Sketch> {
        let public = &self.stamp.public;
        (self.form == PromptForm::Ids && self.logits.is_none())
            .then(|| Sketch::new(public.preset.slots(), self.lanes(), public.vocabulary))
    }

    /// The ciphertexts that a step returns. One holds its health vector and its sketch as real and imaginary parts. Without
    /// a sketch, the pieces of its logits or one-hot vector come first, and then its health vector.
    pub fn ciphertexts_per_result(&self) -> usize {
        let PublicParams { preset, vocabulary, .. } = self.stamp.public;
        let pieces = (self.logits.unwrap_or(vocabulary) * self.lanes()).div_ceil(preset.slots());
        if self.sketch().is_some() { 1 } else { pieces + 1 }
    }

    /// The most steps in one section of the response.
    pub fn steps_per_section(&self) -> usize {
        self.sketch().map_or(1, |sketch| sketch.steps)
    }

    /// The vectors of sampling noise that the request has for each part.
    pub fn noise_vectors(&self) -> usize {
        if self.temperature > 0.0 { self.new_tokens } else { 0 }
    }

    /// The name of each section of the request, and its number of ciphertexts.
    pub fn request_sections(&self) -> impl Iterator<Item = (SectionName, usize)> + use<> {
        let (per_token, slots) = (self.ciphertexts_per_token(), self.stamp.public.preset.slots());
        let marked = self.after.as_ref().map_or(0, |_| self.earlier_positions() + self.prompt_tokens);
        let ids = |lanes: usize| {
            self.id_packing(lanes).ciphertexts(self.prompts().div_ceil(lanes))
                + ids::ciphertexts(marked, 1, slots)
        };
        let prompt = match self.form {
            PromptForm::OneHots => vec![(ONE_HOT, per_token); self.prompt_tokens],
            PromptForm::Ids => self.lane_choices().map(|lanes| (IDS, ids(lanes))).collect(),
        };
        prompt.into_iter().chain(repeat_n((NOISE, per_token), self.parts() * self.noise_vectors()))
    }

    /// From the `sections` of the request, what each part reads in turn if there are so many `lanes`: its prompt, and
    /// then each step's noise.
    pub fn by_part<T: Clone>(&self, sections: Vec<Vec<T>>, lanes: usize) -> Vec<Vec<T>> {
        if self.form == PromptForm::OneHots || self.batch.is_empty() || sections.is_empty() {
            return sections;
        }
        let (ids, noise) = sections.split_at(self.lane_choices().count());
        let choice = self.lane_choices().position(|choice| choice == lanes);
        let (ids, steps) = (&ids[choice.expect("the request offers these lanes")], self.noise_vectors());
        let of_part = |part: usize| {
            let own = ids[self.id_packing(lanes).pieces(part)].to_vec();
            [own].into_iter().chain(noise[part * steps..][..steps].iter().cloned())
        };
        (0..self.prompts().div_ceil(lanes)).flat_map(of_part).collect()
    }

    /// The positions that prefix, earlier turns, prompt and answer take together.
    pub fn positions(&self) -> usize {
        self.prefix.len() + self.earlier_positions() + self.prompt_tokens + self.new_tokens
    }

    /// Checks the fields of parts, of scoring and of conversations against the others.
    fn check_kind_of_job(&self) -> Result<(), &'static str> {
        let (is_ids, is_batch) = (self.form == PromptForm::Ids, !self.batch.is_empty());
        let most = self.prompts().next_power_of_two();
        if self.lanes.is_some_and(|lanes| !(is_ids && is_batch && lanes.is_power_of_two() && lanes <= most)) {
            return Err("its number of lanes does not suit its batch");
        }
        if is_ids && is_batch && self.temperature > 0.0 && self.lanes.is_none() {
            return Err("its batch has sampling noise, and no number of lanes for that");
        }
        let scores_soundly = |logits| (1..=self.stamp.public.vocabulary).contains(&logits);
        let is_one_step = is_ids && self.new_tokens == 1 && self.temperature == 0.0;
        if self.logits.is_some_and(|logits| !(scores_soundly(logits) && is_one_step)) {
            return Err("it asks for logits, and for tokens too or for more logits than there are ids");
        }
        let is_turn = self.keep || self.after.is_some() || self.memo.is_some();
        if is_turn && (is_batch || !is_ids || self.request_id.is_none()) {
            return Err(
                "only a request with an id and with one prompt of ids can be a turn of a conversation",
            );
        }
        let is_empty = |turn: &Turn| turn.prompt_tokens == 0 || turn.new_tokens == 0;
        if self.after.as_ref().is_some_and(|after| after.turns.is_empty() || after.turns.iter().any(is_empty))
        {
            return Err("it follows no turn, or an empty one");
        }
        if self.after.is_some() && !self.is_padded {
            return Err("a follow-up is always padded");
        }
        if self.memo.as_ref().is_some_and(|memo| memo.0.len() != Memo::bytes(self.earlier_turns().len() + 1))
        {
            return Err("its memo has the wrong length");
        }
        Ok(())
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
        self.check_kind_of_job()?;
        let own = self.prompt_tokens.saturating_add(self.new_tokens);
        self.stamp.public.check_prefix(&self.prefix, own.saturating_add(self.earlier_positions()))
    }
}
