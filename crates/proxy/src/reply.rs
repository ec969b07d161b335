//! The JSON of a completion, whole or in chunks.

use hushloop_client::{FinishReason, Input};
use hushloop_protocol::wire::{JOB_ID_PREFIX, Job};
use serde_json::{Value, json};

use crate::call::{Call, Endpoint};
use crate::choice::Choice;
use crate::refusal::Refusal;
use crate::shared::Shared;
use crate::{Spelt, lengths};

/// A call with the job that answers it.
pub struct Reply<'a> {
    pub shared: &'a Shared,
    pub call: &'a Call,
    pub job: &'a Job,
    /// The prompt's tokens that a kept cache holds.
    pub cached_tokens: usize,
}

impl Reply<'_> {
    pub fn whole(&self, answers: &[Spelt]) -> Result<Value, Refusal> {
        let choices = self.final_choices(answers)?;
        let entry = |(index, choice): (usize, &Choice)| {
            let content = match self.call.endpoint {
                Endpoint::Completions => ("text", json!(choice.text)),
                Endpoint::Chat => {
                    ("message", json!({ "role": "assistant", "content": choice.text, "refusal": null }))
                }
            };
            entry(index, content, Some(choice))
        };
        let mut reply = self.frame(false, choices.iter().enumerate().map(entry).collect());
        reply["usage"] = self.usage(&choices);
        Ok(reply)
    }

    /// The chunks of the text that has not been `sent` yet, which then is.
    pub fn chunks(
        &self,
        answers: &[Spelt],
        is_whole: bool,
        sent: &mut Vec<String>,
    ) -> Result<Vec<Value>, Refusal> {
        let mut chunks = Vec::new();
        for (index, choice) in self.choices(answers, is_whole).into_iter().enumerate() {
            if index == sent.len() {
                sent.push(String::new());
                let opening = ("delta", json!({ "role": "assistant", "content": "" }));
                chunks.extend((self.call.endpoint == Endpoint::Chat).then(|| entry(index, opening, None)));
            }
            let changed = || Refusal::job_failed("the server has changed tokens that it had already given");
            let fresh = choice.text.strip_prefix(&sent[index]).ok_or_else(changed)?;
            chunks.extend((!fresh.is_empty()).then(|| entry(index, self.delta(fresh), None)));
            sent[index] = choice.text;
        }
        Ok(chunks.into_iter().map(|entry| self.frame(true, vec![entry])).collect())
    }

    /// The chunks that follow all the text.
    pub fn last_chunks(&self, answers: &[Spelt]) -> Result<Vec<Value>, Refusal> {
        let choices = self.final_choices(answers)?;
        let ending = |(index, choice)| self.frame(true, vec![entry(index, self.delta(""), Some(choice))]);
        let mut chunks = Vec::from_iter(choices.iter().enumerate().map(ending));
        if self.call.include_usage {
            let mut last = self.frame(true, Vec::new());
            last["usage"] = self.usage(&choices);
            chunks.push(last);
        }
        Ok(chunks)
    }

    fn final_choices(&self, answers: &[Spelt]) -> Result<Vec<Choice>, Refusal> {
        let choices = self.choices(answers, true);
        require_sound(&choices)?;
        for choice in choices.iter().filter(|_| self.call.endpoint == Endpoint::Chat) {
            lengths::remember(self.shared, &choice.text, self.call.question.tokens);
        }
        Ok(choices)
    }

    fn choices(&self, answers: &[Spelt], is_whole: bool) -> Vec<Choice> {
        let choice = |(answer, input): (&Spelt, &Input)| {
            let mut choice = Choice::new(answer, &self.call.stops, is_whole);
            if let (Input::Text(prompt), true) = (input, self.call.echo) {
                choice.text.insert_str(0, prompt);
            }
            choice
        };
        answers.iter().zip(&self.call.question.inputs).map(choice).collect()
    }

    fn delta(&self, text: &str) -> (&'static str, Value) {
        match self.call.endpoint {
            Endpoint::Completions => ("text", json!(text)),
            Endpoint::Chat if text.is_empty() => ("delta", json!({})),
            Endpoint::Chat => ("delta", json!({ "content": text })),
        }
    }

    fn frame(&self, is_chunk: bool, choices: Vec<Value>) -> Value {
        let (prefix, object) = match self.call.endpoint {
            Endpoint::Completions => ("cmpl", "text_completion"),
            Endpoint::Chat => {
                ("chatcmpl", if is_chunk { "chat.completion.chunk" } else { "chat.completion" })
            }
        };
        let public = &self.shared.upstream.manifest().public;
        json!({
            "id": format!("{prefix}-{}", self.job.id.trim_start_matches(JOB_ID_PREFIX)),
            "object": object,
            "created": self.job.created_at,
            "model": public.model_name,
            "choices": choices,
            "hushloop": { "job": self.job.id, "secure": public.secure },
        })
    }

    fn usage(&self, choices: &[Choice]) -> Value {
        let (prompt, completion) =
            (self.call.prompt_tokens(), choices.iter().map(Choice::tokens).sum::<usize>());
        json!({
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": { "cached_tokens": self.cached_tokens.min(prompt) },
        })
    }
}

/// One of `choices`, with how it `ended` if it has.
fn entry(index: usize, (field, content): (&str, Value), ended: Option<&Choice>) -> Value {
    let finish_reason = ended.map(|choice| choice.finish_reason.name());
    let mut entry =
        json!({ "index": index, field: content, "logprobs": null, "finish_reason": finish_reason });
    if let Some(choice) = ended {
        let statuses = Vec::from_iter(choice.statuses.iter().map(|status| status.name()));
        entry["hushloop"] =
            json!({ "statuses": statuses, "end_status": choice.end_status.map(|status| status.name()) });
    }
    entry
}

fn require_sound(choices: &[Choice]) -> Result<(), Refusal> {
    let unsound =
        choices.iter().enumerate().find(|(_, choice)| choice.finish_reason == FinishReason::OutOfRange);
    unsound.map_or(Ok(()), |(index, choice)| {
        Err(Refusal::out_of_range(format!(
            "token {} of choice {index} is out_of_range: a value left the range that the circuit covers. \
             Keep this from the server. A dishonest one learns about your key from any reaction to an answer",
            choice.statuses.len()
        )))
    })
}
