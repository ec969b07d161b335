//! The tokens that a tokenizer's post-processor puts around a text.
//!
//! It is read as data and never run, since one that repeats its input could take any amount of memory.

use serde_json::Value;

/// Published tokenizers add one or two.
const MOST_TOKENS: usize = 16;

#[derive(Clone, Default)]
pub(crate) struct Around {
    pub before: Vec<u32>,
    pub after: Vec<u32>,
}

impl Around {
    /// Adds the tokens of `processor` outside those so far.
    pub fn add(&mut self, processor: &Value) -> Result<(), &'static str> {
        let list = |value: &'_ Value| {
            Vec::from_iter(
                value
                    .as_array()
                    .into_iter()
                    .flatten()
                    .take(MOST_TOKENS + 1)
                    .map(|id| Value::from(id.as_u64())),
            )
        };
        let (mut before, mut after) = (Vec::new(), Vec::new());
        if let Some(processors) = processor["processors"].as_array() {
            return processors.iter().try_for_each(|processor| self.add(processor));
        } else if processor.get("cls").is_some() {
            before.push(processor["cls"][1].clone());
            after.push(processor["sep"][1].clone());
        }
        let mut side = &mut before;
        for piece in processor["single"].as_array().into_iter().flatten().take(MOST_TOKENS + 2) {
            match piece["SpecialToken"]["id"].as_str() {
                Some(name) => side.extend(list(&processor["special_tokens"][name]["ids"])),
                None => side = &mut after,
            }
        }
        let ids = |values: Vec<Value>| -> Result<Vec<u32>, _> {
            serde_json::from_value(values.into()).map_err(|_| "its post-processor adds a token with no id")
        };
        self.before.splice(..0, ids(before)?);
        self.after.extend(ids(after)?);
        if self.before.len() + self.after.len() > MOST_TOKENS {
            return Err("its post-processor adds too many tokens");
        }
        Ok(())
    }
}
