//! `plan`, against real runs and real files.

use std::fs;

use serde_json::{Value, json};

use crate::sandbox::{INSECURE, Sandbox, bundled, column};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn sum(rows: &Value, term: impl Fn(&Value) -> f64) -> f64 {
    rows.as_array().unwrap().iter().map(term).sum()
}

fn assert_same_steps(plan: &Value, run: &Value) {
    assert_same_work(plan, run);
    assert_eq!(column(&plan["steps"], "context"), column(&run["steps"], "context"));
}

/// For a padded job of `generate`, whose contexts leave the padding out.
fn assert_same_work(plan: &Value, run: &Value) {
    for field in ["kind", "bootstraps", "lookups"] {
        assert_eq!(column(&plan["steps"], field), column(&run["steps"], field), "{field}");
    }
}

#[test]
#[ignore = "slow"]
fn slow_a_plan_foretells_the_run_and_its_files() {
    let sandbox = Sandbox::with_request();
    sandbox.run("encrypt --keys keys ROMEO: -n 2 -o request").done();
    let prompt_tokens = &sandbox.run("inspect request --json").done().json()["prompt_tokens"];
    let choices = format!("{INSECURE} --group-width 2 --json");
    let plan = sandbox
        .run(&format!("plan {choices} --context 16 --prompt-tokens {prompt_tokens} -n 2"))
        .done()
        .json();
    let run = sandbox.run(&format!("run {choices} --eval-keys keys/eval.keys request -o response")).done();
    assert_same_steps(&plan, &run.json());
    assert!(run.stderr.contains(&format!("Planned: {} bootstraps", plan["bootstraps"])), "{run:?}");
    for (field, file) in
        [("eval_key_bytes", "keys/eval.keys"), ("request_bytes", "request"), ("response_bytes", "response")]
    {
        assert_eq!(plan[field], fs::metadata(sandbox.path(file)).unwrap().len(), "{field}");
    }
    assert_eq!((&plan["projection"], &plan["secure"]), (&json!(false), &json!(false)));
    assert_eq!(column(&plan["keys"], "secure"), json!([false, false]));
}

#[test]
fn each_optimization_saves_what_the_plan_says_and_keeps_the_tokens() {
    let sandbox = Sandbox::new();
    let prompt =
        "First Citizen:\nBefore we proceed any further, hear me speak.\n\nAll:\nSpeak, speak.\n\nFirst";
    let generate = |more: &str| {
        let line =
            format!("generate {INSECURE} --json --ignore-eos -n 3 --public-system KING --no-padding {more}");
        sandbox.run_with(&line, &[prompt], b"").done().json()
    };
    let plain = generate("--mode plain");
    let prefix =
        sandbox.run(&format!("plan {INSECURE} --json --public-system KING --prompt-tokens 1")).done().json();
    let prompt_tokens = number(&plain["steps"][0]["context"]) - number(&prefix["prefix_tokens"]);

    let totals = [
        "--without dead-work,packing,cache",
        "--without packing --without cache",
        "--without cache",
        "",
    ]
    .map(|without| {
        let line = format!(
            "plan {INSECURE} --json -n 3 --public-system KING --prompt-tokens {prompt_tokens} --no-padding {without}"
        );
        let (plan, run) = (sandbox.run(&line).done().json(), generate(&format!("--mode simulate {without}")));
        assert_same_steps(&plan, &run);
        assert_eq!(column(&run["tokens"], "id"), column(&plain["tokens"], "id"), "{without}");
        number(&plan["bootstraps"])
    });
    assert!(totals.is_sorted_by(|more, fewer| more > fewer), "{totals:?}");
}

