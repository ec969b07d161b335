//! The settings of a sequence-classification head, as transformers' `text-classification` pipeline reads them.

use serde_json::Value;

use crate::ModelError;
use crate::settings::Settings;

/// In lower case, what the name of a classifier's class holds.
pub(crate) const TASK: &str = "forsequenceclassification";

const DEFAULT_LABELS: usize = 2;
/// Far above any published model. It bounds the default names that a `config.json` alone can ask for.
const MOST_LABELS: usize = 1 << 16;

/// What a model with a sequence-classification head answers with.
#[derive(Clone, Debug, PartialEq)]
pub struct Classifier {
    /// The name of each row of [`Model::classifier_head`](crate::Model::classifier_head). There is at least one.
    pub labels: Vec<String>,
    /// Whether each label's probability is the sigmoid of its own logit, and not a softmax over all of them.
    pub is_multi_label: bool,
    /// `pad_token_id`, if it is in the vocabulary. The head reads the state of the last token that is not this one,
    /// or that of the first token if there is no other.
    pub pad_token: Option<u32>,
}

impl Classifier {
    /// Only the class tells. Language models have stray labels too, and GPT-2 is one of them.
    pub(crate) fn is_described_by(settings: &Settings) -> bool {
        settings.class().is_some_and(|class| class.to_ascii_lowercase().contains(TASK))
    }

    /// None for a language model. `default_pad_token` is the family's `pad_token_id`.
    pub(crate) fn read(
        settings: &Settings,
        vocabulary: usize,
        default_pad_token: Option<u32>,
    ) -> Result<Option<Self>, ModelError> {
        if !Self::is_described_by(settings) {
            return Ok(None);
        }
        let (single, multi) = ("single_label_classification", "multi_label_classification");
        if settings.get("problem_type").is_some_and(|problem| problem == "regression") {
            return Err(ModelError::Regression);
        }
        let is_stated_multi =
            settings.read("problem_type", single, &format!("{single} or {multi}"), |value| {
                (value == single || value == multi).then_some(value == multi)
            })?;
        let labels = labels(settings)?;
        Ok(Some(Self {
            // A softmax over one label would always give 1.
            is_multi_label: is_stated_multi || labels.len() == 1,
            labels,
            pad_token: settings.pad_token(vocabulary, default_pad_token)?,
        }))
    }
}

fn labels(settings: &Settings) -> Result<Vec<String>, ModelError> {
    if settings.get("id2label").is_some() {
        let expected = "a name for each label id from 0 up, with no id left out";
        return settings.read("id2label", Value::Null, expected, names_by_id);
    }
    // `_num_labels` is how transformers 2 saved the count.
    let field = if settings.get("num_labels").is_some() { "num_labels" } else { "_num_labels" };
    let count = settings.size(field, DEFAULT_LABELS, MOST_LABELS)?;
    Ok((0..count).map(|id| format!("LABEL_{id}")).collect())
}

/// The keys are decimal texts in any order. A name may be a number or a truth value, as a data set's column had it.
fn names_by_id(id2label: &Value) -> Option<Vec<String>> {
    let entries = id2label.as_object().filter(|entries| !entries.is_empty())?;
    let mut names = vec![None; entries.len()];
    for (id, name) in entries {
        *names.get_mut(id.parse::<usize>().ok()?)? = match name {
            Value::String(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(name.to_string()),
            _ => None,
        };
    }
    names.into_iter().collect()
}
