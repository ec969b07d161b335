//! Jobs that succeed.

use std::fs;

use serde_json::{Value, json};

use crate::sandbox::{INSECURE, Sandbox, bundled, column};

/// Asserts that `answer` has the plain model's tokens. A near tie is allowed only at a narrow gap, and ends
/// the comparison.
#[track_caller]
fn assert_same_tokens(answer: &Value, plain: &Value) {
    let [tokens, expected] = [answer, plain].map(|result| result["tokens"].as_array().unwrap());
    assert_eq!(tokens.len(), expected.len(), "{answer}");
    for (index, (token, expected)) in tokens.iter().zip(expected).enumerate() {
        if index > 0 && token["status"] == "near_tie" && expected["gap"].as_f64().unwrap() < 0.2 {
            return;
        }
        assert_eq!(*token, json!({ "id": expected["id"], "status": "ok" }), "{answer} against {plain}");
    }
    assert_eq!(answer["text"], plain["text"]);
}

#[test]
fn five_processes_give_the_plain_models_tokens_with_the_secret_out_of_reach() {
    let (client, server, vault) = (Sandbox::new(), Sandbox::new(), Sandbox::new());
    let pass = |from: &Sandbox, to: &Sandbox, name: &str| {
        fs::create_dir_all(to.path(name).parent().unwrap()).unwrap();
        fs::rename(from.path(name), to.path(name)).unwrap();
    };
    // The server's copy of the model has another name and place, which must not matter.
    server.model("copy", |_| {});
    server.run(&format!("manifest {INSECURE} -o manifest")).done();
    assert!(server.read("manifest").len() < bundled("tokenizer.json").len() + 1000, "it holds no weights");
    pass(&server, &client, "manifest");
    let made = client.run(&format!("keygen {INSECURE} manifest -o keys --json")).done();
    assert!(made.stderr.contains("insecure") && made.json()["secure"] == false, "{made:?}");
    pass(&client, &server, "keys/eval.keys");

    // One key set serves both requests.
    for (job, padding) in [("ROMEO: -n 3", 30), ("--public-system JULIET: O -n 1 --no-padding", 0)] {
        client.run(&format!("encrypt --keys keys {job} -o request")).done();
        pass(&client, &server, "request");
        pass(&client, &vault, "keys/secret.key");
        let run = server
            .run(&format!("run -m copy {INSECURE} --eval-keys keys/eval.keys request -o response --json"))
            .done();
        pass(&vault, &client, "keys/secret.key");
        pass(&server, &client, "response");

        let answer = client.run("decrypt --keys keys response --json").done().json();
        let plain = client.run(&format!("generate --mode plain {job} --json")).done().json();
        assert_same_tokens(&answer, &plain);
        assert_eq!(answer["secure"], false);
        assert_eq!(
            client.run("decrypt --keys keys response").done().stdout,
            format!("{}\n", answer["text"].as_str().unwrap())
        );

        let steps = &run.json()["steps"];
        assert_eq!(column(steps, "kind"), column(&plain["steps"], "kind"));
        let padded = |step: &Value| step["context"].as_u64().unwrap() + padding;
        assert_eq!(
            column(steps, "context"),
            Value::from_iter(plain["steps"].as_array().unwrap().iter().map(padded))
        );
        let bootstraps: u64 =
            steps.as_array().unwrap().iter().map(|step| step["bootstraps"].as_u64().unwrap()).sum();
        assert!(
            bootstraps > 0 && run.stderr.contains(&format!("Planned: {bootstraps} bootstraps")),
            "{run:?}"
        );
    }
}

#[test]
#[ignore = "slow"]
fn slow_generate_agrees_in_all_three_modes_and_keeps_only_its_calibration() {
    let sandbox = Sandbox::new().with_own_cache();
    let generate =
        |mode| sandbox.run(&format!("generate ROMEO: -n 2 {INSECURE} --json --mode {mode}")).done();
    let (plain, simulated, run) =
        (generate("plain").json(), generate("simulate").json(), generate("encrypted"));
    let encrypted = run.json();
    for result in [&simulated, &encrypted] {
        assert_same_tokens(result, &plain);
        assert_eq!((&result["prompt_ids"], &result["secure"]), (&plain["prompt_ids"], &json!(false)));
    }
    assert_eq!(column(&encrypted["steps"], "bootstraps"), column(&simulated["steps"], "bootstraps"));
    assert!(["insecure", "of memory", "bootstraps"].iter().all(|news| run.stderr.contains(news)), "{run:?}");
    let kept: Vec<_> =
        fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(kept, ["cache"]);
}

