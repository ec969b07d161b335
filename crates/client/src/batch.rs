//! The prompts of one request.

use std::num::NonZeroUsize;

use hushloop_protocol::{Hex, JobHeader, MAX_BATCH, ManifestHeader, Memo, Stamp, Turn};
use hushloop_text::Tokenizer;

use crate::filler::Filler;
use crate::history::{self, Link};
use crate::notes::Notes;
use crate::{ClientError, History, Padding, Prompt, Reading};

/// Rough costs for choosing the lanes of a batch that samples, in prompt tokens. A prompt that shares its passes saves this
/// much in its prefill, and this much in each decode step. To derive all four again, compare `plan --batch` for a few lengths.
const SAVED_IN_PREFILL: f64 = 4.0;
const SAVED_IN_DECODE: f64 = 8.0;
/// Up to this many tokens in a part, lanes do not slow a prefill. It takes as long again for each further so many.
const FREE_TOKENS: usize = 256;
const DOUBLING_TOKENS: f64 = 2048.0;

/// One prompt, or a batch of several.
pub struct Prompts {
    list: Vec<Prompt>,
    is_batch: bool,
    request_id: Hex<16>,
    /// The length that the server sees of each.
    shown_length: usize,
    /// None if the request is not padded.
    filler: Option<Filler>,
    /// Only in a scoring job.
    logits: Option<usize>,
    keep: bool,
    /// As in the manifest.
    most_lanes: Option<NonZeroUsize>,
    /// Only in a follow-up.
    link: Option<Link>,
    pub(crate) notes: Notes,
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