#[test]
fn a_shape_is_projected_and_its_parts_add_up() {
    let sandbox = Sandbox::new().with_own_cache();
    let line = "plan -m nanogpt --prompt-tokens 32 -n 2 --without dead-work,packing,cache";
    let plan = sandbox.run(&format!("{line} --json")).done().json();
    assert_eq!((&plan["projection"], &plan["secure"]), (&json!(true), &json!(true)));
    // The paper's Table 2.
    assert_eq!(column(&plan["steps"], "baseline_bootstraps"), json!([3716, 3814]));
    for step in plan["steps"].as_array().unwrap() {
        let bootstraps = number(&step["bootstraps"]);
        assert_eq!(sum(&step["stages"], |stage| number(&stage["bootstraps"])), bootstraps);
        assert_eq!(
            sum(&step["barriers"], |barrier| number(&barrier["width"]) * number(&barrier["count"])),
            bootstraps
        );
        let seconds = sum(&step["stages"], |stage| number(&stage["estimated_seconds"]));
        assert!((seconds / number(&step["estimated_seconds"]) - 1.0).abs() < 1e-9);
    }

    let (client, seconds) = (&plan["client_in_the_loop"], number(&plan["estimated_seconds"]));
    let (saved, online) = (number(&client["saved_seconds"]), 3600.0 * number(&client["online_hours"]));
    assert!(number(&client["saved_bootstraps"]) > 0.0 && 0.0 < saved && saved < online, "{client}");
    assert!(((saved + online) / seconds - 1.0).abs() < 1e-9);

    assert_eq!(column(&plan["keys"], "secret"), json!(["ternary", "sparse"]));
    assert_eq!(column(&plan["keys"], "weight"), json!([null, 32]));
    // A sum of 33 terms is within 1.5 of either extreme with a probability of almost exactly 1.5^33/33!.
    let coefficients = number(&plan["keys"][0]["dimension"]) * number(&plan["bootstraps"]);
    let expected = 2.0 * coefficients * (1..=33).map(|term| 1.5 / f64::from(term)).product::<f64>();
    assert!((number(&plan["failure_probability"]) / expected - 1.0).abs() < 1e-9);

    let text = sandbox.run(&format!("{line} --details")).done().stdout;
    let formula = plan["closed_form"]["formula"].as_str().unwrap();
    for part in ["projection", "3,716", "token selection", "128 bits", "stay online", formula] {
        assert!(text.contains(part), "{part} in {text}");
    }
    assert!(!sandbox.path("cache").exists(), "a shape is not calibrated");
}

#[test]
fn whatever_has_no_weights_to_calibrate_is_projected() {
    let sandbox = Sandbox::new();
    sandbox.write("small/config.json", bundled("config.json"));
    let plan = |line: &str| sandbox.run(&format!("plan --json -n 1 {line}")).done().json();
    let [folder, file] = ["small", "small/config.json"]
        .map(|model| plan(&format!("{INSECURE} -m {model} --prompt-tokens 300")));
    assert_same_steps(&folder, &file);
    assert_eq!([&folder["model"], &file["model"]], ["small"; 2]);

    let beyond = plan(&format!("{INSECURE} -m random:nanogpt --prompt-tokens 300"));
    let offline = plan(&format!("{INSECURE} -m gpt2 --prompt-tokens 1"));
    assert!([folder, file, beyond, offline].iter().all(|plan| plan["projection"] == true));
}

