//! What each status says, for one prompt and within a batch.

use serde_json::{Value, json};

use crate::sandbox::{INSECURE, Sandbox, bundled, column};

const MODES: [&str; 2] = ["simulate", "encrypted"];

/// The bundled model's embedding, in half precision: a row of bytes for each token.
fn rows_of_embedding() -> Vec<Vec<u8>> {
    let file = bundled("model.safetensors");
    let tensors = safetensors::SafeTensors::deserialize(&file).unwrap();
    let (_, embedding) = tensors.iter().find(|(name, _)| name.ends_with("wte.weight")).unwrap();
    embedding.data().chunks(2 * embedding.shape()[1]).map(<[u8]>::to_vec).collect()
}

/// Writes the bundled model into the folder `model`, with another embedding, head and end token.
fn write_model(sandbox: &Sandbox, embedding: &[Vec<u8>], head: &[Vec<u8>], end_token: u64) {
    sandbox.model("model", |config| {
        (config["tie_word_embeddings"], config["eos_token_id"]) = (json!(false), json!(end_token));
    });
    let (file, [embedding, head]) = (bundled("model.safetensors"), [embedding.concat(), head.concat()]);
    let mut tensors = safetensors::SafeTensors::deserialize(&file).unwrap().tensors();
    let (_, old) = tensors.iter_mut().find(|(name, _)| name.ends_with("wte.weight")).unwrap();
    let (dtype, shape) = (old.dtype(), old.shape().to_vec());
    let view = |data| safetensors::tensor::TensorView::new(dtype, shape.clone(), data).unwrap();
    *old = view(&embedding);
    tensors.push(("lm_head.weight".into(), view(&head)));
    sandbox.write("model/model.safetensors", safetensors::serialize(tensors, None).unwrap());
}

fn plain_ids(sandbox: &Sandbox, prompt: &str, tokens: usize) -> Value {
    let line = format!("generate --mode plain --json -n {tokens}");
    column(&sandbox.run_with(&line, &[prompt], b"").done().json()["tokens"], "id")
}

#[test]
#[ignore = "slow"]
fn slow_the_tokens_after_a_blend_are_not_ok() {
    let sandbox = Sandbox::new();
    let plain = plain_ids(&sandbox, "Citizen:", 3);
    // Token 1 becomes the twin of the answer's second token.
    let mut rows = rows_of_embedding();
    rows[1] = rows[plain[1].as_u64().unwrap() as usize].clone();
    write_model(&sandbox, &rows, &rows, 0);
    for mode in MODES {
        let run = sandbox
            .run(&format!("generate -m model Citizen: -n 3 --no-padding --mode {mode} {INSECURE} --json"))
            .done();
        let answer = run.json();
        assert_eq!(column(&answer["tokens"], "status"), json!(["ok", "near_tie", "after_tie"]), "{mode}");
        assert_eq!((&answer["tokens"][2]["id"], &answer["finish_reason"]), (&plain[2], &json!("length")));
    }

    // Whichever twin leads, it now ends the answer.
    sandbox.write("model/generation_config.json", json!({"eos_token_id": [1, plain[1]]}).to_string());
    let run =
        sandbox.run(&format!("generate -m model Citizen: -n 3 --mode simulate {INSECURE} --json")).done();
    assert!(
        run.json()["end_status"] == "near_tie" && run.stderr.contains("end token is near_tie"),
        "{run:?}"
    );
}

#[test]
#[ignore = "slow"]
fn slow_an_alarm_ends_only_its_own_prompt() {
    let sandbox = Sandbox::new().with_own_cache();
    sandbox.run("calibrate --margin 0.53 --context 64 --start-token").done();
    sandbox.write("prompts", "\"ROMEO:\"\n\"0000000000\"\n");
    let line = format!("generate -n 3 --start-token --no-padding {INSECURE} --json");
    let alone = sandbox.run(&format!("{line} --mode simulate ROMEO:")).done().json();
    for mode in MODES {
        let run = sandbox.run(&format!("{line} --mode {mode} --prompts prompts"));
        let results = &run.json()["results"];
        assert_eq!(column(results, "finish_reason"), json!(["length", "out_of_range"]), "{run:?}");
        assert_eq!((run.code, &results[0]["tokens"]), (Some(3), &alone["tokens"]));
    }

    // A place is counted in the prompt's own text, however much it is padded.
    sandbox.write("prompts", format!("\"{}\"\n\"0000000000\"\n", "To be, or not. ".repeat(4)));
    let run = sandbox.run(&format!("{line} --mode simulate --prompts prompts"));
    let place = run.stderr.split_once("in prompt 2, at position ").unwrap().1.split_once(',').unwrap().0;
    assert!(place.parse::<usize>().unwrap() <= 12, "{run:?}");
}

