use hushloop_text::{StreamDecoder, TextError, Tokenizer};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};

const AB: u32 = 256;
const END: u32 = 257;

/// A byte-level tokenizer whose ids are the bytes themselves, then one merge and one special token.
pub fn settings() -> Value {
    let mut stand_ins = '\u{100}'..;
    let spelling = |byte: u8| match byte {
        33..=126 | 161..=172 | 174..=255 => char::from(byte),
        _ => stand_ins.next().unwrap(),
    };
    let mut vocabulary: Map<_, _> =
        (0..=255).map(spelling).zip(0..).map(|(c, id)| (c.into(), json!(id))).collect();
    vocabulary.insert("ab".into(), json!(AB));
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
    let end = json!({"id": END, "content": "<end>", "special": true,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false});
    json!({"version": "1.0", "added_tokens": [end], "pre_tokenizer": bytes, "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": ["a b"]}})
}

pub fn build(settings: &Value) -> Tokenizer {
    Tokenizer::from_json(&settings.to_string()).unwrap()
}

#[test]
fn text_becomes_its_ids_and_comes_back() {
    let tokenizer = build(&settings());
    assert_eq!(tokenizer.id_limit(), 258);
    assert_eq!(tokenizer.encode("ab é\n").unwrap(), [AB, 32, 0xc3, 0xa9, 10]);
    assert!(tokenizer.encode("").unwrap().is_empty());
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for _ in 0..100 {
        let text: String = (0..10).flat_map(|_| [rng.random(), rng.random_range('\0'..'\x7f')]).collect();
        assert_eq!(tokenizer.decode(&tokenizer.encode(&text).unwrap()).unwrap(), text);
    }
}

#[test]
fn a_prompt_cannot_spell_a_special_token() {
    let tokenizer = build(&settings());
    assert_eq!(tokenizer.encode("<end>").unwrap(), b"<end>".map(u32::from));
    assert_eq!(tokenizer.decode(&[AB, END]).unwrap(), "ab<end>");
}

#[test]
fn training_settings_do_not_cut_pad_or_randomise_a_prompt() {
    let mut settings = settings();
    settings["truncation"] = json!({"max_length": 1, "strategy": "LongestFirst", "stride": 0});
    settings["padding"] = json!({"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": END,
        "pad_type_id": 0, "pad_token": "<end>"});
    settings["model"]["dropout"] = json!(1.0);
    assert_eq!(build(&settings).encode("abab").unwrap(), [AB, AB]);
}

#[test]
fn an_id_without_a_token_is_shown_as_a_replacement_character() {
    assert_eq!(build(&settings()).decode(&[AB, 999, AB, u32::MAX]).unwrap(), "ab\u{fffd}ab\u{fffd}");
}

#[test]
fn a_stream_holds_back_part_of_a_character() {
    let tokenizer = build(&settings());
    let mut stream = StreamDecoder::new(&tokenizer);
    assert_eq!([AB, 0xe6, 0x9d, 0xb1, 0xe6].map(|id| stream.push(id).unwrap()), ["ab", "", "", "東", ""]);
    assert_eq!(stream.finish().unwrap(), "\u{fffd}");
}

#[test]
fn a_stream_continues_a_text_and_so_keeps_its_first_space() {
    let model = json!({"type": "BPE", "vocab": {"<0x41>": 0, "▁a": 1, "b": 2, "<0xE6>": 3}, "merges": []});
    let replace = json!({"type": "Replace", "pattern": {"String": "▁"}, "content": " "});
    let strip = json!({"type": "Strip", "content": " ", "start": 1, "stop": 0});
    let steps =
        json!({"type": "Sequence", "decoders": [replace, {"type": "ByteFallback"}, {"type": "Fuse"}, strip]});
    let metaspace = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"});
    for decoder in [steps, metaspace] {
        let tokenizer = build(&json!({"model": model, "decoder": decoder}));
        assert_eq!(tokenizer.decode(&[1, 2]).unwrap(), "ab");
        let mut stream = StreamDecoder::new(&tokenizer);
        assert_eq!([1, 2, 99, 1].map(|id| stream.push(id).unwrap()).concat(), " ab\u{fffd} a");
    }
}

#[test]
fn a_stream_of_any_bytes_adds_up_to_their_lossy_text() {
    let (tokenizer, mut rng) = (build(&settings()), ChaCha8Rng::seed_from_u64(2));
    for _ in 0..300 {
        let bytes: [u8; 12] = rng.random();
        let mut stream = StreamDecoder::new(&tokenizer);
        let text: String = bytes.iter().map(|&byte| stream.push(byte.into()).unwrap()).collect();
        assert_eq!(text + &stream.finish().unwrap(), String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_malformed_tokenizer_is_an_error_that_is_safe_to_print() {
    let changed = |field: &str, value: Value| {
        let mut settings = settings();
        settings["model"][field] = value;
        settings.to_string()
    };
    let whole = settings().to_string();
    for json in [
        "",
        "[]",
        "{}",
        &whole[..whole.find("vocab").unwrap()],
        &changed("merges", json!(["a \u{1b}[2J"])),
        // A prefix longer than the merge's second half makes the underlying crate panic.
        &changed("continuing_subword_prefix", json!("####")),
    ] {
        let error = Tokenizer::from_json(json).unwrap_err();
        assert!(matches!(error, TextError::Tokenizer(_)) && !error.to_string().contains('\x1b'), "{error}");
    }
}

#[test]
fn a_bad_merge_is_named_without_a_false_position() {
    let mut settings = settings();
    settings["model"]["merges"] = json!(["a absent"]);
    let message = Tokenizer::from_json(&format!("{settings:#}")).unwrap_err().to_string();
    assert!(message.contains("`absent`") && !message.contains("line 1 "), "{message}");
}
