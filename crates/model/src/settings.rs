//! Checked access to `config.json`.

use hushloop_base::terminal_excerpt;
use serde_json::{Map, Value};

use crate::{Activation, ModelError};

/// The fields of a `config.json`. A null counts as absent.
pub(crate) struct Settings(pub Map<String, Value>);

impl Settings {
    pub fn get(&self, field: &str) -> Option<&Value> {
        self.0.get(field).filter(|value| !value.is_null())
    }

    /// The name of the model's class in transformers, if it is given.
    pub fn class(&self) -> Option<&str> {
        self.get("architectures")?.get(0)?.as_str()
    }

    /// Whether the field is there and null. For a few settings, transformers gives that another meaning than absence.
    pub fn is_null(&self, field: &str) -> bool {
        self.0.get(field).is_some_and(Value::is_null)
    }

    /// The field as `convert` accepts it, or as it accepts `default` when the field is absent.
    pub fn read<T>(
        &self,
        field: &'static str,
        default: impl Into<Value>,
        expected: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<T, ModelError> {
        let default = default.into();
        convert(self.get(field).unwrap_or(&default)).ok_or_else(|| ModelError::Config {
            field,
            found: self.get(field).map_or("nothing".into(), |value| terminal_excerpt(&value.to_string())),
            expected: expected.to_owned(),
        })
    }

    pub fn size(&self, field: &'static str, default: usize, most: usize) -> Result<usize, ModelError> {
        self.read(field, default, &format!("a whole number from 1 to {most}"), |value| {
            value.as_u64().filter(|size| (1..=most as u64).contains(size)).map(|size| size as usize)
        })
    }

    pub fn flag(&self, field: &'static str, default: bool) -> Result<bool, ModelError> {
        self.read(field, default, "true or false", Value::as_bool)
    }

    pub fn epsilon(&self, field: &'static str, default: f64) -> Result<f32, ModelError> {
        self.read(field, default, "above 0 and at most 1", |value| {
            Some(value.as_f64()? as f32).filter(|&epsilon| epsilon > 0.0 && epsilon <= 1.0)
        })
    }

    pub fn activation(&self, field: &'static str, default: &str) -> Result<Activation, ModelError> {
        let expected = "a supported activation: gelu, gelu_new, gelu_pytorch_tanh or silu";
        self.read(field, default, expected, |value| match value.as_str()? {
            "gelu" => Some(Activation::Gelu),
            "gelu_new" | "gelu_pytorch_tanh" => Some(Activation::GeluTanh),
            "silu" | "swish" => Some(Activation::Silu),
            _ => None,
        })
    }

    /// `eos_token_id`, which may be one id or a list. An id outside the vocabulary is never generated.
    pub fn end_tokens(&self, vocabulary: usize, default: &[u32]) -> Result<Vec<u32>, ModelError> {
        self.read("eos_token_id", default, "a token id or a list of them", |value| {
            let ids = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let ids: Vec<i64> = ids.iter().map(Value::as_i64).collect::<Option<_>>()?;
            Some(ids.into_iter().filter_map(|id| token(id, vocabulary)).collect())
        })
    }

    /// With no start token in its vocabulary, a text opens where the previous one ended, or else with id 0.
    pub fn start_token(&self, vocabulary: usize, end_tokens: &[u32]) -> Result<u32, ModelError> {
        let stated = self.read("bos_token_id", -1, "a token id", Value::as_i64)?;
        Ok(token(stated, vocabulary).or(end_tokens.first().copied()).unwrap_or(0))
    }

    /// `pad_token_id`. A null means that there is none, and an id outside the vocabulary matches no token.
    pub fn pad_token(&self, vocabulary: usize, default: Option<u32>) -> Result<Option<u32>, ModelError> {
        let default = default.filter(|_| !self.is_null("pad_token_id")).map_or(-1, i64::from);
        Ok(token(self.read("pad_token_id", default, "a token id", Value::as_i64)?, vocabulary))
    }
}

fn token(id: i64, vocabulary: usize) -> Option<u32> {
    u32::try_from(id).ok().filter(|&id| (id as usize) < vocabulary)
}
