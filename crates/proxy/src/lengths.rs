//! Hiding how long the earlier answers are in a chat that is sent whole.
//!
//! Such a chat is padded as if each answer had used all its tokens. The server knows that number already.

use hushloop_base::Error;
use hushloop_client::{Input, Role};

use crate::shared::Shared;
use crate::{Encoded, Question};

/// Programs often trim an answer before they send it back.
fn name(shared: &Shared, answer: &str) -> String {
    format!("answer-{}", shared.store.fingerprint(&answer.trim()))
}

/// Records that `answer` came from a job of so many `tokens`.
pub fn remember(shared: &Shared, answer: &str, tokens: usize) {
    if let Err(error) = shared.store.write(&name(shared, answer), &tokens) {
        shared.note(error.to_string());
    }
}

/// The length to show for `question`, if it repeats any such answer.
pub fn padded(shared: &Shared, question: &Question, encoded: &Encoded) -> Result<Option<usize>, Error> {
    let Input::Messages(messages) = &question.inputs[0] else { return Ok(None) };
    let (mut blanked, mut allowance) = (messages.clone(), 0);
    for message in blanked.iter_mut().filter(|message| message.role == Role::Assistant) {
        if let Some(tokens) = shared.store.read::<usize>(&name(shared, &message.content))? {
            allowance += tokens;
            message.content.clear();
        }
    }
    if allowance == 0 {
        return Ok(None);
    }
    let rest =
        shared.upstream.encode(&Question { inputs: vec![Input::Messages(blanked)], ..question.clone() })?;
    // Only rarely does an answer's text take more tokens than the model wrote, as one with broken characters does.
    let length = (rest.private[0].len() + allowance).max(encoded.private[0].len());
    Ok(Some(shared.upstream.pad(encoded.prefix.len(), length, question.tokens)))
}
