//! Padding hides a prompt's length, and changes no answer.

use serde_json::{Value, json};

use crate::models;
use crate::sandbox::{INSECURE, Sandbox, column, sound_ids};

const GEMMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../model/tests/fixtures/gemma");

/// A prompt of so many tokens. The bundled tokenizer has no token for two of this letter.
fn prompt_of(tokens: usize) -> String {
    "Z".repeat(tokens)
}

fn with_keys() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("manifest {INSECURE} --schemes ckks --context 64 -o manifest")).done();
    sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
    sandbox
}

/// All that `inspect` shows of the request for `job`, its size included, but its random id.
fn public_fields(sandbox: &Sandbox, job: &str) -> Value {
    sandbox.run(&format!("encrypt --keys keys {job} -o request")).done();
    let mut fields = sandbox.run("inspect request --json").done().json();
    fields["request_id"].take();
    fields
}

/// A plan, without the figures that depend on the machine's present speed and free memory.
fn planned(sandbox: &Sandbox, job: &str) -> Value {
    fn drop_measured(value: &mut Value) {
        if let Some(fields) = value.as_object_mut() {
            let measured = ["seconds", "hours", "time_scale", "busy_slowdown", "available_bytes"];
            fields.retain(|name, _| !measured.iter().any(|end| name.ends_with(end)));
            fields.values_mut().for_each(drop_measured);
        }
        value.as_array_mut().into_iter().flatten().for_each(drop_measured);
    }
    let mut plan = sandbox.run(&format!("plan {job} {INSECURE} --context 64 --json")).done().json();
    drop_measured(&mut plan);
    plan
}

#[test]
fn prompts_of_one_bucket_have_one_size_one_header_and_one_plan() {
    let sandbox = with_keys();
    let [fields, plan] = [public_fields, planned].map(|view| {
        let [one, thirty, full] = [1, 30, 32].map(|tokens| view(&sandbox, &prompt_of(tokens)));
        assert_eq!([&thirty, &full], [&one; 2]);
        assert_eq!([&one["prompt_tokens"], &one["padded"]], [&json!(32), &json!(true)]);
        one
    });
    assert_eq!(plan["request_bytes"], fields["bytes"]);
    assert_eq!(planned(&sandbox, "--prompt-tokens 7"), plan);
    let text = sandbox.run(&format!("plan --prompt-tokens 7 {INSECURE}")).done().stdout;
    assert!(text.contains("a prompt padded to 32 tokens"), "{text}");
}

#[test]
fn the_options_and_the_context_set_the_length_that_is_shown() {
    let sandbox = with_keys();
    sandbox.write("ragged", "\"Z\"\n\"ZZZ\"\n");
    sandbox.write("even", "\"QQQ\"\n\"ZZZ\"\n");
    for (job, expected) in [
        (prompt_of(33), json!([60, true, null])),
        (prompt_of(60), json!([60, true, null])),
        ("ZZ -n 40 --start-token".into(), json!([23, true, null])),
        ("ZZ --pad-to 2".into(), json!([2, true, null])),
        ("ZZ --no-padding".into(), json!([2, false, null])),
        ("--prompts ragged".into(), json!([32, true, [32, 32]])),
        ("--prompts ragged --no-padding".into(), json!([3, true, [3, 3]])),
        ("--prompts even --no-padding".into(), json!([3, false, [3, 3]])),
    ] {
        let fields = public_fields(&sandbox, &job);
        assert_eq!(json!([fields["prompt_tokens"], fields["padded"], fields["batch"]]), expected, "{job}");
    }

    // Padding stays within a shape's positions, unless the prompt itself goes beyond them.
    for (tokens, expected) in [(250, 252), (260, 288)] {
        let line = format!("plan -m nanogpt --prompt-tokens {tokens} {INSECURE} --json");
        assert_eq!(sandbox.run(&line).done().json()["prompt_tokens"], expected);
    }
}

