//! What transformers 5 changes in a `tokenizer.json` as it loads it.
//!
//! It adds the tokens that only `tokenizer_config.json` lists, and some tokenizer classes replace the file's
//! pipeline by their own. It ignores `add_bos_token`: only the post-processor adds a start token.

use std::collections::BTreeMap;

use hushloop_text::QWEN_WORDS;
use serde_json::{Map, Value, json};

use crate::ModelError;
use crate::settings::Settings;
use crate::source::Source;

const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const ADDED_TOKENS: &str = "added_tokens.json";

/// In the order in which transformers gives new ids to them.
const NAMED_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
/// Not a field of transformers: it holds the content of `added_tokens.json`, a map from spellings to ids.
const OLDER_LIST: &str = ADDED_TOKENS;
const TOKEN_LISTS: [&str; 2] = ["extra_special_tokens", "additional_special_tokens"];

/// The tokenizer's settings, with those of the older files `special_tokens_map.json` and `added_tokens.json`.
pub(crate) struct TokenizerConfig(Map<String, Value>);

impl TokenizerConfig {
    pub fn read(files: &Source) -> Result<Self, ModelError> {
        let json = |name| files.optional(name)?.map_or(Ok(Map::new()), |file| file.json());
        let (settings, special) = (json(TOKENIZER_CONFIG)?, json(SPECIAL_TOKENS)?);
        // The older file wins, unless the settings were saved with all their tokens.
        if settings.contains_key("added_tokens_decoder") {
            return Ok(Self(special.into_iter().chain(settings).collect()));
        }
        let older = (OLDER_LIST.to_owned(), json(ADDED_TOKENS)?.into());
        Ok(Self(settings.into_iter().chain(special).chain([older]).collect()))
    }

    pub fn get(&self, field: &str) -> &Value {
        self.0.get(field).unwrap_or(&Value::Null)
    }

    /// The spellings of `bos_token` and its like.
    pub fn named_tokens(&self) -> BTreeMap<String, String> {
        let extra = self.get("extra_special_tokens").as_object().into_iter().flatten();
        let named = self.0.iter().chain(extra).filter(|(name, _)| name.ends_with("_token"));
        named.filter_map(|(name, token)| Some((name.clone(), spelling(token)?.to_owned()))).collect()
    }

    /// Changes the content of a `tokenizer.json`. `model` is the checkpoint's `config.json`.
    pub fn apply(&self, tokenizer: &mut Map<String, Value>, model: &Settings) {
        self.add_tokens(tokenizer);
        tokenizer.extend(
            self.pipeline(tokenizer, model).and_then(|parts| parts.as_object().cloned()).unwrap_or_default(),
        );
    }

