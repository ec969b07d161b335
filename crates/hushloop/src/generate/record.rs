//! What a turn is given, and what it leaves for each prompt, in any mode.

use hushloop_client::{Choices, Prompt, Prompts, Reading, Transcript};
use hushloop_engine::Workload;
use hushloop_model::Model;
use hushloop_text::Tokenizer;

use super::generation::Generation;
use crate::{Answer, Error, Event, Scores, Step, Verification};

/// One request.
pub(super) struct Turn<'a> {
    pub workload: Workload<'a>,
    pub prompts: &'a Prompts,
    /// Only in a scoring job.
    pub choices: Option<&'a Choices>,
    /// Whether another turn will need its cache.
    pub is_followed: bool,
}

/// Gives the places that cut an answer short.
pub(super) type Causes = Box<dyn Fn(&Answer) -> Vec<String>>;

/// What a run leaves for one prompt.
pub(super) struct Record<'a> {
    pub prompt_ids: Vec<u32>,
    pub transcript: Transcript<'a>,
    pub readings: Vec<Reading>,
    pub scores: Option<Scores>,
    /// Whether a step has spoiled its cache.
    pub is_spoiled: bool,
    pub steps: Vec<Step>,
    /// Only a simulation has them.
    pub causes: Option<Causes>,
    /// The token and the final hidden state of each step, if the plan has probes.
    probed: Vec<(Reading, Vec<f32>)>,
    secure: bool,
}

impl<'a> Record<'a> {
    pub fn new(
        tokenizer: &'a Tokenizer,
        end_tokens: &'a [u32],
        secure: bool,
        has_blend: bool,
        prompt_ids: Vec<u32>,
    ) -> Self {
        Self {
            prompt_ids,
            transcript: Transcript::new(tokenizer, end_tokens, false, secure).after_blend(has_blend),
            readings: Vec::new(),
            scores: None,
            is_spoiled: false,
            steps: Vec::new(),
            causes: None,
            probed: Vec::new(),
            secure,
        }
    }

    pub fn push(
        &mut self,
        reading: Reading,
        state: Option<Vec<f32>>,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        self.readings.push(reading);
        self.probed.extend(state.map(|state| (reading, state)));
        self.transcript.push(reading, None, on_event)
    }

    /// `longest` is the true length of the request's longest prompt, which its `steps` could not know.
    pub fn finish(
        self,
        model: &Model,
        prompt: &Prompt,
        steps: &[Step],
        longest: usize,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Generation, Error> {
        let Self { prompt_ids, transcript, scores, causes, probed, secure, .. } = self;
        let answer =
            scores.map_or_else(|| transcript.finish(on_event), |own| Ok(Answer::scored(own, secure)))?;
        let mut steps = steps.to_vec();
        steps.iter_mut().zip(longest..).for_each(|(step, context)| step.context = context);
        // The answer lacks its end token, on which the two models may differ too.
        let probed = &probed[..probed.len().min(answer.tokens.len() + 1)];
        let verification = (!probed.is_empty())
            .then(|| Verification::of(model, &prompt_ids, prompt.sampling(), probed))
            .transpose()?;
        let escapes = causes.map(|causes| causes(&answer)).unwrap_or_default();
        Ok(Generation { answer, prompt_ids, steps, escapes, verification })
    }
}

/// The steps of prompts that ran one after another, as if they had run together.
pub(super) fn together(records: &[Record]) -> Vec<Step> {
    let step = |(index, &first): (usize, &Step)| {
        let mut step = first;
        step.seconds = records.iter().map(|record| record.steps[index].seconds).sum();
        step
    };
    records[0].steps.iter().enumerate().map(step).collect()
}
