//! Jobs that are answered.

use std::fs;
use std::sync::atomic::Ordering;

use hushloop::{Client, Event, JobStatus, Model, Options, Params, Remote, Server, ServerOptions};

use crate::host::{Host, bad_link, client_line, id_of, plain_tokens, until};
use crate::sandbox::{RELEASED_JOBS, Sandbox, sound_ids};

#[test]
#[ignore = "slow"]
fn slow_a_batch_is_submitted_and_fetched() {
    let (host, client) = (Host::new(""), Sandbox::new());
    client.write("batch", "\"R\"\n\"My\"\n");
    let id = id_of(client.run(&host.line("submit", "--prompts batch -n 1 --pad-to 2")));
    let answers = client.run(&host.line("fetch --wait --json", &id)).done().json();
    for (index, prompt) in ["R -n 1", "My -n 1"].into_iter().enumerate() {
        assert_eq!(answers["results"][index]["tokens"], plain_tokens(&client, prompt));
    }
}

#[test]
#[ignore = "slow"]
fn slow_released_requests_are_queued_and_answered() {
    let (host, client) = (Host::new(""), Sandbox::with_released_files());
    // This makes the evaluation keys again, and uploads them.
    client.run(&host.line("cancel", &host.submit(&client, "O -n 9"))).done();
    for (request, job) in RELEASED_JOBS {
        let call =
            ureq::post(&format!("{}/v1/jobs", host.url)).set("Content-Type", "application/octet-stream");
        let reply = call.send_bytes(&client.read(request)).unwrap();
        let queued: serde_json::Value = serde_json::from_reader(reply.into_reader()).unwrap();
        let answer =
            client.run(&host.line("fetch --wait --json", queued["id"].as_str().unwrap())).done().json();
        let plain = client.run(&format!("generate --mode plain --json {job}")).done().json();
        assert_eq!(sound_ids(&answer), sound_ids(&plain), "{request}");
    }
}

#[test]
fn a_client_submits_over_a_bad_link_leaves_and_later_fetches_the_plain_models_tokens() {
    let (host, client, vault) = (Host::new(""), Sandbox::new(), Sandbox::new());
    let (link, sent) = bad_link(&host, 12 << 20, 16 << 10);
    let id = id_of(client.run(&client_line(&link, "submit", "ROMEO: -n 2")));
    let key_bytes = fs::metadata(client.path("keys/eval.keys")).unwrap().len();
    assert!(
        key_bytes > 12 << 20 && sent.load(Ordering::Relaxed) < 4 * key_bytes,
        "the upload was cut, and went on"
    );

    // The keys go up once, and a job that is cancelled in the queue never runs.
    fs::remove_file(client.path("keys/eval.keys")).unwrap();
    let second = client.run(&host.line("submit", "JULIET: --json")).done().json();
    assert!(
        second["status"] == "queued" && second["tokens_done"] == 0 && second["secure"] == false,
        "{second}"
    );
    let second = second["id"].as_str().unwrap();
    client.refuses(&host.line("fetch", second), &["no finished token", "--wait"]);
    assert_eq!(client.run(&host.line("cancel", second)).done().stdout, "cancelled: 0 of 4 tokens\n");
    client.refuses(&host.line("fetch --wait", second), &["cancelled"]);

    fs::rename(client.path("keys"), vault.path("keys")).unwrap();
    until(|| host.job(&id)["seconds_left"].as_f64() > Some(0.0));
    until(|| host.job(&id)["status"] == "completed");
    fs::rename(vault.path("keys"), client.path("keys")).unwrap();

    let status = client.run(&host.line("status --json", &id)).done().json();
    assert!(status["id"] == id && status["status"] == "completed" && status["tokens_done"] == 2, "{status}");
    assert_eq!(host.job(&id)["prompt_tokens"], 14, "the server sees all that its context of 16 leaves");
    assert!(host.files("jobs").iter().all(|file| file.1 > 16 << 10), "the download is cut too");
    let answer = client.run(&client_line(&link, "fetch --json", &id)).done().json();
    assert_eq!(
        (&answer["tokens"], &answer["secure"]),
        (&plain_tokens(&client, "ROMEO: -n 2"), &false.into())
    );
    assert_eq!(
        client.run(&host.line("fetch", &id)).done().stdout,
        format!("{}\n", answer["text"].as_str().unwrap())
    );
    assert_eq!((host.files("jobs").len(), host.passes(second).len()), (1, 0));
    client.refuses(&host.line("cancel", &id), &["completed already"]);
}

#[test]
fn the_library_serves_fetches_tokens_of_a_running_job_and_cancels_it() {
    let sandbox = Sandbox::new();
    let options =
        Options::new().params(Params::named("insecure-test").unwrap()).cache(sandbox.cache()).tokens(20);
    let server = Server::start(
        Model::bundled().unwrap(),
        sandbox.path("data"),
        &ServerOptions::new().port(0),
        &options,
    );
    let server = server.unwrap();
    let (remote, stop) = (Remote::new(server.url()).unwrap(), server.stopper());
    let worker = std::thread::spawn(move || {
        let mut log = String::new();
        server.run(|event| {
            if let Event::Notice(line) = event {
                log += line
            }
        });
        log
    });

    let id = remote.submit(sandbox.path("keys"), "ROMEO:", &options, |_| {}).unwrap().id;
    let status = || remote.status(&id, |_| {}).unwrap();
    until(|| status().tokens_done > 0);
    let (job, client) = (status(), Client::open(sandbox.path("keys")).unwrap());
    let early = remote.fetch(&client, &job, &options, |_| {}).unwrap();
    assert!(
        job.status == JobStatus::InProgress && (job.tokens_done..20).contains(&early.tokens.len()),
        "{early:?}"
    );
    assert_eq!(plain_tokens(&sandbox, "ROMEO: -n 1")[0]["id"], early.tokens[0].id.unwrap());

    remote.cancel(&id, |_| {}).unwrap();
    let job = remote.wait(&id, |_| {}).unwrap();
    assert_eq!(job.status, JobStatus::Cancelled);
    assert!(remote.fetch(&client, &job, &options, |_| {}).unwrap().tokens.starts_with(&early.tokens));
    stop();
    assert!(worker.join().unwrap().ends_with("cancelled"));
    assert_eq!(fs::read_dir(sandbox.path("data/jobs")).unwrap().count(), 1);
}
