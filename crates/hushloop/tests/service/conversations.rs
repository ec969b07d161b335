//! Follow-ups on a kept cache, and scoring, with the smallest checkpoint that there is.

use std::fs;

use serde_json::Value;

use crate::host::{Host, id_of, until};
use crate::sandbox::{Sandbox, sound_ids};

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../model/tests/fixtures/gemma");

#[test]
fn questions_branch_from_a_cache_that_outlasts_a_kill_and_scoring_can_be_turned_off() {
    let (sandbox, client) = (Sandbox::new(), Sandbox::new());
    for file in fs::read_dir(MODEL).unwrap().map(Result::unwrap) {
        let (name, bytes) = (format!("tiny/{}", file.file_name().display()), fs::read(file.path()).unwrap());
        sandbox.write(&name, &bytes);
        client.write(&name, &bytes);
    }
    let mut host = Host::within(sandbox, "-m tiny --schemes ckks", "");
    let plain = |job: &str| client.run(&format!("generate -m tiny --mode plain --json {job}")).done().json();
    let fetch = |host: &Host, job: &str| client.run(&host.line("fetch --wait --json", job)).done().json();

    let scored = host.submit(&client, "the --score --no-padding");
    let document = host.submit(&client, "the -n 1 --pad-to 4 --keep");
    let choices = "--choice a --choice b";
    let first = |answer: Value| answer["choices"][0]["probability"].as_f64().unwrap();
    let (found, expected) =
        (first(fetch(&host, &format!("{scored} {choices}"))), first(plain(&format!("the {choices}"))));
    assert!((found - expected).abs() < 0.01, "{found} against {expected}");
    until(|| host.job(&document)["cache_bytes"].is_u64());

    host.options += " --no-scoring";
    host.restart();
    let refusal = client.run(&host.line("submit", "the --score"));
    assert!(refusal.code == Some(1) && refusal.stderr.contains("scoring turned off"), "{refusal:?}");
    let ask = |question| {
        client.run(&host.line("submit", &format!("--after {document} {question} -n 1 --pad-to 4")))
    };
    for (question, job) in ["a", "b"].map(|question| (question, id_of(ask(question)))) {
        let turns = &plain(&format!("the --then {question} -n 1"))["turns"];
        assert_eq!(sound_ids(&fetch(&host, &job)), sound_ids(&turns[1]), "{question}");
        assert_eq!(host.job(&job)["after"], host.job(&document)["request_id"]);
    }

    // Damage beyond the header shows only when the job runs.
    let name = format!("data/jobs/{document}.cache");
    let mut cache = host.sandbox.read(&name);
    let middle = cache.len() / 2;
    cache[middle] ^= 1;
    host.sandbox.write(&name, cache);
    let job = id_of(ask("a"));
    until(|| host.job(&job)["expires_at"].is_i64());
    client.refuses(&host.line("fetch --wait", &job), &["kept cache", "damaged"]);
}
