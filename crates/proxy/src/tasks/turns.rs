//! Which job has given which answer, so that a chat that goes on from it can use its kept cache.
//!
//! A record is named by a fingerprint of the call's token ids and the answer's text, and holds neither.

use hushloop_client::{Answer, Input, Role};
use hushloop_protocol::wire::Job;
use serde::{Deserialize, Serialize};

use crate::call::Call;
use crate::shared::Shared;
use crate::{Encoded, FollowUp, ProxyError, Question};

#[derive(Serialize, Deserialize)]
struct Turn {
    job: String,
    /// Those of its prompt and its answer.
    tokens: usize,
}

fn name(shared: &Shared, encoded: &Encoded, answer: &str) -> String {
    format!("turn-{}", shared.store.fingerprint(&(&encoded.prefix, &encoded.private, answer)))
}

pub fn remember(shared: &Shared, call: &Call, job: &Job, answer: &Answer) -> Result<(), ProxyError> {
    let turn = Turn { job: job.id.clone(), tokens: call.prompt_tokens() + answer.tokens.len() };
    shared.store.write(&name(shared, &call.encoded, &answer.text), &turn)
}

/// How `question` goes on from the answer that is its latest message of the assistant, and the tokens up to there.
pub fn recall(shared: &Shared, question: &Question) -> Option<(FollowUp, usize)> {
    let [Input::Messages(messages)] = &question.inputs[..] else { return None };
    let at = messages[..messages.len() - 1].iter().rposition(|message| message.role == Role::Assistant)?;
    let earlier =
        Question { inputs: vec![Input::Messages(messages[..at].into())], padded: None, ..question.clone() };
    let name = name(shared, &shared.upstream.encode(&earlier).ok()?, &messages[at].content);
    let Turn { job, tokens } = shared.store.read(&name).ok()??;
    Some((FollowUp { job, rest: Input::Messages(messages[at + 1..].into()) }, tokens))
}
