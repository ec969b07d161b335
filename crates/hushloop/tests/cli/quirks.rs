//! The quirks of published checkpoints, on copies of the bundled model.

use serde_json::{Value, json};

use crate::sandbox::{INSECURE, Sandbox, bundled};

const ROMEO: [u32; 2] = [814, 26];
const VOCABULARY: u32 = 1024;

/// A sandbox whose model `m` has these changes to its configuration and its tokenizer, and these tokenizer settings.
fn with_model(config: Value, edit: impl FnOnce(&mut Value), settings: Value) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.model("m", |own| own.as_object_mut().unwrap().extend(config.as_object().unwrap().clone()));
    let mut tokenizer = serde_json::from_slice(&bundled("tokenizer.json")).unwrap();
    edit(&mut tokenizer);
    sandbox.write("m/tokenizer.json", tokenizer.to_string());
    sandbox.write("m/tokenizer_config.json", settings.to_string());
    sandbox
}

fn generate(sandbox: &Sandbox, flags: &str, prompt: &str) -> Value {
    sandbox.run_with(&format!("generate -m m --mode plain -n 2 --json {flags}"), &[prompt], b"").done().json()
}

fn ids(sandbox: &Sandbox, flags: &str, prompt: &str) -> Vec<u32> {
    serde_json::from_value(generate(sandbox, flags, prompt)["prompt_ids"].take()).unwrap()
}

/// The header of a request for `ROMEO:` from a client that has only the manifest.
fn request(sandbox: &Sandbox, manifest_flags: &str) -> Value {
    sandbox.run(&format!("manifest -m m {INSECURE} --schemes ckks {manifest_flags} -o manifest")).done();
    sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
    sandbox.run("encrypt --keys keys ROMEO: -n 2 --no-padding -o request").done();
    sandbox.run("inspect request --json").done().json()
}

fn post_processor(before: &[u32], after: &[u32]) -> Value {
    let special = |name| json!({"SpecialToken": {"id": name, "type_id": 0}});
    let template = json!({
        "type": "TemplateProcessing",
        "single": [special("before"), {"Sequence": {"id": "A", "type_id": 0}}, special("after")],
        "special_tokens": {"before": {"ids": before}, "after": {"ids": after}},
    });
    json!({"type": "Sequence", "processors": [{"type": "ByteLevel"}, template]})
}

#[test]
fn there_is_no_start_token_unless_the_tokenizer_adds_one_or_it_is_asked_for() {
    // Transformers ignores this setting beside a tokenizer.json.
    let sandbox = with_model(json!({}), |_| {}, json!({"add_bos_token": true}));
    assert_eq!(ids(&sandbox, "", "ROMEO:"), ROMEO);
    assert_eq!(ids(&sandbox, "--start-token", "ROMEO:"), [0, 814, 26]);
    assert_eq!(request(&sandbox, "--start-token")["prefix_ids"], json!([0]));
}

#[test]
fn the_tokenizers_own_tokens_win_over_a_stale_configuration() {
    let edit = |tokenizer: &mut Value| tokenizer["post_processor"] = post_processor(&[7, 8], &[9]);
    let sandbox = with_model(json!({"bos_token_id": 5}), edit, json!({"add_bos_token": false}));
    for flags in ["", "--start-token"] {
        assert_eq!(ids(&sandbox, flags, "ROMEO:"), [7, 8, 814, 26, 9]);
    }
    let header = request(&sandbox, "");
    assert_eq!([&header["prefix_ids"], &header["prompt_tokens"]], [&json!([7, 8]), &json!(3)]);
}

#[test]
fn markers_that_only_the_tokenizers_settings_list_are_one_id_each() {
    let shorten = |tokenizer: &mut Value| {
        tokenizer["model"]["vocab"].as_object_mut().unwrap().retain(|_, id| id.as_u64() < Some(1021));
        let merges = tokenizer["model"]["merges"].as_array_mut().unwrap();
        merges.truncate(merges.len() - 3);
    };
    let marker = |content| json!({"content": content, "special": true});
    let settings = json!({
        "added_tokens_decoder": {"1021": marker("<|turn|>"), "1022": marker("<|done|>")},
        "additional_special_tokens": ["<|next|>"],
        "chat_template": "<|turn|>{{ messages[0].content }}<|done|><|next|>",
    });
    let sandbox = with_model(json!({}), shorten, settings);
    assert_eq!(ids(&sandbox, "", "ROMEO:"), [1021, 814, 26, 1022, 1023]);
    let header = request(&sandbox, "");
    assert_eq!([&header["prefix_ids"], &header["prompt_tokens"]], [&json!([1021]), &json!(4)]);

    let older = json!({"chat_template": "<|turn|>{{ messages[0].content }}<|done|>"});
    sandbox.write("m/tokenizer_config.json", older.to_string());
    sandbox.write("m/added_tokens.json", json!({"<|turn|>": 1021, "<|done|>": 1022}).to_string());
    assert_eq!(ids(&sandbox, "", "ROMEO:"), [1021, 814, 26, 1022]);

    sandbox.write("m/tokenizer_config.json", "{}");
    sandbox.run("manifest -m m --schemes ckks -o bare").done();
    let digest = sandbox.run("inspect bare --json").done().json()["model_digest"].take();
    assert_eq!(digest, header["model_digest"], "stored keys outlast what the settings add");
}