#[test]
fn a_value_that_overflows_the_ciphertexts_ends_every_prompt_in_either_mode() {
    let sandbox = Sandbox::new();
    let rare =
        sandbox.run("generate ~ --mode plain -n 1 --json").done().json()["prompt_ids"][0].as_u64().unwrap();
    let (head, mut embedding) = (rows_of_embedding(), rows_of_embedding());
    make_loud(&mut embedding[rare as usize]);
    write_model(&sandbox, &embedding, &head, 0);
    sandbox.write("prompts", "\"ROMEO:\"\n\"O~\"\n");
    for mode in MODES {
        let run = sandbox.run(&format!(
            "generate -m model --prompts prompts -n 1 --no-padding --mode {mode} {INSECURE} --json"
        ));
        assert_eq!(column(&run.json()["results"], "finish_reason"), json!(["out_of_range", "out_of_range"]));
        assert_eq!(
            run.stderr.contains("in prompt 1, a value of another prompt"),
            mode == "simulate",
            "{run:?}"
        );
    }
}

/// Multiplies a row by 256, through the exponent of each number.
fn make_loud(row: &mut [u8]) {
    row.iter_mut().skip(1).step_by(2).for_each(|high_byte| *high_byte += 8 << 2);
}

#[test]
#[ignore = "slow"]
fn slow_an_end_token_that_blows_up_harms_no_other_prompt() {
    let sandbox = Sandbox::new();
    let (early, other) = ("ROMEO:\nI'll", "First Citizen:");
    let end_token = plain_ids(&sandbox, early, 1)[0].as_u64().unwrap();
    let (head, mut embedding) = (rows_of_embedding(), rows_of_embedding());
    make_loud(&mut embedding[end_token as usize]);
    write_model(&sandbox, &embedding, &head, end_token);
    sandbox.write("prompts", format!("{}\n{}\n", json!(early), json!(other)));
    let line = format!("generate -m model --prompts prompts -n 3 --no-padding {INSECURE} --json");
    for mode in MODES {
        let results = &sandbox.run(&format!("{line} --mode {mode}")).done().json()["results"];
        assert_eq!(column(results, "finish_reason"), json!(["stop", "length"]), "{mode}");
        assert_eq!(column(&results[1]["tokens"], "id"), plain_ids(&sandbox, other, 3));
    }

    // What follows the replaced token is not the model's own text, and must not pass for it.
    let run = sandbox.run(&format!("{line} --mode simulate --ignore-eos"));
    let results = &run.json()["results"];
    assert_eq!(column(&results[0]["tokens"], "status"), json!(["ok", "out_of_range"]));
    assert!(
        results[1]["finish_reason"] == "length" && run.stderr.contains("end token was replaced"),
        "{run:?}"
    );
}

#[test]
#[ignore = "slow"]
fn slow_sampling_with_both_schemes_in_token_selection_sets_off_no_alarm() {
    let sandbox = Sandbox::new();
    let line = format!(
        "generate {INSECURE} -n 2 --temperature 0.5 --seed 1 ROMEO: --start-token --no-padding --json"
    );
    let plain = sandbox.run(&format!("{line} --mode plain")).done().json();
    let run = sandbox.run(&format!("{line} --schemes auto")).done().json();
    assert_eq!(column(&run["tokens"], "id"), column(&plain["tokens"], "id"));
    assert_eq!(column(&run["tokens"], "status"), json!(["ok", "ok"]));
    assert_ne!(run["steps"][0]["lookups"], 0);
}
