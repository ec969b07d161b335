//! The fields of a JSON body. Each is either read or refused. No error quotes a value.

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::refusal::Refusal;

/// Those that are still unread. A null counts as left out.
pub struct Parameters(Map<String, Value>);

impl Parameters {
    pub fn parse(body: &[u8]) -> Result<Self, Refusal> {
        Self::new(serde_json::from_slice(body).map_err(|error| {
            let message =
                format!("the body is not valid JSON at line {}, column {}", error.line(), error.column());
            Refusal::new(StatusCode::BAD_REQUEST, "invalid_json", message)
        })?)
    }

    pub fn new(body: Value) -> Result<Self, Refusal> {
        let Value::Object(mut fields) = body else {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "invalid_json",
                "the body must be a JSON object",
            ));
        };
        fields.retain(|_, value| !value.is_null());
        Ok(Self(fields))
    }

    /// The value of `name`, if it is given. `expected` describes those that are `valid`.
    pub fn take<T: DeserializeOwned>(
        &mut self,
        name: &str,
        expected: &str,
        valid: impl Fn(&T) -> bool,
    ) -> Result<Option<T>, Refusal> {
        let read = |value| T::deserialize(value).ok().filter(&valid);
        let wrong = || Refusal::invalid(name, format!("must be {expected}"));
        self.0.remove(name).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    /// The same for one that must be given.
    pub fn require<T: DeserializeOwned>(
        &mut self,
        name: &str,
        expected: &str,
        valid: impl Fn(&T) -> bool,
    ) -> Result<T, Refusal> {
        self.take(name, expected, valid)?
            .ok_or_else(|| Refusal::invalid(name, format!("is missing. Give {expected}")))
    }

    pub fn flag(&mut self, name: &str) -> Result<bool, Refusal> {
        Ok(self.take(name, "true or false", |_| true)?.unwrap_or(false))
    }

    /// Refuses any that is left, unless its value `asks_nothing`.
    pub fn finish(self, asks_nothing: impl Fn(&str, &Value) -> bool) -> Result<(), Refusal> {
        let unread = self.0.iter().find(|(name, value)| !asks_nothing(name, value));
        unread.map_or(Ok(()), |(name, _)| Err(Refusal::unsupported(name)))
    }
}