#[test]
fn what_cannot_be_planned_is_refused_with_the_valid_choices() {
    let sandbox = Sandbox::new();
    sandbox.write("broken/config.json", "{");
    for (line, causes) in [
        ("-m random:llama-9", &["llama-9", "nanogpt", "qwen2.5-72b"][..]),
        ("-m llama-9", &["llama-9", "nanogpt", "qwen2.5-72b"]),
        ("-m broken", &["config.json"]),
        ("-m nanogpt --system Hello", &["tokenizer"]),
        ("-n 300", &["256"]),
        ("-m nanogpt -n 18446744073709551615", &["context"]),
        ("-m nanogpt --context 7", &["7"]),
        ("--without packing --group-width 2", &["--group-width", "no effect"]),
    ] {
        sandbox.refuses(&format!("plan --prompt-tokens 4 {line}"), causes);
    }
    for command in ["plan --prompt-tokens 4", "generate x", "run --eval-keys k request -o response"] {
        let run = sandbox.run(&format!("{command} --without cache,speed"));
        assert!(run.code == Some(2) && run.stderr.contains("dead-work, packing, cache"), "{run:?}");
        assert_eq!(sandbox.run(&format!("{command} --group-width 0")).code, Some(2));
    }
    assert_eq!(sandbox.run("plan --prompt-tokens 0").code, Some(2));
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "slow"]
fn slow_a_run_that_will_not_fit_is_refused_with_one_that_would() {
    use crate::sandbox::{PROGRAM, Run};

    let sandbox = Sandbox::new();
    let under = |bytes: f64, line: &str| {
        let script = format!("ulimit -d {} && exec \"$0\" {line} --threads 1", bytes as u64 >> 10);
        Run::of(sandbox.command("sh").args(["-c", &script, PROGRAM]), b"")
    };
    sandbox.write("small/config.json", bundled("config.json"));
    let plan = |prompt: f64| format!("plan -m small --json -n 2 --prompt-tokens {prompt} --pad-to {prompt}");
    let peak = |prompt| number(&sandbox.run(&plan(prompt)).done().json()["peak_memory_bytes"]);
    let limit = peak(1.0).midpoint(peak(250.0));

    let memory = &under(limit, &plan(250.0)).done().json()["memory"];
    let (longest, available) =
        (number(&memory["longest_job"]["prompt_tokens"]), number(&memory["available_bytes"]));
    assert_eq!((&memory["fits"], &memory["longest_job"]["new_tokens"]), (&json!(false), &json!(2)));
    assert!(peak(longest) <= available && available < peak(longest + 1.0), "{memory}");

    // A batch that samples cannot be cut into smaller parts by the server.
    let batch = |prompts| format!("{} --batch {prompts} --temperature 1", plan(20.0));
    let peak_of = |prompts| number(&sandbox.run(&batch(prompts)).done().json()["peak_memory_bytes"]);
    let memory = &under(peak_of(8).midpoint(peak_of(64)), &batch(64)).done().json()["memory"];
    let (largest, available) =
        (number(&memory["longest_job"]["prompts"]) as u32, number(&memory["available_bytes"]));
    assert!(peak_of(largest) <= available && available < peak_of(2 * largest), "{memory}");
    let greedy =
        under(peak_of(8).midpoint(peak_of(64)), &batch(64).replace("--temperature 1", "")).done().json();
    assert_eq!(greedy["memory"]["fits"], true, "{}", greedy["memory"]);

    // The bundled tokenizer has no token for two of these.
    let generate = format!("generate -n 2 {}", "Z".repeat(250));
    sandbox
        .refused(|| under(limit, &generate), &["needs about", "longest job that would fit", "2 new tokens"]);
    sandbox.refused(|| under(1e9, &generate), &["needs about", "No job of this model would fit"]);

    let huge = under(4e9, "plan -m random:llama-3-70b --json -n 1 --prompt-tokens 2").done().json();
    assert_eq!((&huge["projection"], &huge["memory"]["fits"]), (&json!(true), &json!(false)));
}

#[test]
fn a_prompt_is_planned_as_it_would_run_and_told_in_seven_lines() {
    let sandbox = Sandbox::new();
    sandbox.write("prompt", "What news, my lord?");
    sandbox.write("prompts", "\"O\"\n\"What news, my lord?\"\n\"ROMEO:\"\n");
    for prompt in ["ROMEO:", "-f prompt --system Sir --no-padding", "--prompts prompts --no-padding"] {
        let json =
            |command: &str| sandbox.run(&format!("{command} {prompt} -n 2 {INSECURE} --json")).done().json();
        let assert_same = if prompt.contains("--no-padding") { assert_same_steps } else { assert_same_work };
        assert_same(&json("plan"), &json("generate --mode simulate"));
    }
    let text = sandbox.run(&format!("plan ROMEO: {INSECURE}")).done().stdout;
    let heads = text.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split(' ').next());
    assert_eq!(Vec::from_iter(heads), ["Model", "Job", "Bootstraps", "Lookups", "Time", "Memory", "Files"]);
    assert!(!text.contains("Barrier"), "{text}");
    assert!(sandbox.run(&format!("plan ROMEO: {INSECURE} --details")).done().stdout.contains("Barrier"));

    let piped =
        sandbox.run_with(&format!("plan {INSECURE} --no-padding --json"), &[], b"ROMEO:").done().json();
    assert_eq!(piped["prompt_tokens"], 2);
    sandbox.refuses("plan -m nanogpt ROMEO:", &["no tokenizer", "--prompt-tokens"]);
    for line in ["plan ROMEO: --prompt-tokens 2", "plan --prompts prompts --batch 2"] {
        assert_eq!(sandbox.run(line).code, Some(2), "{line}");
    }
}
