//! The public parameters and the key id, which tie a file to its preset, its model and its keys.

use std::fmt;

use hushloop_params::Preset;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Hex;
use crate::ids::Packing;
use crate::limits::{MAX_BATCH, MAX_CONTEXT, MAX_VOCABULARY};

/// The level of a request's ciphertexts. It is part of the format.
pub const PROMPT_LEVEL: usize = 2;

const MAX_NAME_CHARACTERS: usize = 128;

/// The public parameters that a manifest fixes. Keys, requests and responses repeat them, under the name `terms`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublicParams {
    /// Stored by name only, so that a file cannot bring parameters of its own.
    #[serde(serialize_with = "preset_name", deserialize_with = "named_preset")]
    pub preset: &'static Preset,
    /// Repeats the preset's rating, so that an insecure file says so itself.
    pub secure: bool,
    /// For people only: models are compared by digest.
    pub model_name: String,
    /// Covers the weights, the configuration and the tokenizer.
    pub model_digest: Hex<32>,
    /// The number of token ids.
    pub vocabulary: usize,
    /// The most positions that prefix, prompt and new tokens may take together.
    pub context: usize,
    /// Whether the evaluation keys include the TFHE keys for lookup tables. Keys serve their model either way.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tables: bool,
}

fn preset_name<S: Serializer>(preset: &&'static Preset, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(preset.stored_name())
}

fn named_preset<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'static Preset, D::Error> {
    let refuse = |why: &dyn fmt::Display| {
        de::Error::custom(format!("its parameters are not one of our presets ({why})"))
    };
    let name = String::deserialize(deserializer).map_err(|_| refuse(&"a preset is given by name"))?;
    Preset::by_stored_name(&name).map_err(|error| refuse(&error))
}

/// `name`, cut to what a header may carry: a short line of printable ASCII.
pub fn presentable_name(name: &str) -> String {
    name.chars()
        .take(MAX_NAME_CHARACTERS)
        .map(|c| if c.is_ascii_graphic() || c == ' ' { c } else { '?' })
        .collect()
}

impl PublicParams {
    /// The ciphertexts that hold one token from each of a batch's `lanes`, as one-hot vectors.
    pub fn ciphertexts_per_token(&self, lanes: usize) -> usize {
        (self.vocabulary * lanes).div_ceil(self.preset.slots())
    }

    /// The largest request that a server accepts, without its framing, counted at 64 bits for each residue. It has room for
    /// a one-hot vector at each position of the context, which covers any lone prompt with its sampling noise, and for the ids
    /// of any batch.
    pub fn most_request_bytes(&self) -> u64 {
        let ids = |bits: u32| {
            Packing::new(self.context, 1 << bits, self.preset.slots()).ciphertexts(MAX_BATCH >> bits)
        };
        let ciphertexts =
            self.context * self.ciphertexts_per_token(1) + (0..=MAX_BATCH.ilog2()).map(ids).sum::<usize>();
        // A request holds one of each ciphertext's two polynomials, and a seed for the other.
        ciphertexts as u64 * self.preset.ciphertext_bytes(PROMPT_LEVEL) / 2
    }

    /// Settles an offer on `preset`, if the offered one takes its files.
    pub fn settle_on(&mut self, preset: &'static Preset) {
        if self.preset.takes(preset) {
            self.preset = preset;
        }
    }

    /// Checks that keys with these parameters suit what is `offered`: the same model, and a preset that takes theirs.
    pub fn require_suited(&self, offered: &Self) -> Result<(), Mismatch> {
        let mut offered = offered.clone();
        offered.settle_on(self.preset);
        self.require_same_model(&offered)
    }

    /// Checks that `other` has the same preset and model, which is all that keys depend on.
    fn require_same_model(&self, other: &Self) -> Result<(), Mismatch> {
        if self.preset != other.preset {
            let is_ambiguous = self.preset.name() == other.preset.name();
            let name = if is_ambiguous { Preset::stored_name } else { Preset::name };
            return Err(Mismatch::Preset(name(self.preset), name(other.preset)));
        }
        if (self.model_digest, self.vocabulary) != (other.model_digest, other.vocabulary) {
            let [own, other] =
                [self, other].map(|public| format!("{} ({:.12})", public.model_name, public.model_digest));
            return Err(Mismatch::Model(own, other));
        }
        Ok(())
    }

    /// Checks that `other` has the same preset, model and context.
    pub fn require_same(&self, other: &Self) -> Result<(), Mismatch> {
        self.require_same_model(other)?;
        if self.context != other.context {
            return Err(Mismatch::Context(self.context, other.context));
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if self.secure != self.preset.is_secure() {
            return Err(format!("it misstates whether the preset {} is secure", self.preset.name()));
        }
        if self.model_name != presentable_name(&self.model_name) {
            return Err("the model's name is not a short line of printable ASCII".into());
        }
        if !(2..=MAX_VOCABULARY).contains(&self.vocabulary) {
            return Err(format!("the vocabulary of {} is not from 2 to {MAX_VOCABULARY}", self.vocabulary));
        }
        if self.context > MAX_CONTEXT {
            return Err(format!("the context of {} is over {MAX_CONTEXT}", self.context));
        }
        Ok(())
    }

    /// Checks a public prefix, and that the context holds it and the `following` tokens.
    pub(crate) fn check_prefix(&self, prefix: &[u32], following: usize) -> Result<(), String> {
        if !self.has_ids(prefix) {
            return Err("the public prefix is outside the vocabulary".into());
        }
        if prefix.len().saturating_add(following) > self.context {
            return Err(format!("the context of {} is too small for its tokens", self.context));
        }
        Ok(())
    }

    /// Whether all of `ids` are in the vocabulary.
    pub fn has_ids(&self, ids: &[u32]) -> bool {
        ids.iter().all(|&id| (id as usize) < self.vocabulary)
    }
}

/// What identifies one key set: its id and its public parameters.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stamp {
    /// Drawn at random with the key set, and independent of the secret.
    pub key_id: Hex<16>,
    /// Those of the manifest that the keys were made for.
    #[serde(rename = "terms")]
    pub public: PublicParams,
}

impl Stamp {
    /// For the header of a job that has no keys yet. It is as long as any other stamp with these parameters.
    pub fn keyless(public: PublicParams) -> Self {
        Self { key_id: Hex([0; _]), public }
    }

    /// Checks that `other` is the stamp of the same key set. Keys serve any context.
    pub fn require_same(&self, other: &Self) -> Result<(), Mismatch> {
        self.public.require_same_model(&other.public)?;
        if self.key_id != other.key_id {
            return Err(Mismatch::Key(self.key_id, other.key_id));
        }
        Ok(())
    }
}

/// How two things that should belong together differ.
#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    /// In their presets.
    #[error("they are for different presets, {0} and {1}")]
    Preset(&'static str, &'static str),
    /// In their models.
    #[error("they are for different models, {0} and {1}")]
    Model(String, String),
    /// In their contexts.
    #[error("they are for different contexts, {0} and {1}")]
    Context(usize, usize),
    /// In their key sets.
    #[error("they are for different keys, {0:.12} and {1:.12}")]
    Key(Hex<16>, Hex<16>),
}
