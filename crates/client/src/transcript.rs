//! From readings to the answer that a user sees.

use hushloop_base::{Error, Event, Status, Token};
use hushloop_text::{StreamDecoder, Tokenizer};

use crate::{Reading, Scores};

/// What the model wrote.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Answer {
    /// The text of `tokens`. It is the model's own, control characters included.
    pub text: String,
    /// The tokens before the end token, unless that is ignored. One that is out of range is the last.
    pub tokens: Vec<Token>,
    /// Whether it was computed under encryption at 128 bits.
    pub secure: bool,
    /// Why there are no more tokens.
    pub finish_reason: FinishReason,
    /// The status of the end token, if the answer stopped at one. After a near tie, the plain model may have gone on.
    pub end_status: Option<Status>,
    /// What a scoring job gives in place of text and tokens.
    pub scores: Option<Scores>,
}

/// Why an [`Answer`] ends where it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model wrote its end token, or the job was a scoring job.
    Stop,
    /// The tokens that were asked for, or that a running job has finished, are used up.
    Length,
    /// A value left the range that the circuit covers.
    OutOfRange,
}

impl FinishReason {
    /// Its name in JSON: `stop`, `length` or `out_of_range`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::OutOfRange => "out_of_range",
        }
    }
}

impl Answer {
    #[doc(hidden)]
    pub fn empty(secure: bool) -> Self {
        Self {
            text: String::new(),
            tokens: Vec::new(),
            secure,
            finish_reason: FinishReason::Length,
            end_status: None,
            scores: None,
        }
    }

    #[doc(hidden)]
    pub fn scored(scores: Scores, secure: bool) -> Self {
        let is_sound = scores.status != Status::OutOfRange;
        let finish_reason = if is_sound { FinishReason::Stop } else { FinishReason::OutOfRange };
        Self { finish_reason, scores: Some(scores), ..Self::empty(secure) }
    }

    /// Whether the answer stops early because a value left its range.
    pub fn is_cut_short(&self) -> bool {
        self.finish_reason == FinishReason::OutOfRange
    }
}

/// The answers in a response to any request.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Answers {
    /// One for each prompt, in their order.
    pub each: Vec<Answer>,
    /// Whether the request was a batch, even one of a single prompt.
    pub is_batch: bool,
    /// The id of that request, in hexadecimal. Format versions 1 and 2 have none.
    pub request_id: Option<String>,
}

impl Answers {
    #[doc(hidden)]
    pub fn new(each: Vec<Answer>, is_batch: bool, request_id: Option<String>) -> Self {
        Self { each, is_batch, request_id }
    }
}

/// Collects tokens as they come, and drops all that follows an end token or a failed range check.
pub struct Transcript<'a> {
    decoder: StreamDecoder<'a>,
    end_tokens: &'a [u32],
    has_tied: bool,
    answer: Answer,
}

impl<'a> Transcript<'a> {
    /// `secure` says whether the tokens were computed under encryption at 128 bits.
    pub fn new(tokenizer: &'a Tokenizer, end_tokens: &'a [u32], ignore_eos: bool, secure: bool) -> Self {
        Self {
            decoder: StreamDecoder::new(tokenizer),
            end_tokens: if ignore_eos { &[] } else { end_tokens },
            has_tied: false,
            answer: Answer::empty(secure),
        }
    }

    /// The same in a conversation whose cache may have a blend, after which no token is `ok`.
    pub fn after_blend(self, has_tied: bool) -> Self {
        Self { has_tied, ..self }
    }

    /// Takes the next token. `gap` is its lead in logits, which only the plain model knows.
    pub fn push(
        &mut self,
        reading: Reading,
        gap: Option<f64>,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        if self.answer.finish_reason != FinishReason::Length {
            return Ok(());
        }
        let (id, status) = match reading {
            Reading::Ok(id) if self.has_tied => (Some(id), Status::AfterTie),
            Reading::Ok(id) => (Some(id), Status::Ok),
            Reading::NearTie(id) => (Some(id), Status::NearTie),
            Reading::OutOfRange => (None, Status::OutOfRange),
        };
        self.has_tied |= status == Status::NearTie;
        if id.is_some_and(|id| self.end_tokens.contains(&id)) {
            (self.answer.finish_reason, self.answer.end_status) = (FinishReason::Stop, Some(status));
            return Ok(());
        }
        let token = Token::new(id, status, gap);
        self.answer.tokens.push(token);
        on_event(Event::Token(&token));
        match id {
            Some(id) => append(&mut self.answer, &self.decoder.push(id)?, on_event),
            None => self.answer.finish_reason = FinishReason::OutOfRange,
        }
        Ok(())
    }

    /// Ends the text, even in the middle of a character.
    pub fn finish(mut self, on_event: &mut dyn FnMut(Event)) -> Result<Answer, Error> {
        append(&mut self.answer, &self.decoder.finish()?, on_event);
        Ok(self.answer)
    }
}

fn append(answer: &mut Answer, text: &str, on_event: &mut dyn FnMut(Event)) {
    if !text.is_empty() {
        answer.text.push_str(text);
        on_event(Event::Text(text));
    }
}
