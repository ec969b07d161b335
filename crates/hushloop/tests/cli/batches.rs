//! Several prompts in one request.

use serde_json::{Value, json};

use crate::sandbox::{INSECURE, Sandbox, column};

/// They differ in length, and leave one lane of four spare.
const PROMPTS: [&str; 3] = ["ROMEO:", "What news, my lord?\nThe king", "O"];

fn with_prompts() -> Sandbox {
    let sandbox = Sandbox::new();
    let lines: String = PROMPTS.iter().map(|prompt| format!("{}\r\n", json!(prompt))).collect();
    sandbox.write("prompts", format!("\u{feff}{lines}\r\n"));
    sandbox
}

/// The tokens of each prompt by itself, from the exact model.
fn alone(sandbox: &Sandbox, tokens: usize) -> Vec<Value> {
    let plain = |prompt| {
        sandbox.run_with(&format!("generate --mode plain --json -n {tokens}"), &[prompt], b"").done().json()
    };
    PROMPTS.iter().map(|&prompt| column(&plain(prompt)["tokens"], "id")).collect()
}

fn ids(batch: &Value) -> Vec<Value> {
    batch["results"].as_array().unwrap().iter().map(|result| column(&result["tokens"], "id")).collect()
}

#[test]
#[ignore = "slow"]
fn slow_each_prompt_of_a_batch_gets_the_answer_that_it_gets_alone() {
    let sandbox = with_prompts();
    let expected = alone(&sandbox, 2);
    for mode in ["plain", "simulate"] {
        let batch =
            sandbox.run(&format!("generate --prompts prompts -n 2 --mode {mode} --json")).done().json();
        assert_eq!(ids(&batch), expected, "{mode}");
    }

    sandbox.run(&format!("manifest {INSECURE} --context 32 -o manifest")).done();
    sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
    sandbox.run("encrypt --keys keys --prompts prompts -n 2 --no-padding -o request").done();
    let run = sandbox
        .run(&format!("run {INSECURE} --eval-keys keys/eval.keys request -o response --json"))
        .done()
        .json();
    let answers = sandbox.run("decrypt --keys keys response --json").done().json();
    assert_eq!(ids(&answers), expected);
    let lines = sandbox.run("decrypt --keys keys response").done().stdout;
    let texts: Value = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_eq!(texts, column(&answers["results"], "text"));

    let longest = &sandbox.run("inspect request --json").done().json()["prompt_tokens"];
    let steps =
        |line: &str| sandbox.run(&format!("{line} {INSECURE} -n 2 --json")).done().json()["steps"].take();
    for line in [
        "generate --prompts prompts --mode simulate --no-padding".into(),
        format!("plan --batch 3 --prompt-tokens 1 --pad-to {longest} --context 32"),
    ] {
        let planned = steps(&line);
        for count in ["bootstraps", "lookups"] {
            assert_eq!(column(&planned, count), column(&run["steps"], count), "{line}");
        }
    }
}

#[test]
#[ignore = "slow"]
fn slow_each_prompt_has_its_own_draws_and_one_seed_gives_the_same_in_every_mode() {
    let sandbox = Sandbox::new();
    sandbox.write("prompts", "\"O\"\n".repeat(4));
    let [plain, simulated, encrypted] = ["plain", "simulate", "encrypted"].map(|mode| {
        let line = format!(
            "generate --prompts prompts -n 1 --temperature 1.5 --seed 5 --pad-to 2 --mode {mode} {INSECURE} --json"
        );
        ids(&sandbox.run(&line).done().json())
    });
    assert!(plain == simulated && plain == encrypted, "{plain:?} {simulated:?} {encrypted:?}");
    assert!(plain.iter().any(|own| *own != plain[0]));
}

#[test]
fn a_bad_batch_is_refused_by_its_line_or_with_the_size_that_would_fit() {
    let sandbox = with_prompts();
    for (content, causes) in [
        ("\"a\"\n\nsecret words\n".to_owned(), ["line 3", "JSON string"]),
        ("\"a\"\n\"\"\n".to_owned(), ["line 2", "not empty"]),
        ("{\"prompt\": \"a\"}".to_owned(), ["line 1", "JSON string"]),
        ("\n \n".to_owned(), ["bad", "empty"]),
        ("\"a\"\n".repeat(65), ["from 1 to 64", "65"]),
        ("\"a\"\n".repeat(17), ["17 prompts", "would fit has 16"]),
        (format!("\"a\"\n\"{}\"", "a b ".repeat(300)), ["prompt 2", "context"]),
    ] {
        sandbox.write("bad", content);
        sandbox.refuses(&format!("generate --prompts bad {INSECURE}"), &causes);
    }
    assert_eq!(sandbox.run("generate O --prompts prompts").code, Some(2));
}
