//! Printing answers, with what must be said about them.

use hushloop::{Answer, Answers, Choice, Event, FinishReason, Generation, Params, Status, Verification};
use serde_json::Value;

use crate::cli::console::Console;
use crate::cli::failure::Outcome;
use crate::cli::setup::warn_if_insecure;

/// Prints the text of decrypted answers, and their warnings. They are not `whole` while their job has tokens to come.
pub fn show_answers(
    answers: &Answers,
    ids: &[Value],
    whole: bool,
    params: Params,
    console: &mut Console,
) -> Outcome {
    console.end_stage();
    warn_if_insecure(params, console);
    if let ([answer], false) = (&answers.each[..], answers.is_batch) {
        show_alone(answer, "", console);
    } else {
        (1..).zip(&answers.each).for_each(|(number, answer)| show_in_batch(number, answer, ids, console));
    }
    if whole {
        note_length(&answers.each, console);
    }
    let has_remark = |answer: &Answer| {
        let mut statuses = answer.tokens.iter().map(|token| token.status).chain(answer.end_status);
        statuses.any(|status| status != Status::Ok)
            || answer.is_cut_short()
            || whole && answer.finish_reason == FinishReason::Length
    };
    if answers.each.iter().any(has_remark) {
        console.note("note: keep this from the server. A dishonest one learns about your key from any reaction to an answer");
    }
    outcome_of(&answers.each)
}

/// Prints an answer's text, or a line for each of its choices. `whose` follows the name of a token in a warning.
pub fn show_alone(answer: &Answer, whose: &str, console: &mut Console) {
    if let Some(scores) = &answer.scores {
        scores.choices.iter().for_each(|choice| console.row(cells(choice)));
    } else {
        console.show(Event::Text(&answer.text));
        console.end_text();
    }
    warn_of(answer, whose, console);
}

/// Prints the row of prompt number `prompt`, after its id if the batch has `ids`.
pub fn show_in_batch(prompt: usize, answer: &Answer, ids: &[Value], console: &mut Console) {
    let own = match &answer.scores {
        Some(scores) if answer.is_cut_short() => vec![scores.status.name().into()],
        Some(scores) => scores.choices.iter().flat_map(cells).collect(),
        None => vec![answer.text.as_str().into()],
    };
    console.row(ids.get(prompt - 1).cloned().into_iter().chain(own));
    warn_of(answer, &format!(" of prompt {prompt}"), console);
}

/// A choice's text, and its probability to four places.
fn cells(choice: &Choice) -> [Value; 2] {
    [choice.text.as_str().into(), ((choice.probability * 1e4).round() / 1e4).into()]
}

fn warn_of(answer: &Answer, whose: &str, console: &Console) {
    let first = answer
        .scores
        .as_ref()
        .map(|scores| scores.status)
        .or(answer.tokens.first().map(|token| token.status));
    match first {
        Some(Status::AfterTie) => console.note(&format!(
            "warning: the answer{whose} is after_tie: an earlier turn fed a blend back, so it may differ from the plain model's"
        )),
        Some(Status::OutOfRange) if answer.scores.is_some() => console.note(&format!(
            "warning: the answer{whose} is out_of_range: a value left the range that the circuit covers, so there are no probabilities"
        )),
        _ => {}
    }
    for (number, token) in (1..).zip(&answer.tokens) {
        warn_if_unsound(&format!("{number}{whose}"), token.status, console);
    }
    warn_if_end_tied(whose, answer, console);
}

pub fn warn_if_end_tied(whose: &str, answer: &Answer, console: &Console) {
    if answer.end_status == Some(Status::NearTie) {
        console
            .note(&format!("warning: the end token{whose} is near_tie, so the plain model may have gone on"));
    }
}

/// `place` opens each note.
pub fn show_checks(generation: &Generation, place: &str, console: &Console) {
    // The server also computes what follows an end token, which nobody reads.
    if generation.answer.finish_reason != FinishReason::Stop {
        generation.escapes.iter().for_each(|escape| console.note(&format!("note: {place}{escape}")));
    }
    generation.verification.iter().for_each(|checks| show_verification(checks, console));
}

/// Says so if `-n` ended an answer before the model did.
pub fn note_length<'a>(answers: impl IntoIterator<Item = &'a Answer>, console: &Console) {
    let answers = Vec::from_iter(answers);
    let mut cut = answers.iter().filter(|answer| answer.finish_reason == FinishReason::Length);
    let Some(limit) = cut.next().map(|first| first.tokens.len()) else { return };
    let which = match answers.len() {
        1 => "the answer".into(),
        all => format!("{} of the {all} answers", 1 + cut.count()),
    };
    console.note(&format!("note: {which} stopped at the length limit, -n {limit}"));
}

/// The warning of a near tie also stands for the tokens after it.
pub fn warn_if_unsound(number: &str, status: Status, console: &Console) {
    let meaning = match status {
        Status::Ok | Status::AfterTie => return,
        Status::NearTie => {
            "a blend of the best few was fed back, so later tokens are after_tie and may differ from the plain model's"
        }
        _ => "a value left the range that the circuit covers, so the answer stops before it",
    };
    console.note(&format!("warning: token {number} is {}: {meaning}", status.name()));
}

pub fn outcome_of<'a>(answers: impl IntoIterator<Item = &'a Answer>) -> Outcome {
    if answers.into_iter().any(Answer::is_cut_short) { Outcome::CutShort } else { Outcome::Done }
}

fn show_verification(checks: &Verification, console: &Console) {
    console.note("Step    Token    Plain      Gap   Alignment");
    for (number, step) in (1..).zip(&checks.steps) {
        let id = step.id.map_or("none".into(), |id| id.to_string());
        let (plain, gap, alignment) = (step.plain_id, step.gap, step.alignment);
        let remark = if step.agrees() { "" } else { "   differs" };
        console.note(&format!("{number:>4} {id:>8} {plain:>8} {gap:>8.3} {alignment:>11.7}{remark}"));
    }
    let agreeing = checks.steps.iter().filter(|step| step.agrees()).count();
    let first = checks.first_difference().map(|index| format!("; the first to differ is step {}", index + 1));
    console.note(&format!(
        "Tokens that agree with the plain model: {agreeing} of {}{}",
        checks.steps.len(),
        first.unwrap_or_default()
    ));
}
