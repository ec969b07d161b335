//! From decrypted logits to the probabilities of a few choices.

use hushloop_base::Status;
use hushloop_protocol::ManifestHeader;
use hushloop_text::Tokenizer;

use crate::ClientError;

/// Logits are rounded to multiples of this. Their noise, which tells about the secret key, is far smaller.
const LOGIT_STEP: f64 = 1.0 / 256.0;

/// The result of a scoring job.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scores {
    /// In the order in which they were given, or in that of a classifier's labels. There are none if a value left its range.
    pub choices: Vec<Choice>,
    /// [`Status::Ok`] or [`Status::OutOfRange`], or in a conversation that has a blend, [`Status::AfterTie`].
    pub status: Status,
}

/// One possible answer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Choice {
    /// The text that was given, or a classifier's label.
    pub text: String,
    /// Its share among the choices, by the logit of its first token. Each label of a multi-label classifier has its own.
    pub probability: f64,
}

/// The choices that logits are read with.
pub struct Choices {
    /// Each text, and the number of its logit.
    list: Vec<(String, usize)>,
    is_multi_label: bool,
}

impl Choices {
    /// A classifier's labels, or else `texts`, which must begin with different tokens.
    pub fn new(
        tokenizer: &Tokenizer,
        manifest: &ManifestHeader,
        texts: &[String],
    ) -> Result<Self, ClientError> {
        if let Some(classifier) = &manifest.classifier {
            let list = classifier.labels.iter().cloned().zip(0..).collect();
            let labels = Self { list, is_multi_label: classifier.multi_label };
            return if texts.is_empty() { Ok(labels) } else { Err(ClientError::OwnLabels) };
        }
        if texts.len() < 2 {
            return Err(ClientError::FewChoices);
        }
        let mut list = Vec::<(String, usize)>::new();
        for text in texts {
            let first = tokenizer.encode(text).ok().and_then(|ids| ids.first().copied());
            let first = first.filter(|&id| manifest.public.has_ids(&[id]));
            let id = first.ok_or_else(|| ClientError::UnspeltChoice(text.clone()))? as usize;
            if let Some((twin, _)) = list.iter().find(|(_, other)| *other == id) {
                return Err(ClientError::SharedFirstToken(twin.clone(), text.clone()));
            }
            list.push((text.clone(), id));
        }
        Ok(Self { list, is_multi_label: false })
    }

    /// Reads `logits`, unless the step was not healthy. `has_blend` says whether one counts in its conversation.
    pub fn read(&self, logits: &[f64], is_healthy: bool, has_blend: bool) -> Scores {
        let own =
            Vec::from_iter(self.list.iter().map(|&(_, at)| (logits[at] / LOGIT_STEP).round() * LOGIT_STEP));
        if !is_healthy || !own.iter().all(|logit| logit.is_finite()) {
            return Scores { choices: Vec::new(), status: Status::OutOfRange };
        }
        let choice = |((text, _), &logit): (&(String, usize), &f64)| {
            let rivals = if self.is_multi_label { &[logit, 0.0][..] } else { &own };
            Choice {
                text: text.clone(),
                probability: rivals.iter().map(|rival| (rival - logit).exp()).sum::<f64>().recip(),
            }
        };
        let status = if has_blend { Status::AfterTie } else { Status::Ok };
        Scores { choices: self.list.iter().zip(&own).map(choice).collect(), status }
    }
}