    fn add_tokens(&self, tokenizer: &mut Map<String, Value>) {
        let mut added = tokenizer.get("added_tokens").and_then(Value::as_array).cloned().unwrap_or_default();
        let mut places: BTreeMap<String, usize> =
            added.iter().zip(0..).filter_map(|(token, at)| Some((spelling(token)?.to_owned(), at))).collect();
        let by_id = self.get("added_tokens_decoder").as_object().into_iter().flatten();
        let by_id: BTreeMap<u32, _> =
            by_id.filter_map(|(id, token)| Some((id.parse().ok()?, token))).collect();
        let listed = TOKEN_LISTS.iter().flat_map(|list| match self.get(list) {
            Value::Object(named) => named.values().collect(),
            other => other.as_array().into_iter().flatten().collect::<Vec<_>>(),
        });
        let special = Vec::from_iter(NAMED_TOKENS.iter().map(|name| self.get(name)).chain(listed));
        let older = self.get(OLDER_LIST).as_object().into_iter().flatten();
        let older =
            older.filter(|(content, _)| !places.contains_key(*content)).filter_map(|(content, id)| {
                let is_special = special.iter().any(|token| spelling(token) == Some(content));
                Some((
                    u32::try_from(id.as_u64()?).ok()?,
                    json!({ "content": content, "special": is_special }),
                ))
            });
        let older = BTreeMap::from_iter(older);
        let numbered = by_id.into_iter().chain(older.iter().map(|(&id, token)| (id, token)));

        for (id, token) in numbered
            .map(|(id, token)| (Some(id), token))
            .chain(special.into_iter().map(|token| (None, token)))
        {
            let Some(content) = spelling(token) else { continue };
            let flag = |name: &str, default: bool| token[name].as_bool().unwrap_or(default);
            let is_special = id.is_none() || flag("special", false);
            // The stated id is only a comment: a token gets that of its spelling, or else the next free one.
            let entry = json!({
                "id": id.unwrap_or(0), "content": content, "special": is_special,
                "normalized": flag("normalized", !is_special), "single_word": flag("single_word", false),
                "lstrip": flag("lstrip", false), "rstrip": flag("rstrip", false),
            });
            match places.get(content) {
                Some(&at) if id.is_some() => added[at] = entry,
                Some(_) => {}
                None => {
                    places.insert(content.to_owned(), added.len());
                    added.push(entry);
                }
            }
        }
        if !added.is_empty() {
            tokenizer.insert("added_tokens".into(), added.into());
        }
    }

    /// The parts that the tokenizer's class brings. A vocabulary of another kind than the class expects keeps its
    /// own, since the class would garble every text.
    fn pipeline(&self, tokenizer: &Map<String, Value>, model: &Settings) -> Option<Value> {
        let named = self.get("tokenizer_class").as_str().or_else(|| model.get("tokenizer_class")?.as_str());
        let class = match (model.get("model_type")?.as_str()?, named) {
            ("mistral", _) => return None,
            ("qwen2", _) | ("qwen3", None) => "Qwen2Tokenizer",
            ("gpt2", None) => "GPT2Tokenizer",
            ("gemma", None) => "GemmaTokenizer",
            (_, named) => named?.trim_end_matches("Fast"),
        };
        let is_byte_level = tokenizer.get("decoder").is_some_and(|decoder| decoder["type"] == "ByteLevel");
        let is_sentencepiece = !is_byte_level && tokenizer.get("model")?["vocab"].get("▁").is_some();
        let prefix_space = self.get("add_prefix_space").as_bool();
        let bytes = |use_regex: bool| {
            json!({
                "type": "ByteLevel", "add_prefix_space": prefix_space.unwrap_or(false), "trim_offsets": true,
                "use_regex": use_regex,
            })
        };
        match class {
            "GPT2Tokenizer" if is_byte_level => {
                Some(json!({ "normalizer": null, "pre_tokenizer": bytes(true) }))
            }
            "Qwen2Tokenizer" if is_byte_level => {
                let words = json!({ "type": "Split", "pattern": { "Regex": QWEN_WORDS }, "behavior": "Isolated", "invert": false });
                let steps = json!({ "type": "Sequence", "pretokenizers": [words, bytes(false)] });
                Some(json!({ "normalizer": { "type": "NFC" }, "pre_tokenizer": steps }))
            }
            "LlamaTokenizer" if is_sentencepiece => {
                let scheme = match (prefix_space, self.get("legacy").as_bool()) {
                    (Some(false), _) => "never",
                    (_, Some(true)) => "always",
                    _ => "first",
                };
                let spaces = json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false });
                Some(json!({ "normalizer": null, "pre_tokenizer": spaces }))
            }
            // The class also splits at spaces. Its normalizer leaves none, so that step does nothing and is dropped.
            "GemmaTokenizer" if is_sentencepiece => {
                let spaces = json!({ "type": "Replace", "pattern": { "String": " " }, "content": "▁" });
                Some(json!({ "normalizer": spaces, "pre_tokenizer": null }))
            }
            _ => None,
        }
    }
}

/// A token is written as a text, or as an object with its `content`.
fn spelling(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}
