//! Tokenizers that a server wrote.

use hushloop_text::{QWEN_WORDS, TextError, Tokenizer};
use serde_json::{Value, json};

use crate::tokenizer::settings;

fn with(pointer: &str, value: Value) -> Result<Tokenizer, TextError> {
    let mut settings = settings();
    *pointer.split('/').fold(&mut settings, |part, name| &mut part[name]) = value;
    Tokenizer::from_manifest(&settings.to_string())
}

fn replace(text: &str, by: &str) -> Value {
    json!({"type": "Replace", "pattern": {"String": text}, "content": by})
}

fn split(pattern: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
}

fn sequence(list: &str, steps: &[Value]) -> Value {
    json!({"type": "Sequence", list: steps})
}

#[test]
fn the_steps_of_published_families_pass() {
    let bytes = settings()["pre_tokenizer"].take();
    let digits = json!({"type": "Digits", "individual_digits": true});
    for (pointer, value) in [
        ("normalizer", json!({"type": "NFC"})),
        (
            "normalizer",
            sequence("normalizers", &[json!({"type": "Prepend", "prepend": "▁"}), replace(" ", "▁")]),
        ),
        ("pre_tokenizer", sequence("pretokenizers", &[split(QWEN_WORDS), bytes.clone()])),
        ("pre_tokenizer", sequence("pretokenizers", &[digits, bytes])),
        ("decoder", sequence("decoders", &[replace("▁", " "), json!({"type": "Fuse"})])),
    ] {
        assert!(with(pointer, value).unwrap().encode("ab").unwrap().ends_with(&[256]), "{pointer}");
    }
}

#[test]
fn a_rule_of_the_servers_own_encodes_nothing_and_still_decodes() {
    let bytes = settings()["pre_tokenizer"].take();
    for (pointer, value) in [
        ("normalizer", replace("diabetes", &"x".repeat(40))),
        ("normalizer", sequence("normalizers", &[sequence("normalizers", &[replace(" ", "  ")])])),
        ("normalizer", json!({"type": "Prepend", "prepend": "x".repeat(1000)})),
        ("normalizer", json!({"type": "Precompiled", "precompiled_charsmap": ""})),
        ("normalizer", json!({"pattern": {"String": "a"}, "content": "aa"})),
        ("pre_tokenizer", split("(a+)+$|diabetes")),
        ("pre_tokenizer", sequence("pretokenizers", &[bytes.clone(), bytes])),
        ("pre_tokenizer", sequence("pretokenizers", &vec![split(QWEN_WORDS); 1000])),
        ("model/unk_token", json!("x".repeat(1000))),
        ("model/vocab/twin", json!(97)),
    ] {
        let tokenizer = with(pointer, value.clone()).unwrap();
        assert!(matches!(tokenizer.encode("diabetes"), Err(TextError::Refused(_))), "{value}");
        assert_eq!(tokenizer.decode(&[256]).unwrap(), "ab");
    }
}

#[test]
fn what_loading_or_decoding_would_blow_up_is_refused_at_once() {
    let mut token = settings()["added_tokens"][0].take();
    token["content"] = "x".repeat(1000).into();
    for (pointer, value) in [
        ("decoder", replace("a", &"a".repeat(1000))),
        ("added_tokens", json!([token])),
        (&format!("model/vocab/{}", "x".repeat(2000)), json!(300)),
        ("model/vocab", (0..2000).map(|id| json!([format!("{id:x<1000}"), -1.0])).collect()),
        ("ballast", json!(vec![json!({}); 200_000])),
    ] {
        assert!(matches!(with(pointer, value), Err(TextError::Refused(_))), "{pointer}");
    }
}
