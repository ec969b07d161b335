//! An answer as a caller sees it, which ends before the first of its stop texts.

use hushloop_base::Status;
use hushloop_client::FinishReason;

use crate::Spelt;

pub struct Choice {
    pub text: String,
    /// One for each token that was read, up to the one that completes a stop text.
    pub statuses: Vec<Status>,
    /// That of the model's end token, if the answer stopped at one.
    pub end_status: Option<Status>,
    pub finish_reason: FinishReason,
}

impl Choice {
    /// Unless the answer `is_whole`, the text leaves out an end that may yet grow into a stop text.
    pub fn new(Spelt { answer, pieces }: &Spelt, stops: &[String], is_whole: bool) -> Self {
        let statuses = |count| answer.tokens.iter().take(count).map(|token| token.status).collect();
        let mut text = String::new();
        for (count, piece) in (1..).zip(pieces) {
            text.push_str(piece);
            if let Some(start) = stops.iter().filter_map(|stop| text.find(stop)).min() {
                text.truncate(start);
                return Self {
                    text,
                    statuses: statuses(count),
                    end_status: None,
                    finish_reason: FinishReason::Stop,
                };
            }
        }
        if is_whole {
            text.clone_from(&answer.text);
        } else {
            let mut starts = text.char_indices().map(|(start, _)| start);
            let open = starts.find(|&start| stops.iter().any(|stop| stop.starts_with(&text[start..])));
            text.truncate(open.unwrap_or(text.len()));
        }
        Self {
            text,
            statuses: statuses(pieces.len()),
            end_status: answer.end_status,
            finish_reason: answer.finish_reason,
        }
    }

    pub fn tokens(&self) -> usize {
        self.statuses.len() + usize::from(self.end_status.is_some())
    }
}

#[cfg(test)]
mod tests {
    use hushloop_base::Token;
    use hushloop_client::Answer;

    use super::*;

    fn choice(pieces: &[&str], stops: &[&str], is_whole: bool) -> (String, usize, FinishReason) {
        let mut answer = Answer::empty(true);
        (answer.text, answer.tokens) =
            (pieces.concat(), vec![Token::new(Some(1), Status::Ok, None); pieces.len()]);
        let owned = |texts: &[&str]| Vec::from_iter(texts.iter().map(|&text| String::from(text)));
        let choice = Choice::new(&Spelt { answer, pieces: owned(pieces) }, &owned(stops), is_whole);
        (choice.text.clone(), choice.tokens(), choice.finish_reason)
    }

    #[test]
    fn a_stop_may_span_tokens_and_its_start_is_held_back() {
        let pieces = ["naï", "ve é", "té", "!"];
        assert_eq!(choice(&pieces, &["!", "ét"], true), ("naïve ".into(), 3, FinishReason::Stop));
        assert_eq!(choice(&pieces[..2], &["ét"], false), ("naïve ".into(), 2, FinishReason::Length));
        assert_eq!(choice(&pieces[..2], &["ét"], true), ("naïve é".into(), 2, FinishReason::Length));
        assert_eq!(choice(&pieces, &["e", "v"], false), ("naï".into(), 2, FinishReason::Stop));
    }
}