    /// A batch of what `make` makes of each text. All must have one length of answer and temperature. Only the
    /// tokens that open all their prefixes stay public.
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
        let mut list: Vec<Prompt> = texts.iter().enumerate().map(numbered).collect::<Result<_, _>>()?;
        let shared =
            |own: &Prompt| own.prefix().iter().zip(list[0].prefix()).take_while(|(a, b)| a == b).count();
        let shared = list.iter().map(shared).min().unwrap_or(0);
        list.iter_mut().for_each(|prompt| prompt.shorten_prefix(shared));
        Ok(Self {
            is_batch: true,
            most_lanes: manifest.most_lanes,
            ..Self::new(tokenizer, manifest, padding, list)?
        })
    }

    /// A `prompt` that goes on from `history`. Its shown length depends on its own, and on nothing that was decrypted.
    pub fn follow_up(
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
        padding: Padding,
        mut prompt: Prompt,
        history: &History,
    ) -> Result<Self, ClientError> {
        let (own, new, earlier, context) =
            (prompt.private().len(), prompt.new_tokens(), history.positions(), manifest.public.context);
        let shown_length = padding.follow_up_length(earlier, own, new, context)?;
        let (link, notes) = history.follow_up(own, shown_length);
        prompt.open_with(&link.resent);
        let sampling = prompt.sampling().for_prompt(MAX_BATCH + link.after.turns.len());
        let filler = Some(Filler::new(tokenizer, manifest));
        Ok(Self { link: Some(link), notes, ..Self::of(vec![prompt.sampled(sampling)], shown_length, filler) })
    }

    /// The same as a scoring job that asks for so many `logits`, if any, and with its cache kept or not.
    pub fn asking(self, logits: Option<usize>, keep: bool) -> Result<Self, ClientError> {
        match logits {
            Some(_) if self.first().sampling().temperature() > 0.0 => Err(ClientError::SampledScores),
            _ if keep && self.is_batch => Err(ClientError::BatchTurn),
            _ => Ok(Self { logits, keep, ..self }),
        }
    }

    fn of(list: Vec<Prompt>, shown_length: usize, filler: Option<Filler>) -> Self {
        let (is_templated, counts) = (list[0].is_templated, vec![[list[0].private().len(), 0]]);
        let (notes, request_id) = (Notes { is_templated, has_blend: false, counts }, Hex(rand::random()));
        Self {
            list,
            is_batch: false,
            request_id,
            shown_length,
            filler,
            logits: None,
            keep: false,
            most_lanes: None,
            link: None,
            notes,
        }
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
        Ok(Self::of(list, shown_length, filler))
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

    /// The prompt of this number. Those past the last, which fill spare lanes, repeat it.
    pub fn numbered(&self, number: usize) -> &Prompt {
        &self.list[number.min(self.list.len() - 1)]
    }

    /// The tokens at the start of a follow-up that are the end of the answer before it.
    pub fn resent(&self) -> usize {
        self.link.as_ref().map_or(0, |link| link.resent.len())
    }

    /// Whether a blend counts in the cache that they go on from.
    pub fn follows_blend(&self) -> bool {
        self.notes.has_blend
    }

    /// The history vector of a follow-up. Any other request has none.
    pub fn history_vector(&self) -> Vec<f64> {
        let own = Turn { prompt_tokens: self.shown_length, new_tokens: 1 };
        let of_link = |link: &Link| history::vector(&[&link.after.turns[..], &[own]].concat(), &self.notes);
        self.link.as_ref().map_or_else(Vec::new, of_link)
    }

    /// The conversation after their `job` has run in this process, and given these `readings`.
    pub fn history(
        &self,
        job: &JobHeader,
        readings: &[Reading],
        end_tokens: &[u32],
    ) -> Result<History, ClientError> {
        History::new(job, self.notes.clone(), readings, end_tokens)
    }

    /// The private tokens of a prompt, and then its padding.
    pub fn padded(&self, number: usize) -> Vec<u32> {
        let prompt = self.numbered(number).private();
        self.filler.as_ref().map_or_else(|| prompt.to_vec(), |filler| filler.pad(prompt, self.shown_length))
    }

    /// The header of their request under the keys of `stamp`, with a blank memo.
    pub fn job(&self, stamp: &Stamp) -> JobHeader {
        let first = self.first();
        let job = JobHeader {
            request_id: Some(self.request_id),
            is_padded: self.filler.is_some(),
            temperature: first.sampling().temperature(),
            batch: vec![self.shown_length; if self.is_batch { self.list.len() } else { 0 }],
            logits: self.logits,
            keep: self.keep,
            after: self.link.as_ref().map(|link| link.after.clone()),
            ..JobHeader::new(stamp.clone(), first.prefix().to_vec(), self.shown_length, first.new_tokens())
        };
        completed(job, self.most_lanes)
    }
}

/// `job` with the fields that follow from its others: a blank memo for one prompt, and the lanes of a batch that samples.
///
/// Sampling noise is too large to be sent for several numbers of lanes, so there the client must choose.
pub fn completed(job: JobHeader, most_lanes: Option<NonZeroUsize>) -> JobHeader {
    let (prompts, length) = (job.batch.len(), job.prompt_tokens);
    let saving = |lanes: &usize| {
        let parts = prompts.div_ceil(*lanes);
        let each = SAVED_IN_PREFILL + SAVED_IN_DECODE * (job.new_tokens - 1) as f64;
        let slowed = prompts as f64 * (lanes * length).saturating_sub(FREE_TOKENS.max(length)) as f64
            / DOUBLING_TOKENS;
        each * (prompts - parts) as f64 - length as f64 * (slowed + (parts * lanes - prompts) as f64)
    };
    let fits = |&lanes: &usize| most_lanes.is_none_or(|most| lanes <= most.get());
    let choices = job.lane_choices().filter(|_| prompts > 0 && job.temperature > 0.0).filter(fits);
    JobHeader {
        lanes: choices.max_by(|a, b| saving(a).total_cmp(&saving(b))),
        memo: (prompts == 0).then(|| Memo::blank(job.turns().len())),
        ..job
    }
}

fn longest(list: &[Prompt]) -> usize {
    list.iter().map(|prompt| prompt.private().len()).max().expect("there is a prompt")
}
