//! Listing, labelling and deleting jobs, and sharing a server.

use std::fs;

use serde_json::{Value, json};

use crate::host::{Host, eventually, id_of, plain_tokens, until};
use crate::sandbox::{INSECURE, Run, Sandbox, column};

/// Runs `line` with the server, the key folder and the token in the environment.
fn run(client: &Sandbox, host: &Host, token: &str, line: &str) -> Run {
    let variables =
        [("HUSHLOOP_SERVER", &host.url[..]), ("HUSHLOOP_KEYS", "keys"), ("HUSHLOOP_API_KEY", token)];
    client.run_in(&variables, line)
}

#[test]
fn jobs_are_awaited_listed_found_by_a_label_that_stays_here_and_deleted() {
    let (host, client) = (Host::new(""), Sandbox::new());
    let run = |line: &str| run(&client, &host, "", line);
    assert_eq!(run("jobs --json").done().json(), json!({ "jobs": [] }));
    let waited = run(&format!("submit {INSECURE} O -n 1 --wait --label private-first --json")).done();
    let first = waited.json()["id"].as_str().unwrap().to_owned();
    assert!(waited.json()["tokens"] == plain_tokens(&client, "O -n 1") && waited.stderr.contains(&first));
    assert_eq!(run("fetch private-first --json").done().json(), waited.json());

    let again = format!("submit {INSECURE} O -n 9 --label private-first");
    client.refused(|| run(&again), &[&first, "has that label"]);
    client.refused(|| run(&format!("submit {INSECURE} O --label job_1")), &["does not start with job_"]);
    client.refused(|| run("status private-other"), &["no job", "label"]);
    client.refuses(&format!("status --server {} private-first", host.url), &["not a job's id", "--keys"]);

    // A label as its first version is stored.
    let second = id_of(run(&format!("submit {INSECURE} O -n 9")));
    client.write(&format!("keys/labels/{second}.json"), r#"{"version":1,"label":"private-second"}"#);
    client.refused(|| run("delete private-second"), &["Cancel it first"]);
    run("cancel private-second").done();
    let statuses = [&second, &first].map(|id| run(&format!("status {id} --json")).done().json());
    assert_eq!(run("jobs --json").done().json()["jobs"], json!(statuses));
    assert!(statuses[0]["label"] == "private-second" && statuses[0]["queue_position"].is_null());
    let listed = run("jobs").done().stdout;
    assert!(listed.ends_with(&format!("\n{first}  private-first  completed: 1 of 1 tokens\n")), "{listed}");

    assert_eq!(run("delete private-first").done().stdout, format!("deleted {first}\n"));
    assert_eq!(
        run(&format!("delete {second} --json")).done().json(),
        json!({ "id": second, "deleted": true })
    );
    client.refused(|| run(&format!("delete {first}")), &["no such job"]);
    until(|| host.files("jobs").is_empty());
    assert!(
        run("jobs").done().stdout.is_empty()
            && fs::read_dir(client.path("keys/labels")).unwrap().count() == 0
    );
    run(&again).done();
    for (name, _) in host.files("").iter().filter(|file| file.0.starts_with("queue")) {
        assert!(!String::from_utf8_lossy(&host.sandbox.read(&format!("data/{name}"))).contains("private-"));
    }
}

#[test]
fn clients_take_turns_are_named_in_the_log_and_outlast_their_tokens() {
    let (sandbox, client) = (Sandbox::new(), Sandbox::new());
    sandbox.write("tokens", "private-a client=ada\nprivate-b\n");
    let mut host = Host::within(sandbox, "--api-key-file tokens", "");
    let submit = |token| id_of(run(&client, &host, token, &format!("submit {INSECURE} O -n 12")));
    let [running, later, other] = ["private-a", "private-a", "private-b"].map(submit);
    let status =
        |host: &Host, token, id| run(&client, host, token, &format!("status {id} --json")).done().json();
    let standing = |token, id| {
        let job = status(&host, token, id);
        (job["queue_position"].as_u64().unwrap(), job["seconds_to_start"].as_f64())
    };
    until(|| standing("private-a", &running) == (0, None));
    assert_eq!((standing("private-b", &other).0, standing("private-a", &later).0), (1, 2));
    assert!(eventually(|| standing("private-a", &later).1) > 0.0);
    let told = run(&client, &host, "private-b", &format!("status {other}")).done().stdout;
    assert!(told.starts_with("queued: 0 of 12 tokens, number 1 in the queue, starts in about"), "{told}");

    run(&client, &host, "private-a", &format!("cancel {running}")).done();
    until(|| status(&host, "private-b", &other)["status"] == "in_progress");
    assert_eq!(status(&host, "private-a", &later)["status"], "queued");

    // Every line has a time, and then the client.
    let log = host.log();
    let words = |text: &str| Vec::from_iter(log.lines().find(|line| line.contains(text)).unwrap().split(' '));
    let (queued, introduced) = (words(&format!("{running}: queued")), words("has line 2 of the token file"));
    assert_eq!(queued[0].replace(char::is_numeric, "0"), "0000-00-00T00:00:00Z");
    assert!(queued[1] == "client=ada" && words(&format!("{other}: queued"))[1] == introduced[1], "{log}");

    host.sandbox.write("tokens", format!("private-c client=ada\nprivate-d {}\n", introduced[1]));
    host.restart();
    let listed = |token| run(&client, &host, token, "jobs --json");
    let ids = |token| -> Value { column(&listed(token).done().json()["jobs"], "id") };
    assert_eq!([ids("private-c"), ids("private-d")], [json!([later, running]), json!([other])]);
    client.refused(|| run(&client, &host, "private-b", "jobs"), &["missing or unknown"]);
    run(&client, &host, "private-d", &format!("submit {INSECURE} O")).done();
    assert!(host.files("keys").len() == 2 && !host.log().contains("private-"));
}
