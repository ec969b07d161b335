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
    let bare = |text| prompt_ids(&sandbox, "", text);
    let question = "Who<|endoftext|>?";
    let tail = [bare("Who<|endoftext|>?\n"), vec![json!(0)]].concat();
    assert_eq!(prompt_ids(&sandbox, "-m chat", question), [bare("USER:\n"), tail.clone()].concat());
    for system in ["--system", "--public-system"] {
        let ids = |flags| prompt_ids(&sandbox, &format!("{flags} {system} Rhyme"), question);
        assert_eq!(ids("-m chat"), [bare("SYSTEM:\nRhyme\nUSER:\n"), tail.clone()].concat());
        assert_eq!(ids(""), [bare("Rhyme"), bare(question)].concat());
    }
    assert_eq!(
        prompt_ids(&sandbox, "-m chat --start-token", "\n a"),
        [bare("USER:\n\n a\n"), vec![json!(0)]].concat()
    );
    assert_eq!(
        prompt_ids(&sandbox, "-m chat --no-chat-template", question),
        prompt_ids(&sandbox, "", question)
    );

    with_template(&sandbox, "{{ unknown() }}");
    sandbox.refuses("generate -m chat --mode plain a", &["chat template", "--no-chat-template"]);
    sandbox.refuses("manifest -m chat -o manifest", &["chat template", "--no-chat-template"]);
    sandbox.run("manifest -m chat -o manifest --schemes ckks --no-chat-template").done();
    sandbox.run("generate -m chat --mode plain a --no-chat-template").done();
    with_template(&sandbox, "USER: {{ messages[-1].content }}");
    sandbox.refuses("generate -m chat --mode plain a --system b", &["takes no system message"]);
    sandbox.refuses("manifest -m chat -o small --context 3", &["context of 3"]);
}

#[test]
fn a_client_runs_the_template_with_its_own_variables() {
    let sandbox = Sandbox::new();
    let opening = "{% set day = strftime_now('%Y') %}{{ 'Tools' if tools is iterable and tools | length }}";
    let ending = "{{ 'ROMEO:' if quick is true or '/quick' in messages[0].content }}";
    with_template(&sandbox, &[opening, TEMPLATE, ending].concat());
    let usual = prompt_ids(&sandbox, "-m chat", "Ay");
    let quick = [usual.clone(), prompt_ids(&sandbox, "", "ROMEO:")].concat();
    assert_eq!(prompt_ids(&sandbox, "-m chat --template-var quick=true", "Ay"), quick);
    assert!(prompt_ids(&sandbox, "-m chat --public-system /quick", "Ay").ends_with(&quick[usual.len()..]));

    sandbox.run(&format!("manifest -m chat {INSECURE} --schemes ckks -o manifest")).done();
    sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
    sandbox.run("encrypt --keys keys Ay --template-var quick=true --no-padding -o request").done();
    let header = sandbox.run("inspect request --json").done().json();
    let public = header["prefix_ids"].as_array().unwrap();
    assert!(quick.starts_with(public) && header["prompt_tokens"] == quick.len() - public.len(), "{header}");
    for text in ["/quick", "Ay --system /quick"] {
        sandbox.refuses(&format!("encrypt --keys keys {text} -o out"), &["chat template", "private text"]);
    }
    sandbox.refuses("generate Ay --template-var quick=true", &["no chat template", "--template-var"]);
    for wrong in ["--template-var quick", "--template-var quick=True", "--system a --public-system b"] {
        assert_eq!(sandbox.run(&format!("generate -m chat Ay {wrong}")).code, Some(2));
    }
}

#[test]
fn private_texts_of_one_length_give_one_header_and_the_plan_counts_them() {
    let sandbox = Sandbox::new();
    with_template(&sandbox, TEMPLATE);
    sandbox.run(&format!("manifest -m chat {INSECURE} --schemes ckks -o manifest")).done();
    sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
    for flags in ["", "--no-chat-template"] {
        let header = |texts: &str| {
            let note = sandbox.run(&format!("encrypt --keys keys {flags} {texts} -o request")).done().stderr;
            assert!(!note.contains("ROMEO"), "{note}");
            let mut header = sandbox.run("inspect request --json").done().json();
            (header["request_id"].take(), header)
        };
        let (one, other) = (header("--system ROMEO I --no-padding"), header("--system KING O --no-padding"));
        assert!(one.0 != other.0 && one.1 == other.1, "{one:?} and {other:?}");

        let alone = header("I --no-padding").1["prompt_tokens"].take();
        let line = format!(
            "plan -m chat {INSECURE} {flags} --system ROMEO --prompt-tokens {alone} --no-padding --context 256 --json"
        );
        let plan = sandbox.run(&line).done().json();
        assert_eq!(
            [&plan["prompt_tokens"], &plan["request_bytes"]],
            [&one.1["prompt_tokens"], &one.1["bytes"]]
        );
    }
}

#[test]
#[ignore = "slow"]
fn slow_the_opening_is_public_and_the_rest_is_encrypted() {
    let sandbox = Sandbox::new();
    with_template(
        &sandbox,
        "{% for m in messages %}{{ 'ROMEO:\n' if m.role == 'user' }}{{ m.content }}\n{% endfor %}",
    );
    sandbox.run(&format!("manifest -m chat {INSECURE} --context 16 -o manifest")).done();
    sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
    let request = |flags: &str| {
        let note = sandbox
            .run(&format!("encrypt --keys keys Ay -n 1 --no-padding -o request {flags}"))
            .done()
            .stderr;
        (note, sandbox.run("inspect request --json").done().json())
    };
    let (note, bare) = request("--no-chat-template");
    assert!(!note.contains("can read") && bare["prefix_ids"] == json!([]), "{note}");
    let (note, _) = request("--public-system Go");
    assert!(
        note.contains("the server can read") && note.contains("Go\\nROMEO") && !note.contains("Ay"),
        "{note}"
    );

    let (_, templated) = request("");
    let plain = sandbox.run("generate -m chat --mode plain Ay -n 1 --json").done().json();
    let (ids, private) =
        (plain["prompt_ids"].as_array().unwrap(), bare["prompt_tokens"].as_u64().unwrap() + 3);
    assert_eq!(templated["prompt_tokens"], private, "the colon and both newlines are encrypted");
    assert_eq!(templated["prefix_ids"], json!(ids[..ids.len() - private as usize]));
    sandbox.run(&format!("run -m chat {INSECURE} --eval-keys keys/eval.keys request -o response")).done();
    let answer = sandbox.run("decrypt --keys keys response --json").done().json();
    assert_eq!(column(&answer["tokens"], "id"), column(&plain["tokens"], "id"));
}

#[test]
#[ignore = "slow"]
fn slow_private_system_texts_share_one_calibration_and_give_the_plain_answer() {
    let sandbox = Sandbox::new().with_own_cache();
    with_template(&sandbox, TEMPLATE);
    let ids = |flags: &str| {
        let line = format!("generate -m chat Ay -n 1 --no-padding {INSECURE} --json {flags}");
        column(&sandbox.run(&line).done().json()["tokens"], "id")
    };
    let cached = || std::fs::read_dir(sandbox.path("cache")).unwrap().count();
    assert_eq!(ids("--system Rhyme --mode simulate"), ids("--system Rhyme --mode plain"));
    let before = cached();
    assert_eq!(ids("--system Sing"), ids("--system Sing --mode plain"));
    assert_eq!(cached(), before);
}
