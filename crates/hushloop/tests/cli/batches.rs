//! Several prompts in one request.

use serde_json::{Value, json};

use crate::models;
use crate::sandbox::{INSECURE, Sandbox, column, sound_ids};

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
fn a_batch_is_never_planned_slower_than_its_prompts_one_by_one() {
    let sandbox = Sandbox::new();
    let plan = |job: String| sandbox.json(&format!("plan -m gpt2 {job}"));
    let seconds =
        |plan: &Value| plan["estimated_seconds"].as_f64().unwrap() / plan["time_scale"].as_f64().unwrap();
    for (prompts, job, is_whole) in [
        (4, "--prompt-tokens 256 -n 1", false),
        (5, "--prompt-tokens 32 -n 1", false),
        (4, "--prompt-tokens 8 -n 8", true),
    ] {
        let (batch, alone) = (plan(format!("{job} --batch {prompts}")), plan(job.into()));
        assert!(seconds(&batch) <= 1.0001 * f64::from(prompts) * seconds(&alone), "{prompts} of {job}");
        assert_eq!(batch["parts"] == 1, is_whole, "{prompts} of {job}");
    }
}

#[test]
#[ignore = "slow"]
fn slow_a_batch_in_parts_gives_each_prompt_its_own_answer_greedy_or_sampled() {
    // A ciphertext has room for four lanes of this model.
    let (sandbox, (folder, _)) = (Sandbox::new(), models::gpt2(300, 2, 16, 1024, None));
    let model = format!("-m {}", folder.path().display());
    sandbox.write("prompts.txt", "O\nAy me\nI\nNo\nWhy so\n");
    sandbox.make_keys(&model);
    for job in
        ["-n 2", "-n 1 --temperature 1 --seed 4"].map(|job| format!("--prompts prompts.txt --pad-to 4 {job}"))
    {
        sandbox.json(&format!("encrypt --keys keys {job} -o request"));
        let run =
            sandbox.json(&format!("run {INSECURE} {model} --eval-keys keys/eval.keys request -o response"));
        let plain = sandbox.json(&format!("generate {model} {job} --mode plain"));
        assert_eq!(sound_ids(&sandbox.json("decrypt --keys keys response")), sound_ids(&plain), "{job}");
        let plan = sandbox.json(&format!("plan {INSECURE} {model} {job}"));
        assert!(plan["parts"].as_u64() > Some(1) && plan["response_bytes"] == run["bytes"], "{plan}");
        assert_eq!(column(&plan["steps"], "bootstraps"), column(&run["steps"], "bootstraps"));
    }
}

#[test]
fn a_bad_batch_is_refused_by_its_line() {
    let sandbox = with_prompts();
    for (content, causes) in [
        ("\"a\"\n\nsecret words\n".to_owned(), ["line 3", "JSON string"]),
        ("\"a\"\n\"\"\n".to_owned(), ["line 2", "not empty"]),
        ("{\"text\": \"a\"}".to_owned(), ["line 1", "JSON string"]),
        ("[\"a\", 7]".to_owned(), ["item 2", "JSON string"]),
        ("[\"a\",\n]".to_owned(), ["not valid JSON", "line 2"]),
        ("\n \n".to_owned(), ["bad", "empty"]),
        ("\"a\"\n".repeat(65), ["from 1 to 64", "65"]),
        (format!("\"a\"\n\"{}\"", "a b ".repeat(300)), ["prompt 2", "context"]),
    ] {
        sandbox.write("bad", content);
        sandbox.refuses(&format!("generate --prompts bad {INSECURE}"), &causes);
    }
    assert_eq!(sandbox.run("generate O --prompts prompts").code, Some(2));
}
