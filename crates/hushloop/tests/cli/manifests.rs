//! What a client accepts from a manifest, and which keys one asks for.

use std::fs;

use hushloop_protocol::{Manifest, Reader};
use serde_json::{Value, json};

use crate::sandbox::{INSECURE, Sandbox};

/// Writes `manifest` again as `name`, with a changed tokenizer.
fn forge(sandbox: &Sandbox, name: &str, edit: impl FnOnce(&mut Value)) {
    let mut manifest = Manifest::read(Reader::open(&sandbox.path("manifest")).unwrap()).unwrap();
    let mut tokenizer = serde_json::from_str(&manifest.tokenizer_json).unwrap();
    edit(&mut tokenizer);
    manifest.tokenizer_json = tokenizer.to_string();
    manifest.write(fs::File::create(sandbox.path(name)).unwrap()).unwrap();
}

#[test]
fn a_tokenizer_that_would_tell_the_prompt_by_its_length_is_refused() {
    let sandbox = Sandbox::with_request();
    let rule = json!({"type": "Replace", "pattern": {"String": "gout"}, "content": "x ".repeat(40)});
    for name in ["forged", "keys/manifest"] {
        forge(&sandbox, name, |tokenizer| tokenizer["normalizer"] = rule.clone());
    }
    sandbox.refuses(&format!("keygen {INSECURE} forged -o other"), &["tokenizer is refused", "Replace"]);
    sandbox.refuses("encrypt --keys keys gout -o out", &["tokenizer is refused", "Replace"]);
}

#[test]
fn a_manifest_is_checked_against_the_clients_own_copy_without_its_weights() {
    let sandbox = Sandbox::new();
    let set_template = |template: &str| sandbox.write("m/chat_template.jinja", template);
    sandbox.model("m", |_| {});
    set_template("Q: {{ messages[0].content }}");
    for (flags, name) in [("", "manifest"), ("--no-chat-template", "bare")] {
        sandbox.run(&format!("manifest -m m {INSECURE} --schemes ckks {flags} -o {name}")).done();
    }
    fs::remove_file(sandbox.path("m/model.safetensors")).unwrap();
    forge(&sandbox, "forged", |tokenizer| drop(tokenizer["model"]["merges"].as_array_mut().unwrap().pop()));

    let keygen = |rest: &str| format!("keygen {INSECURE} -m m {rest}");
    sandbox.refuses(&keygen("forged -o keys"), &["tokenizer differs"]);
    sandbox.refuses(&keygen("bare -o keys"), &["chat template differs"]);
    sandbox.run(&keygen("bare -o untemplated --no-chat-template")).done();
    sandbox.run(&keygen("manifest -o keys")).done();
    set_template("A: {{ messages[0].content }}");
    sandbox.refuses(&keygen("manifest -o other"), &["chat template differs"]);
}

#[test]
#[ignore = "slow"]
fn slow_keys_for_tables_are_asked_for_only_on_request_or_for_a_model_that_needs_them() {
    let sandbox = Sandbox::new();
    let tables = |flags: &str| {
        sandbox.run(&format!("manifest {INSECURE} {flags} -o manifest")).done();
        sandbox.run("inspect manifest --json").done().json()["tables"].take()
    };
    assert_eq!(["", "--schemes auto", "--schemes tfhe"].map(tables), [false, true, true]);

    sandbox.model_that_needs_tables();
    assert_eq!(tables("-m wide"), true);
    let plan = format!("plan -m wide {INSECURE} --prompt-tokens 2 -n 1 --json");
    assert_ne!(sandbox.run(&plan).done().json()["lookups"], 0);
    assert!(
        sandbox.run(&format!("{plan} --schemes ckks")).stderr.contains("too wide a range for a polynomial")
    );

    sandbox.write("prompts", "\"ROMEO:\"\n\"JULIET:\"\n");
    sandbox.write("text", "What news, my lord, from the north? The king is dead.");
    for command in [
        "generate --mode simulate -n 1 ROMEO:",
        "generate --mode simulate -n 1 --prompts prompts",
        "eval --text text --window 4 --windows 1",
    ] {
        sandbox.run(&format!("{command} -m wide {INSECURE}")).done();
    }
}

#[test]
fn an_operator_is_told_that_clients_will_refuse_a_tokenizer() {
    let sandbox = Sandbox::new();
    sandbox.model("odd", |_| {});
    let mut tokenizer: Value = serde_json::from_slice(&sandbox.read("odd/tokenizer.json")).unwrap();
    tokenizer["normalizer"] = json!({"type": "Replace", "pattern": {"String": "a"}, "content": "b"});
    sandbox.write("odd/tokenizer.json", tokenizer.to_string());
    // GPT-2's own class would replace the normaliser, as it does in transformers.
    sandbox.write("odd/tokenizer_config.json", r#"{"tokenizer_class": "PreTrainedTokenizerFast"}"#);
    let run = sandbox.run(&format!("manifest -m odd {INSECURE} --schemes ckks -o manifest")).done();
    assert!(run.stderr.contains("no client can encrypt"), "{run:?}");
}
