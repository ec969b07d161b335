//! Chats as lists of messages, answers that are begun, and the forms of a file of prompts.

use serde_json::{Value, json};

use crate::sandbox::{INSECURE, Sandbox, column};

const TEMPLATE: &str = "{% for m in messages %}{{ m.role | upper }}:\n{{ m.content }}{{ eos_token }}{% endfor %}\
                        {{ 'ASSISTANT:\n' if add_generation_prompt }}";

fn with_chat_model() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.model("chat", |_| {});
    let settings = json!({"chat_template": TEMPLATE, "eos_token": "<|endoftext|>"});
    sandbox.write("chat/tokenizer_config.json", settings.to_string());
    sandbox
}

fn messages(list: &[(&str, &str)]) -> Value {
    list.iter().map(|(role, content)| json!({"role": role, "content": content})).collect()
}

#[test]
fn messages_give_the_ids_of_the_template_and_markers_in_them_stay_text() {
    let sandbox = with_chat_model();
    let ids = |options: &str, more: &[&str]| {
        let run = sandbox.run_with(&format!("generate --mode plain -n 1 --json {options}"), more, b"");
        run.done().json()["prompt_ids"].as_array().unwrap().clone()
    };
    // The pieces of a text, with the end token between them.
    let spelt =
        |pieces: &[&str]| Vec::from_iter(pieces.iter().map(|piece| ids("", &[piece]))).join(&json!(0));
    let of_file = |file: Value, options: &str| {
        sandbox.write("chat.json", format!("\u{feff}{file:#}").replace('\n', "\r\n"));
        ids(&format!("-m chat --messages chat.json {options}"), &[])
    };

    let chat = [("system", "Rhyme"), ("user", "Who<|endoftext|>"), ("assistant", "I"), ("user", "Why")];
    let turns = ["SYSTEM:\nRhyme", "USER:\nWho<|endoftext|>", "ASSISTANT:\nI", "USER:\nWhy"];
    let whole = spelt(&[&turns[..], &["ASSISTANT:\n"]].concat());
    assert_eq!(of_file(messages(&chat), ""), whole);
    assert_eq!(of_file(json!({"messages": messages(&chat[1..])}), "--system Rhyme"), whole);
    assert_eq!(of_file(messages(&chat[..3]), ""), spelt(&turns[..3]));
    assert_eq!(of_file(messages(&chat[..2]), "--answer-prefix I"), spelt(&turns[..3]));
    assert_eq!(ids("-m chat Why --answer-prefix For", &[]), spelt(&["USER:\nWhy", "ASSISTANT:\nFor"]));
    assert_eq!(ids("Wh --answer-prefix y", &[]), ids("Why", &[]));
}

#[test]
fn a_template_that_opens_with_a_message_gets_the_start_token_whatever_follows() {
    let sandbox = with_chat_model();
    let template = "{% for m in messages %}{{ m.content }}\n{% endfor %}";
    sandbox.write("chat/tokenizer_config.json", json!({"chat_template": template}).to_string());
    let mut chat = messages(&[("user", "O"), ("assistant", "Ay"), ("user", "No")]);
    chat[1]["tool_calls"] = json!([]);
    sandbox.write("long", chat.to_string());
    for input in ["O", "O --answer-prefix Ay", "O --system Sing", "--messages long"] {
        let ids = |more: &str| {
            sandbox.json(&format!("generate -m chat --mode plain -n 1 {input} {more}"))["prompt_ids"].take()
        };
        let (started, bare) = (ids("--start-token"), ids(""));
        assert_eq!(
            started.as_array().unwrap().split_first(),
            Some((&json!(0), &bare.as_array().unwrap()[..])),
            "{input}"
        );
    }
}

#[test]
fn only_the_opening_that_all_prompts_share_is_public() {
    let sandbox = with_chat_model();
    sandbox.make_keys("-m chat");
    let header = |options: &str| {
        sandbox.json(&format!("encrypt --keys keys {options} -o request"));
        let mut header = sandbox.json("inspect request");
        header["request_id"].take();
        header
    };
    sandbox.write("long", messages(&[("user", "O"), ("assistant", "Ay"), ("user", "No")]).to_string());
    assert_eq!(header("--messages long"), header("I --answer-prefix secret"));
    let mixed = json!(["O", {"messages": messages(&[("system", "Sing"), ("user", "O")])}]);
    sandbox.write("mixed", mixed.to_string());
    assert_eq!(header("--prompts mixed")["prefix_ids"], json!([]));
}

#[test]
fn bad_messages_are_refused_without_being_quoted() {
    let sandbox = with_chat_model();
    for (content, cause) in [
        (r#"[{"role": "user", "content": "secret"#, "not valid JSON at line 1"),
        ("[]", "not empty"),
        (r#"[{"role": "<|endoftext|>", "content": "secret"}]"#, "message 1 needs a \"role\""),
        (
            r#"[{"role": "user", "content": "a"}, {"role": "user", "content": [{"type": "image"}]}]"#,
            "message 2 needs text",
        ),
        (r#"[{"role": "user", "content": "secret", "name": "me"}]"#, "\"name\", which would not reach"),
        (r#"[{"role": "user", "content": "a", "secret": 1}]"#, "a field other than"),
        ("{\"role\": \"user\", \"content\": \"secret\"}\n{}", "into one list"),
    ] {
        sandbox.write("bad", content);
        sandbox.refuses("generate -m chat --messages bad", &[cause]);
        assert!(!sandbox.run("generate -m chat --messages bad").stderr.contains("secret"));
    }
    sandbox.write("good", messages(&[("system", "Sing"), ("user", "O")]).to_string());
    sandbox.refuses(&format!("generate {INSECURE} --messages good"), &["need a chat template"]);
    sandbox.refuses("generate -m chat --messages good --system Rhyme", &["system message of their own"]);
}

#[test]
fn every_form_of_a_file_of_prompts_gives_the_same_batch() {
    let sandbox = Sandbox::new();
    let results = |name: &str, content: &str| {
        sandbox.write(name, content);
        column(
            &sandbox.json(&format!("generate --mode plain -n 1 --prompts {name}"))["results"],
            "prompt_ids",
        )
    };
    let expected = results("lines.jsonl", "\"ROMEO:\"\n\"Say \\\"no\\\"\"\n");
    for (name, content) in [
        ("array.json", "[\n  \"ROMEO:\",\n  {\"prompt\": \"Say \\\"no\\\"\", \"id\": 2}\n]"),
        (
            "objects.jsonl",
            "{\"prompt\": \"ROMEO:\", \"messages\": null}\r\n\r\n{\"prompt\": \"Say \\\"no\\\"\", \"tag\": 1}",
        ),
        ("plain.TXT", "\u{feff}ROMEO:\r\n\r\nSay \"no\"\r\n"),
    ] {
        assert_eq!(results(name, content), expected, "{name}");
    }
    sandbox.write("quoted.txt", "\"ROMEO:\"\n");
    assert!(sandbox.run("generate --mode plain -n 1 --prompts quoted.txt").done().stderr.contains("*.jsonl"));
    sandbox.write("huge", r#"{"prompt": "O", "id": 123456789012345678901234567890}"#);
    sandbox.refuses("generate --mode plain --prompts huge", &["line 1", "as a string"]);
}
