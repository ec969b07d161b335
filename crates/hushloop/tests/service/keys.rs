//! A key folder outlasts changes on the server, and the loss of all but its secret.

use std::{fs, thread};

use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use serde_json::Value;

use crate::host::{Host, id_of, plain_tokens, until};
use crate::sandbox::{Sandbox, bundled};

#[test]
#[ignore = "slow"]
fn slow_keys_and_unfinished_jobs_outlast_a_change_of_context() {
    let (mut host, client) = (Host::new(""), Sandbox::new());
    let unfinished = host.submit(&client, "O -n 1");
    client.refuses(&host.line("submit", "O -n 30"), &["context of 16"]);
    let stored = host.files("keys");

    host.context = Some(8);
    host.restart();
    client.refuses(&host.line("submit", "O -n 10"), &["context of 8"]);
    let answer = client.run(&host.line("fetch --wait --json", &unfinished)).done().json();
    assert_eq!(answer["tokens"], plain_tokens(&client, "O -n 1"));

    host.options = "--start-token".into();
    host.restart();
    let answer = client.run(&host.line("submit", "O -n 1 --wait --json")).done().json();
    let response = format!("data/jobs/{}.response", answer["id"].as_str().unwrap());
    assert_eq!(host.sandbox.run(&format!("inspect {response} --json")).done().json()["prefix_ids"][0], 0);

    (host.context, host.options) = (Some(64), String::new());
    host.restart();
    let longer = host.submit(&client, "O -n 30 --no-padding");
    until(|| host.job(&longer)["tokens_done"].as_u64() > Some(0));
    let answer = client.run(&host.line("fetch --json", &longer)).done().json();
    assert!(answer["tokens"][0] == plain_tokens(&client, "O -n 1")[0] && host.files("keys") == stored);
}

#[test]
fn the_default_context_takes_a_page_of_text() {
    // The bundled model, with its table of positions repeated to 2,048 rows.
    let (sandbox, weights) = (Sandbox::new(), bundled("model.safetensors"));
    let mut tensors = SafeTensors::deserialize(&weights).unwrap().tensors();
    let table = &mut tensors.iter_mut().find(|(name, _)| name.ends_with("wpe.weight")).unwrap().1;
    let rows = table.data().repeat(8);
    *table = TensorView::new(table.dtype(), vec![2048, table.shape()[1]], &rows).unwrap();
    sandbox.model("long", |config| config["n_positions"] = 2048.into());
    sandbox.write("long/model.safetensors", safetensors::serialize(tensors, None).unwrap());

    let mut host = Host::within(sandbox, "-m long", "");
    host.context = None;
    host.restart();
    Sandbox::new().refuses(&host.line("submit", "O -n 1024"), &["context of 1024"]);
}

#[test]
#[ignore = "slow"]
fn slow_four_first_submissions_share_one_key_whose_secret_alone_fetches_and_submits_again() {
    let (host, client, backup) = (Host::new(""), Sandbox::new(), Sandbox::new());
    let submissions = thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| client.run(&host.line("submit", "O -n 1"))))
            .map(|one| one.join().unwrap())
    });
    assert_eq!(submissions.iter().filter(|run| run.stderr.contains("Made keys")).count(), 1);
    let ids = submissions.map(id_of);
    assert!(host.files("keys").len() == 1 && host.files("uploads").is_empty());
    let oldest = host.call("GET", "/v1/jobs")["data"][3]["id"].clone();
    let first = ids.iter().find(|id| oldest == **id).unwrap();
    for id in ids.iter().filter(|id| *id != first) {
        // It may have completed already.
        client.run(&host.line("cancel", id));
    }

    fs::create_dir(backup.path("keys")).unwrap();
    fs::rename(client.path("keys/secret.key"), backup.path("keys/secret.key")).unwrap();
    for (command, rest) in [("submit", "O"), ("fetch", first), ("status", first)] {
        client.refuses(&host.line(command, rest), &["secret key is lost"]);
    }
    let (answer, plain) =
        (backup.run(&host.line("fetch --wait --json", first)), plain_tokens(&client, "O -n 1"));
    assert_eq!(answer.done().json()["tokens"], plain);

    // The server's copy is gone too, as after it has expired.
    let old = host.call("GET", "/v1/keys")["data"][0].clone();
    host.call("DELETE", &format!("/v1/keys/{}", old["id"].as_str().unwrap()));
    let answer = backup.run(&host.line("submit", "O -n 1 --wait --json")).done().json();
    let new = &host.call("GET", "/v1/keys")["data"][0];
    assert!(answer["tokens"] == plain && new["key_id"] == old["key_id"] && new["id"] != old["id"]);

    // One job's response in the place of another's.
    let [from, to] = [first, answer["id"].as_str().unwrap()]
        .map(|id| host.sandbox.path(&format!("data/jobs/{id}.response")));
    fs::copy(from, to).unwrap();
    backup.refuses(&host.line("fetch", answer["id"].as_str().unwrap()), &["stale or was swapped"]);
}

#[test]
fn submit_checks_the_manifest_against_a_model_and_keeps_to_a_passphrase() {
    let (host, client) = (Host::new(""), Sandbox::new());
    client.model("own", |_| {});
    client.model("other", |_| {});
    let mut tokenizer: Value = serde_json::from_slice(&bundled("tokenizer.json")).unwrap();
    tokenizer["model"]["merges"].as_array_mut().unwrap().pop();
    client.write("other/tokenizer.json", tokenizer.to_string());
    client.refuses(&host.line("submit", "O -m other"), &["tokenizer"]);

    let run = |command, rest| client.run_in(&[("HUSHLOOP_PASSPHRASE", "private")], &host.line(command, rest));
    let id = id_of(run("submit", "O -n 1 -m own"));
    client.refuses(&host.line("fetch", &id), &["HUSHLOOP_PASSPHRASE"]);
    client.run(&host.line("status", &id)).done();
    assert_eq!(run("fetch --wait --json", &id).done().json()["tokens"], plain_tokens(&client, "O -n 1"));
}

#[test]
#[ignore = "slow"]
fn slow_a_server_asks_for_tables_if_its_model_needs_them() {
    let (sandbox, client) = (Sandbox::new(), Sandbox::new());
    sandbox.model_that_needs_tables();
    let host = Host::within(sandbox, "-m wide", "");
    host.submit(&client, "ROMEO: -n 1");
    assert_eq!(client.run("inspect keys/eval.keys --json").done().json()["tables"], true);
}
