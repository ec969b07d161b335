//! The server's description of its model: all that a client needs, and no weights.

use std::io::{self, Read, Write};
use std::num::NonZeroUsize;

use hushloop_text::{FixedChat, Template};
use serde::{Deserialize, Serialize};

use crate::{FileError, Header, Kind, PublicParams, Reader, SectionName, Writer};

const TOKENIZER: SectionName = *b"tokenize";
/// Twice the largest `tokenizer.json` in common use.
const MAX_TOKENIZER_BYTES: u64 = 64 << 20;
const MAX_END_TOKENS: usize = 256;

/// All of a manifest but its tokenizer.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ManifestHeader {
    /// The preset, the model and the context.
    #[serde(rename = "terms")]
    pub public: PublicParams,
    /// The model's start token, for a client that asks for one when the tokenizer adds none.
    pub prefix: Vec<u32>,
    /// Whether every client asks for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub start_token: bool,
    /// The tokens that end an answer.
    pub end_tokens: Vec<u32>,
    /// The model's chat template, which the client runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<Template>,
    /// What format versions 1 and 2 hold in place of the template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chat: Option<FixedChat>,
    /// Only for a model that gives labels and no text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub classifier: Option<Classifier>,
    /// The most prompts that can share a ciphertext, which the model's width limits. Format versions 1 and 2 do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub most_lanes: Option<NonZeroUsize>,
}

/// What a client must know of a sequence-classification head.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Classifier {
    /// The name of each logit.
    pub labels: Vec<String>,
    /// Whether each label has its own sigmoid. Otherwise they share a softmax.
    pub multi_label: bool,
    /// The head reads the last token that is not this one.
    pub pad_token: Option<u32>,
}

impl ManifestHeader {
    /// The number of logits that the model gives: one for each id, or for each label.
    pub fn logits(&self) -> usize {
        self.classifier.as_ref().map_or(self.public.vocabulary, |classifier| classifier.labels.len())
    }
}

impl Header for ManifestHeader {
    fn check(&self) -> Result<(), String> {
        self.public.check()?;
        // The smallest job has one token of prompt and one of answer.
        self.public.check_prefix(&self.prefix, 2)?;
        if self.prefix.is_empty() {
            return Err("it names no start token".into());
        }
        if self.end_tokens.len() > MAX_END_TOKENS || !self.public.has_ids(&self.end_tokens) {
            return Err("the end tokens are too many or outside the vocabulary".into());
        }
        if self
            .classifier
            .as_ref()
            .is_some_and(|own| !(1..=self.public.vocabulary).contains(&own.labels.len()))
        {
            return Err("its classifier has no labels, or more than there are ids".into());
        }
        Ok(())
    }
}

/// A manifest in memory.
#[derive(Clone)]
pub struct Manifest {
    /// All but the tokenizer.
    pub header: ManifestHeader,
    /// The text of the model's `tokenizer.json`.
    pub tokenizer_json: String,
}

impl Manifest {
    /// Reads and checks a whole manifest.
    pub fn read(mut reader: Reader<impl Read>) -> Result<Self, FileError> {
        let header = reader.header(Kind::Manifest)?;
        let tokenizer_json = reader.section(TOKENIZER, |section| {
            let mut bytes = Vec::new();
            if section.take(MAX_TOKENIZER_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_TOKENIZER_BYTES {
                return Err(io::Error::other("its tokenizer is over 64 MiB"));
            }
            String::from_utf8(bytes).map_err(|_| io::Error::other("its tokenizer is not UTF-8"))
        })?;
        reader.finish()?;
        Ok(Self { header, tokenizer_json })
    }

    /// Writes the whole manifest.
    pub fn write(&self, sink: impl Write) -> io::Result<()> {
        let mut writer = Writer::new(sink, Kind::Manifest, &self.header)?;
        writer.section(TOKENIZER, |section| section.write_all(self.tokenizer_json.as_bytes()))?;
        writer.finish()
    }
}