#[test]
fn a_length_that_cannot_be_shown_is_refused() {
    let sandbox = with_keys();
    for command in ["generate --context 64", "encrypt --keys keys -o request", "plan --context 64"] {
        sandbox.refuses(&format!("{command} ZZZ --pad-to 2"), &["3 tokens", "--pad-to at least 3"]);
        for tokens in [61, usize::MAX] {
            sandbox.refuses(&format!("{command} ZZZ --pad-to {tokens}"), &["context of 64", "at most 60"]);
        }
        for wrong in ["--pad-to 0", "--pad-to 8 --no-padding"] {
            assert_eq!(sandbox.run(&format!("{command} ZZZ {wrong}")).code, Some(2), "{wrong}");
        }
    }
    sandbox.refuses("plan -m nanogpt --prompt-tokens 9 --pad-to 8", &["at least 9"]);
}

/// Asserts that `job` gives the plain model's tokens in each of these ways, and that its padding shows nowhere.
#[track_caller]
fn assert_as_plain(sandbox: &Sandbox, job: &str, ways: &[&str]) {
    let generate = |way: &str| {
        sandbox.run(&format!("generate {job} {way} {INSECURE} --ignore-eos --json")).done().json()
    };
    let prompt_ids = |result: &Value| match &result["results"] {
        Value::Null => result["prompt_ids"].clone(),
        results => column(results, "prompt_ids"),
    };
    let plain = generate("--mode plain");
    for way in ways {
        let result = generate(way);
        assert_eq!(sound_ids(&result), sound_ids(&plain), "{job} {way}");
        assert_eq!(prompt_ids(&result), prompt_ids(&plain), "{job} {way}");
        assert_eq!(column(&result["steps"], "context"), column(&plain["steps"], "context"), "{job} {way}");
    }
}

/// With a file `prompts`, whose prompts have one token, fewer than a window of five, and more.
fn with_ragged_prompts() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("prompts", "\"O\"\n\"My good lord\"\n\"What news, my lord, from the north?\"\n");
    sandbox
}

#[test]
#[ignore = "slow"]
fn slow_every_family_gives_the_plain_tokens_with_and_without_padding() {
    let sandbox = with_ragged_prompts();
    let (padded, unpadded) = ("--mode simulate", "--mode simulate --no-padding");
    let check = |model: &str| {
        assert_as_plain(&sandbox, &format!("{model} ROMEO:O,my,lord -n 3"), &[padded, unpadded]);
        assert_as_plain(&sandbox, &format!("{model} --prompts prompts -n 3"), &[padded]);
    };
    check("");
    check(&format!("-m {GEMMA}"));
    for config in [
        json!({"model_type": "llama", "head_dim": 16}),
        json!({"model_type": "mistral", "head_dim": 16, "sliding_window": 5}),
        json!({"model_type": "qwen2", "head_dim": 12, "use_sliding_window": true, "sliding_window": 5, "max_window_layers": 1}),
        json!({"model_type": "qwen3", "head_dim": 16}),
    ] {
        let (folder, _) = models::llama(config);
        check(&format!("-m {}", folder.path().display()));
    }
}

#[test]
#[ignore = "slow"]
fn slow_a_ragged_batch_under_a_window_gives_the_plain_tokens_under_encryption() {
    let sandbox = Sandbox::new();
    sandbox.write("prompts", "\"O\"\n\"What news, my lord?\"\n");
    let (folder, _) = models::llama(json!({"model_type": "mistral", "head_dim": 16, "sliding_window": 5}));
    assert_as_plain(
        &sandbox,
        &format!("-m {} --prompts prompts -n 2", folder.path().display()),
        &["--pad-to 8"],
    );
}

#[test]
fn one_seed_draws_the_same_tokens_however_the_prompt_is_padded() {
    let ways = ["--mode simulate", "--mode simulate --pad-to 19", "--mode simulate --no-padding"];
    assert_as_plain(&with_ragged_prompts(), "--prompts prompts -n 3 --temperature 1.2 --seed 3", &ways);
}
