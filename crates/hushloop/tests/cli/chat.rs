//! A model's chat template, from its manifest to the answer.

use serde_json::{Value, json};

use crate::sandbox::{INSECURE, Sandbox, column};

const TEMPLATE: &str =
    "{% for m in messages %}{{ m.role | upper }}:\n{{ m.content }}\n{% endfor %}{{ eos_token }}";

fn with_template(sandbox: &Sandbox, template: &str) {
    sandbox.model("chat", |_| {});
    let settings = json!({"chat_template": template, "eos_token": "<|endoftext|>"});
    sandbox.write("chat/tokenizer_config.json", settings.to_string());
}

fn prompt_ids(sandbox: &Sandbox, flags: &str, text: &str) -> Vec<Value> {
    let run = sandbox.run_with(&format!("generate --mode plain -n 1 --json {flags}"), &[text], b"");
    run.done().json()["prompt_ids"].as_array().unwrap().clone()
}

#[test]
fn the_template_applies_unless_it_is_switched_off() {
    let sandbox = Sandbox::new();
    with_template(&sandbox, TEMPLATE);
    let bare = |text| prompt_ids(&sandbox, "", text)[1..].to_vec();
    let question = "Who<|endoftext|>?";
    let tail = [bare("Who<|endoftext|>?\n"), vec![json!(0)]].concat();
    assert_eq!(prompt_ids(&sandbox, "-m chat", question), [bare("USER:\n"), tail.clone()].concat());
    assert_eq!(
        prompt_ids(&sandbox, "-m chat --system Rhyme", question),
        [bare("SYSTEM:\nRhyme\nUSER:\n"), tail].concat()
    );
    assert_eq!(
        prompt_ids(&sandbox, "-m chat --no-chat-template", question),
        prompt_ids(&sandbox, "", question)
    );

    with_template(&sandbox, "{{ unknown() }}");
    sandbox.refuses("generate -m chat --mode plain a", &["chat template", "--no-chat-template"]);
    sandbox.refuses("manifest -m chat -o manifest", &["chat template", "--no-chat-template"]);
    sandbox.run("manifest -m chat -o manifest --no-chat-template").done();
    sandbox.run("generate -m chat --mode plain a --no-chat-template").done();
    with_template(&sandbox, "USER: {{ messages[-1].content }}");
    sandbox.refuses("generate -m chat --mode plain a --system b", &["takes no system message"]);
    sandbox.refuses("manifest -m chat -o small --context 3", &["context of 3"]);
}

#[test]
fn the_opening_is_public_and_the_rest_is_encrypted() {
    let sandbox = Sandbox::new();
    with_template(
        &sandbox,
        "{% for m in messages %}{{ 'ROMEO:\n' if m.role == 'user' }}{{ m.content }}\n{% endfor %}",
    );
    sandbox.run(&format!("manifest -m chat {INSECURE} --context 16 -o manifest")).done();
    sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
    let request = |flags: &str| {
        let note = sandbox.run(&format!("encrypt --keys keys Ay -n 1 -o request {flags}")).done().stderr;
        (note, sandbox.run("inspect request --json").done().json())
    };
    let (note, bare) = request("--no-chat-template");
    assert!(!note.contains("can read") && bare["prefix_ids"] == json!([0]), "{note}");
    let (note, _) = request("--system Go");
    assert!(
        note.contains("the server can read") && note.contains("Go\\nROMEO:") && !note.contains("Ay"),
        "{note}"
    );

    let (_, templated) = request("");
    let plain = sandbox.run("generate -m chat --mode plain Ay -n 1 --json").done().json();
    let (ids, private) =
        (plain["prompt_ids"].as_array().unwrap(), bare["prompt_tokens"].as_u64().unwrap() + 1);
    assert_eq!(templated["prompt_tokens"], private, "the final newline is encrypted");
    assert_eq!(templated["prefix_ids"], json!(ids[..ids.len() - private as usize]));
    sandbox.run(&format!("run -m chat {INSECURE} --eval-keys keys/eval.keys request -o response")).done();
    let answer = sandbox.run("decrypt --keys keys response --json").done().json();
    assert_eq!(column(&answer["tokens"], "id"), column(&plain["tokens"], "id"));
}