#[test]
fn ids_beyond_the_vocabulary_matter_only_in_a_prompt() {
    let config = json!({"bos_token_id": VOCABULARY, "eos_token_id": [VOCABULARY, 199], "pad_token_id": -1});
    let added =
        json!({"1024": {"content": "<pad>", "special": true}, "1025": {"content": "the", "special": false}});
    let sandbox = with_model(config, |_| {}, json!({"added_tokens_decoder": added, "mask_token": "<mask>"}));
    sandbox.write("m/generation_config.json", json!({"eos_token_id": 50256}).to_string());
    let ended = generate(&sandbox, "--start-token", "ROMEO:");
    assert_eq!([&ended["prompt_ids"], &ended["finish_reason"]], [&json!([199, 814, 26]), &json!("stop")]);

    let added = json!({"1024": {"content": " the", "special": false}});
    sandbox.write("m/tokenizer_config.json", json!({"added_tokens_decoder": added}).to_string());
    sandbox.refused(|| sandbox.run_with("generate -m m", &["on the"], b""), &["the model does not"]);
    // Calibration reads text that has this token.
    sandbox.run(&format!("generate -m m {INSECURE} --mode simulate -n 1 ROMEO:")).done();
}

#[test]
fn the_generation_settings_end_tokens_win_over_a_stale_configuration() {
    let sandbox = with_model(json!({"eos_token_id": 199}), |_| {}, json!({}));
    assert_eq!(generate(&sandbox, "", "ROMEO:")["finish_reason"], "stop");
    sandbox.write("m/generation_config.json", json!({"eos_token_id": 0}).to_string());
    assert_eq!(generate(&sandbox, "", "ROMEO:")["finish_reason"], "length");
}

#[test]
fn the_class_may_be_spelled_in_any_way() {
    for class in ["Gpt2LmHeadModel", "FSDPGPT2LMHeadModel", "PeftModelForCausalLM"] {
        let sandbox = with_model(json!({"architectures": [class]}), |_| {}, json!({}));
        assert_eq!(ids(&sandbox, "", "ROMEO:"), ROMEO);
    }
}

#[test]
fn the_tokenizers_class_brings_its_own_pipeline() {
    let lower = |tokenizer: &mut Value| tokenizer["normalizer"] = json!({"type": "Lowercase"});
    let with_class = |class| with_model(json!({}), lower, json!({"tokenizer_class": class}));
    let (own, classed) = (with_class("PreTrainedTokenizerFast"), with_class("GPT2TokenizerFast"));
    assert_eq!(ids(&classed, "", "ROMEO:"), ROMEO);
    assert_eq!(ids(&own, "", "ROMEO:"), ids(&classed, "", "romeo:"));
}

#[test]
#[ignore = "slow"]
fn slow_an_answer_keeps_its_first_space() {
    let prompt = "To be, or not";
    let expected = generate(&with_model(json!({}), |_| {}, json!({})), "", prompt)["text"].take();
    assert!(expected.as_str().unwrap().starts_with(' '));
    let strip = |tokenizer: &mut Value| {
        let steps = json!([tokenizer["decoder"], {"type": "Strip", "content": " ", "start": 1, "stop": 0}]);
        tokenizer["decoder"] = json!({"type": "Sequence", "decoders": steps});
    };
    let sandbox = with_model(json!({}), strip, json!({}));
    assert_eq!(generate(&sandbox, "", prompt)["text"], expected);

    request(&sandbox, "");
    sandbox.run_with("encrypt --keys keys -n 1 --no-padding -o request", &[prompt], b"").done();
    sandbox.run(&format!("run -m m {INSECURE} --eval-keys keys/eval.keys request -o response")).done();
    let text = sandbox.run("decrypt --keys keys response").done().stdout;
    assert!(text.starts_with(' ') && expected.as_str().unwrap().starts_with(text.trim_end()), "{text:?}");
}
