//! Follow-ups on a kept cache, against the plain model reading the whole conversation.

use serde_json::{Value, json};

use crate::models;
use crate::sandbox::{INSECURE, Sandbox, assert_probabilities, column, sound_ids};

const TEMPLATE: &str =
    "{% for m in messages %}{{ 'ROMEO:\n' if m.role == 'user' }}{{ m.content }}\n{% endfor %}";

/// A small model of 64 positions in the folder `model`.
fn write_model(sandbox: &Sandbox, config: Value) {
    let (folder, _) = models::llama(config);
    for name in ["tokenizer.json", "model.safetensors", "config.json"] {
        sandbox.write(&format!("model/{name}"), std::fs::read(folder.path().join(name)).unwrap());
    }
}

fn with_model() -> Sandbox {
    let sandbox = Sandbox::new();
    write_model(&sandbox, json!({"model_type": "llama", "head_dim": 16}));
    sandbox
}

fn run_line(request: &str, options: &str) -> String {
    format!("run {INSECURE} -m model --eval-keys keys/eval.keys {request} -o {request}.response {options}")
}

#[test]
#[ignore = "slow"]
fn slow_three_turns_through_files_give_the_plain_tokens_and_one_ends_early() {
    let sandbox = Sandbox::new();
    sandbox.model("model", |_| {});
    sandbox.write("model/tokenizer_config.json", json!({"chat_template": TEMPLATE}).to_string());
    let plain = |options: &str| {
        sandbox.json(&format!("generate -m model --mode plain --pad-to 12 -n 3 {options}"))["turns"].take()
    };
    // The second token of the second answer becomes the end token.
    let end = plain("O --then I")[1]["tokens"][1]["id"].clone();
    sandbox.model("model", |config| config["eos_token_id"] = end);
    let expected = plain("O --then I --then Why");
    assert_eq!(column(&expected, "finish_reason"), json!(["length", "stop", "length"]));

    sandbox.make_keys("-m model --context 64");
    let ask = |name: &str, options: &str, caches: &str| {
        sandbox.json(&format!("encrypt --keys keys --pad-to 12 {options} -o {name}"));
        sandbox.json(&run_line(name, caches))
    };
    ask("1", "O -n 3", "--save-cache first");
    let second = ask("2", "--after 1.response I -n 3", "--from-cache first --save-cache later");
    ask("3", "--after 2.response Why -n 3 --no-chat-template", "--from-cache later --save-cache later");
    for (index, expected) in expected.as_array().unwrap().iter().enumerate() {
        let answer = sandbox.json(&format!("decrypt --keys keys {}.response", index + 1));
        assert_eq!(sound_ids(&answer), sound_ids(expected), "turn {index}");
    }

    ask("branch", "--after 1.response Who --score", "--from-cache first");
    let choices = "--choice A --choice B --choice C";
    let scored = sandbox.json(&format!("decrypt --keys keys branch.response {choices}"));
    assert_probabilities(
        &scored,
        &column(&plain(&format!("O --then Who {choices}"))[1]["choices"], "probability"),
    );

    let plan = sandbox.json(&format!("plan {INSECURE} -m model --after 1.response I --pad-to 12 -n 3"));
    assert_eq!(column(&plan["steps"], "bootstraps"), column(&second["steps"], "bootstraps"));
    assert_eq!(
        [&plan["cache_bytes"], &plan["response_bytes"]],
        [&second["cache"]["bytes"], &second["bytes"]]
    );
    assert_eq!(plan["request_bytes"], sandbox.read("2").len());
}