#[test]
#[ignore = "slow"]
fn slow_cutmax_gives_the_plain_models_tokens_under_encryption_at_a_cost_of_its_own() {
    let sandbox = Sandbox::with_request();
    let json = |line: &str| sandbox.run(&format!("{line} --json")).done().json();
    let run =
        json(&format!("run {INSECURE} --selection cutmax --eval-keys keys/eval.keys request -o answer"));
    assert_same_tokens(&json("decrypt --keys keys answer"), &json("generate ROMEO: -n 2 --mode plain"));

    let bootstraps =
        |line: &str| column(&json(&format!("{line} -n 2 --no-padding {INSECURE}"))["steps"], "bootstraps");
    for command in ["generate ROMEO: --mode simulate", "plan --prompt-tokens 2"] {
        assert_eq!(bootstraps(&format!("{command} --selection cutmax")), column(&run["steps"], "bootstraps"));
    }
    let projected =
        |selection| bootstraps(&format!("plan -m nanogpt --prompt-tokens 2 --selection {selection}"));
    assert_ne!(projected("square"), projected("cutmax"));
}

#[test]
fn plain_mode_writes_what_the_training_framework_wrote() {
    let sandbox = Sandbox::new();
    let expected: Value = serde_json::from_slice(&bundled("expected.json")).unwrap();
    for case in expected["cases"].as_array().unwrap() {
        let count = case["greedy_ids"].as_array().unwrap().len();
        let line = format!("generate --mode plain --start-token --ignore-eos --json --threads 1 -n {count}");
        let result = sandbox.run_with(&line, &[case["prompt"].as_str().unwrap()], b"").done().json();
        assert_eq!(column(&result["tokens"], "id"), case["greedy_ids"]);
        assert_eq!((&result["prompt_ids"], &result["text"]), (&case["prompt_ids"], &case["text"]));
        assert!(
            (result["tokens"][0]["gap"].as_f64().unwrap() - case["gaps"][0].as_f64().unwrap()).abs() < 1e-3
        );

        let positions = case["prompt_ids"].as_array().unwrap().len();
        let steps = &result["steps"];
        assert_eq!(column(steps, "context"), (positions..positions + count).collect::<Value>());
        assert_eq!([&steps[0]["kind"], &steps[1]["kind"]], ["prompt", "generated"]);
        assert_eq!(result["secure"], false);
    }
}

#[test]
fn inspect_describes_every_kind_of_file() {
    let sandbox = Sandbox::with_request();
    let inspect = |file| sandbox.run(&format!("inspect {file} --json")).done().json();
    let request = inspect("request");
    assert_eq!([&request["prompt_tokens"], &request["new_tokens"], &request["context"]], [2, 2, 16]);
    assert_eq!(request["prefix_ids"], json!([]));
    for (file, kind) in
        [("manifest", "manifest"), ("keys/secret.key", "secret_key"), ("keys/eval.keys", "eval_keys")]
    {
        let info = inspect(file);
        assert_eq!([&info["kind"], &info["params"], &info["model"]], [kind, "insecure-test", "bundled"]);
        assert_eq!(
            (&info["secure"], &info["bytes"]),
            (&json!(false), &json!(sandbox.path(file).metadata().unwrap().len()))
        );
        assert_eq!(info["key_id"], if kind == "manifest" { Value::Null } else { request["key_id"].clone() });
    }
    sandbox.run("manifest --schemes ckks -o default").done();
    let text = sandbox.run("inspect default").done().stdout;
    let fields: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(fields.contains(&vec!["secure", "true"]) && fields.contains(&vec!["context", "256"]), "{text}");
}
