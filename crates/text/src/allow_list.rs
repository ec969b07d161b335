//! What a tokenizer from a manifest may do.
//!
//! The server wrote it, and the client runs it on the prompt. A rule with a pattern of the server's choosing could
//! make the prompt's length tell what it says, or take any amount of time and memory. So only the steps that published
//! models use are allowed, and every size that multiplies the prompt's is bounded.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use hushloop_base::terminal_excerpt;

/// Several times those of the largest published tokenizers. Each value takes memory once it is parsed.
const MOST_VALUES: usize = 4 << 20;
const MOST_OBJECTS: usize = 128 << 10;
const MOST_STEPS: usize = 8;
const MOST_TOKEN_BYTES: usize = 1024;
const MOST_ADDED_TOKEN_BYTES: usize = 256;
const MOST_ADDED_BYTES: usize = 1 << 20;
/// A Unigram vocabulary is held as a tree, at about 350 bytes of memory for each byte that starts no other token.
const MOST_UNIGRAM_BYTES: usize = 1 << 20;
/// For a text that can be repeated for every character of a prompt.
const MOST_AFFIX_BYTES: usize = 32;
/// WordPiece takes time with the cube of a word's length.
const MOST_WORD_CHARACTERS: u64 = 256;

/// The pattern by which Qwen splits a text into words.
pub const QWEN_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// Those of Qwen, GPT-2, Llama 3, Qwen 3.5 and Mistral's Tekken, and digits in threes.
const WORD_PATTERNS: [&str; 6] = [
    QWEN_WORDS,
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"\p{N}{1,3}",
];

/// Before the text is parsed.
pub(crate) fn check_size(json: &str) -> Result<(), String> {
    let count = |marks: &[u8]| json.bytes().filter(|byte| marks.contains(byte)).count();
    if count(b",[") > MOST_VALUES || count(b"{") > MOST_OBJECTS {
        return Err("it has too many entries".into());
    }
    Ok(())
}

/// The parts that only encoding runs.
pub(crate) fn check_encoder(settings: &Map<String, Value>) -> Result<(), String> {
    check_steps(settings, "normalizer", "normalizers", |kind, step| match kind {
        "NFC" | "NFD" | "NFKC" | "NFKD" | "Lowercase" | "Strip" | "StripAccents" | "BertNormalizer" => true,
        "Prepend" => step["prepend"] == "▁",
        "Replace" => replaces(step, " ", "▁"),
        _ => false,
    })?;
    check_steps(settings, "pre_tokenizer", "pretokenizers", |kind, step| match kind {
        "ByteLevel" | "Digits" | "Punctuation" | "Whitespace" | "WhitespaceSplit" | "BertPreTokenizer" => {
            true
        }
        "Metaspace" => step["replacement"] == "▁",
        "Split" => WORD_PATTERNS.iter().any(|pattern| step["pattern"] == json!({ "Regex": pattern })),
        _ => false,
    })?;
    let model = settings.get("model").unwrap_or(&Value::Null);
    let is_long = |field: &&str| model[field].as_str().is_some_and(|text| text.len() > MOST_AFFIX_BYTES);
    if ["unk_token", "continuing_subword_prefix", "end_of_word_suffix"].iter().any(is_long)
        || model["max_input_chars_per_word"].as_u64() > Some(MOST_WORD_CHARACTERS)
    {
        return Err("a setting of its vocabulary is too large".into());
    }
    // A short token would take the memory of a long one with the same id.
    let mut ids = HashSet::new();
    if !model["vocab"].as_object().into_iter().flatten().all(|(_, id)| ids.insert(id.as_u64())) {
        return Err("two of its tokens have one id".into());
    }
    Ok(())
}

/// The parts that loading and decoding run.
pub(crate) fn check_decoder(settings: &Map<String, Value>) -> Result<(), String> {
    check_steps(settings, "decoder", "decoders", |kind, step| match kind {
        "ByteLevel" | "ByteFallback" | "Fuse" | "Strip" | "Metaspace" | "WordPiece" | "BPEDecoder" => true,
        "Replace" => replaces(step, "▁", " "),
        _ => false,
    })?;
    let vocabulary = &settings.get("model").unwrap_or(&Value::Null)["vocab"];
    let scored = vocabulary.as_array().into_iter().flatten().filter_map(|entry| entry[0].as_str());
    let unigram_bytes: usize = scored.clone().map(str::len).sum();
    let mut tokens =
        vocabulary.as_object().into_iter().flatten().map(|(token, _)| token.as_str()).chain(scored);
    let added = settings.get("added_tokens").and_then(Value::as_array).into_iter().flatten();
    let added = Vec::from_iter(added.filter_map(|token| token["content"].as_str()).map(str::len));
    if tokens.any(|token| token.len() > MOST_TOKEN_BYTES)
        || unigram_bytes > MOST_UNIGRAM_BYTES
        || added.iter().any(|&bytes| bytes > MOST_ADDED_TOKEN_BYTES)
        || added.iter().sum::<usize>() > MOST_ADDED_BYTES
    {
        return Err("its tokens are too long".into());
    }
    Ok(())
}

fn replaces(step: &Value, text: &str, by: &str) -> bool {
    step["pattern"] == json!({ "String": text }) && step["content"] == by
}

/// Checks the step in `field`, or each of its `list`. A step that lengthens a text must not run twice.
fn check_steps(
    settings: &Map<String, Value>,
    field: &str,
    list: &str,
    is_allowed: fn(&str, &Value) -> bool,
) -> Result<(), String> {
    let mut pending = Vec::from_iter(settings.get(field).filter(|step| !step.is_null()));
    let mut kinds = Vec::new();
    while let Some(step) = pending.pop() {
        let kind = step["type"].as_str().unwrap_or("nameless");
        let is_repeated = kinds.contains(&kind) && !matches!(kind, "Sequence" | "Split" | "Digits");
        kinds.push(kind);
        match step[list].as_array().filter(|_| kind == "Sequence") {
            _ if is_repeated || kinds.len() > MOST_STEPS => {
                return Err(format!("its {field} has too many steps"));
            }
            Some(steps) => pending.extend(steps),
            None if is_allowed(kind, step) => {}
            None => {
                let kind = terminal_excerpt(kind);
                return Err(format!("its {field} has a {kind} step that no known model family uses"));
            }
        }
    }
    Ok(())
}