#[test]
fn a_follow_up_shows_nothing_of_the_turn_before_and_takes_only_its_own_cache() {
    let sandbox = with_model();
    sandbox.make_keys("-m model --context 24");
    let follow_up = |name: &str, prompt: &str| {
        sandbox.json(&format!("encrypt --keys keys {prompt} --pad-to 4 -n 1 -o {name}"));
        sandbox.json(&run_line(name, &format!("--save-cache {name}.cache")));
        sandbox
            .json(&format!("encrypt --keys keys --after {name}.response O -n 1 --no-padding -o {name}.next"));
        let mut header = sandbox.json(&format!("inspect {name}.next"));
        assert_eq!(header["after"].take(), sandbox.json(&format!("inspect {name}.cache"))["request_id"]);
        header["request_id"].take();
        (header, sandbox.read(&format!("{name}.cache")).len())
    };
    assert_eq!(follow_up("short", "Z"), follow_up("long", "ZZZZ"));

    let cache = sandbox.read("short.cache");
    sandbox.write("cut", &cache[..cache.len() / 2]);
    sandbox.model("other", |_| {});
    sandbox.write("batch", "\"O\"\n");
    sandbox.json("encrypt --keys keys --prompts batch -o batch.request");
    for (line, causes) in [
        (run_line("short.next", ""), ["follow-up", "--from-cache"]),
        (run_line("short.next", "--from-cache long.cache"), ["kept cache", "another turn"]),
        (run_line("short.next", "--from-cache cut"), ["cut", "cut"]),
        (run_line("short.next", "--from-cache short.response"), ["a response", "a kept cache"]),
        (
            run_line("short.next", "--from-cache short.cache --selection cutmax"),
            ["--selection square", "tied"],
        ),
        (run_line("short.next", "--from-cache short.cache --without cache"), ["--without cache", "keep"]),
        (
            run_line("short.next", "--from-cache short.cache").replace("-m model", "-m other"),
            ["different models", "model"],
        ),
        (run_line("short", "--from-cache short.cache"), ["no follow-up", "--after"]),
        (
            run_line("short.next", "--from-cache short.cache --save-cache ./short.next.response"),
            ["both", "of its own"],
        ),
        (run_line("batch.request", "--save-cache new"), ["one prompt", "by itself"]),
        (
            "encrypt --keys keys --after short.response O -n 19 -o out".into(),
            ["context of 24", "has taken 4"],
        ),
        ("encrypt --keys keys --after short.response O --system I -o out".into(), ["first turn", "--system"]),
        ("decrypt --keys keys short.response --choice A --choice B".into(), ["no logits", "--score"]),
    ] {
        sandbox.refuses(&line, &causes);
    }

    sandbox.json(&run_line("short.next", "--from-cache short.cache"));
    let plain = sandbox.json("generate -m model --mode plain --no-padding -n 1 Z --then O");
    assert_eq!(
        sound_ids(&sandbox.json("decrypt --keys keys short.next.response")),
        sound_ids(&plain["turns"][1])
    );
    assert_eq!(sandbox.read("short.cache"), cache);
}

#[test]
fn a_chat_in_one_process_reads_what_its_messages_would_give() {
    let sandbox = Sandbox::new();
    sandbox.model("chat", |_| {});
    sandbox.write("chat/tokenizer_config.json", json!({"chat_template": TEMPLATE}).to_string());
    let turns = |mode: &str| {
        sandbox.json(&format!(
            "generate -m chat {INSECURE} --pad-to 12 -n 2 Ay --then No --then Why --mode {mode}"
        ))["turns"]
            .take()
    };
    let (plain, simulated) = (turns("plain"), turns("simulate"));
    assert_eq!(sound_ids(&json!({"results": simulated})), sound_ids(&json!({"results": plain})));

    let said = [json!("Ay"), plain[0]["text"].clone(), json!("No"), plain[1]["text"].clone(), json!("Why")];
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages: Value =
        roles.zip(said).map(|(role, content)| json!({"role": role, "content": content})).collect();
    sandbox.write("messages", messages.to_string());
    let whole = sandbox.json("generate -m chat --mode plain -n 2 --messages messages");
    assert_eq!([&simulated[2]["prompt_ids"], &simulated[2]["text"]], [&whole["prompt_ids"], &whole["text"]]);
}

#[test]
fn nothing_follows_a_turn_that_is_out_of_range() {
    let (sandbox, (folder, model)) = (Sandbox::new(), models::gpt2(32, 2, 64, 1024, Some((700, 100.0))));
    let model_option = format!("-m {}", folder.path().display());
    sandbox.write("loud", model.tokenizer().decode(&[700]).unwrap());
    let job = "-f loud --start-token --no-padding -n 1";
    let chat =
        sandbox.run(&format!("generate {model_option} {INSECURE} {job} --then O --mode simulate --json"));
    assert_eq!(
        (chat.code, column(&chat.json()["turns"], "finish_reason")),
        (Some(3), json!(["out_of_range"]))
    );

    sandbox.make_keys(&model_option);
    sandbox.json(&format!("encrypt --keys keys {job} -o 1"));
    sandbox.json(&run_line("1", "--save-cache cache").replace("-m model", &model_option));
    sandbox.refuses(
        "encrypt --keys keys --after 1.response O -o 2",
        &["out_of_range", "Keep this from the server"],
    );
}

#[test]
fn a_conversation_stays_within_a_sliding_window() {
    let sandbox = Sandbox::new();
    write_model(&sandbox, json!({"model_type": "mistral", "head_dim": 16, "sliding_window": 12}));
    let line = |mode: &str, length: usize| {
        format!("generate -m model {INSECURE} O --then I -n 2 --pad-to {length} --mode {mode}")
    };
    let second = |mode: &str| sound_ids(&sandbox.json(&line(mode, 4))["turns"][1]);
    assert_eq!(second("simulate"), second("plain"));
    sandbox.refuses(&line("simulate", 5), &["13 positions", "sliding window ends it at 12"]);
}
