//! SIGKILL at seeded moments.

use std::fs;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng, rngs::StdRng};

use crate::host::{Host, eventually, id_of, plain_tokens, until};
use crate::sandbox::{INSECURE, PROGRAM, Sandbox, column};

/// One pass for each token: the prompt's, and two generated steps.
const JOB: &str = "ROMEO: -n 3 --pad-to 4";
const PASSES: usize = 3;

/// Kills the server five times around one job: in its upload, in the queue, twice in its passes, and at
/// its result. The client is never told, and is given each command once.
fn survive_five_kills(host: &mut Host, client: &Sandbox, random: &mut StdRng) {
    for keys in host.call("GET", "/v1/keys")["data"].as_array().unwrap() {
        host.call("DELETE", &format!("/v1/keys/{}", keys["id"].as_str().unwrap()));
    }
    let (jobs_before, line) = (column(&host.call("GET", "/v1/jobs")["data"], "id"), host.line("submit", JOB));
    let has_file = |host: &Host, end: &str| host.files("jobs").iter().any(|file| file.0.ends_with(end));
    let id = thread::scope(|scope| {
        let submission = scope.spawn(|| client.run(&line));
        // A share above one falls into the check of the complete file.
        let share: f64 = random.random_range(0.0..1.2);
        until(|| {
            let length =
                fs::metadata(client.path("keys/eval.keys")).map_or(f64::MAX, |keys| keys.len() as f64);
            let reached = host.files("uploads").iter().any(|file| file.1 as f64 >= share.min(1.0) * length);
            reached || !host.files("keys").is_empty() || submission.is_finished()
        });
        host.restart();
        // The request is on the disk, and its row or the answer to the client may not be.
        until(|| has_file(host, ".request") || submission.is_finished());
        thread::sleep(Duration::from_millis(random.random_range(0..4u64).pow(3)));
        host.restart();
        id_of(submission.join().unwrap())
    });

    // The time of the first pass, which sets the scale for the others, is known only once it is over.
    let mut pass_time = Duration::from_millis(500);
    let mut targets = [0; 2].map(|_| random.random_range(1..=PASSES));
    targets.sort();
    for target in targets {
        let (begun, start) = (host.passes(&id).len(), Instant::now());
        let is_over = |host: &Host| host.log().contains(&format!("{id}: completed"));
        until(|| host.passes(&id).last() >= Some(&target) && host.passes(&id).len() > begun || is_over(host));
        pass_time = pass_time.max(start.elapsed() / (host.passes(&id).len() - begun).max(1) as u32);
        thread::sleep(pass_time.mul_f64(random.random()));
        let tokens_done = host.job(&id)["tokens_done"].as_u64();
        host.restart();
        assert!(host.job(&id)["tokens_done"].as_u64() >= tokens_done);
        until(|| {
            host.log().rsplit("Listening").next().unwrap().contains(": pass ")
                || host.job(&id)["status"] == "completed"
        });
    }

    // Either as the first tokens appear, or as the whole result takes their place, while a client waits.
    let line = host.line("fetch --wait --json", &id);
    let answer = thread::scope(|scope| {
        let fetch = scope.spawn(|| client.run(&line));
        let result = host.sandbox.path(&format!("data/jobs/{id}.response"));
        let tokens = random.random_range(1..=PASSES);
        until(|| hushloop::inspect(&result, |_| {}).is_ok_and(|file| file.job.unwrap().new_tokens >= tokens));
        host.restart();
        fetch.join().unwrap().done().json()
    });

    assert_eq!(answer["tokens"], plain_tokens(client, JOB));
    let jobs = column(&host.call("GET", "/v1/jobs")["data"], "id");
    assert!(
        jobs[0] == id && jobs.as_array().unwrap()[1..] == jobs_before.as_array().unwrap()[..],
        "one job: {jobs}"
    );
    // Each life of the server begins with the pass that was cut off, or with the next.
    let passes = host.passes(&id);
    assert!(passes.is_sorted() && passes.last() == Some(&PASSES) && passes.len() <= PASSES + 4, "{passes:?}");
    assert!(
        !has_file(host, ".request") && !has_file(host, ".checkpoint") && host.files("uploads").is_empty()
    );
    println!("{id}: passes {passes:?}");
}

fn campaign(seeds: std::ops::Range<u64>) {
    let (mut host, client) = (Host::new(""), Sandbox::new());
    for seed in seeds.clone() {
        survive_five_kills(&mut host, &client, &mut StdRng::seed_from_u64(seed));
    }
    assert_eq!(host.log().matches("Listening").count(), 1 + 5 * seeds.count());
    assert!(!host.log().contains("from the beginning"));
}

#[test]
#[ignore = "slow"]
fn slow_five_kills_lose_no_job_and_at_most_a_pass_each() {
    campaign(0..1);
}

#[test]
#[ignore = "takes minutes"]
fn fifty_kills_lose_no_job_and_at_most_a_pass_each() {
    campaign(1..11);
}

#[test]
#[ignore = "slow"]
fn slow_run_goes_on_after_a_kill_and_writes_the_bytes_of_an_unbroken_run() {
    let sandbox = Sandbox::with_request();
    let line = |request: &str, output: &str| {
        format!("run {INSECURE} --eval-keys keys/eval.keys {request} -o {output} --json")
    };
    // Returns the first news of a checkpoint, once that has come or `is_time` holds.
    let kill_when = |request, is_time: &dyn Fn() -> bool| {
        let log = fs::File::create(sandbox.path("log")).unwrap();
        let mut command = sandbox.command(PROGRAM);
        let command = command.args(line(request, "response").split(' ')).stdout(Stdio::null()).stderr(log);
        let mut process = command.spawn().unwrap();
        let news = eventually(|| {
            let log = String::from_utf8(sandbox.read("log")).unwrap();
            let news = log.lines().find(|line| line.contains(" from ")).map(str::to_owned);
            news.or(is_time().then(String::new))
        });
        process.kill().unwrap();
        process.wait().unwrap();
        news
    };
    let path = sandbox.path("response.checkpoint");
    let has_a_token = || {
        fs::read(&path).is_ok_and(|file| String::from_utf8_lossy(&file[..1000]).contains("\"tokens_done\":1"))
    };
    kill_when("request", &has_a_token);
    let checkpoint = sandbox.read("response.checkpoint");
    assert!(!sandbox.path("response").exists());
    assert_eq!(sandbox.run("inspect response.checkpoint --json").done().json()["kind"], "checkpoint");

    // Neither another request of the same shape nor a damaged checkpoint may be taken up.
    sandbox.run("encrypt --keys keys JULIET: -n 2 -o other").done();
    assert!(kill_when("other", &|| false).contains("another request"));
    sandbox.write("unbroken.checkpoint", &checkpoint[..checkpoint.len() - 1]);
    let unbroken = sandbox.run(&line("request", "unbroken")).done();
    assert!(
        unbroken.stderr.contains("from the beginning") && unbroken.stderr.contains("damaged"),
        "{unbroken:?}"
    );

    sandbox.write("response.checkpoint", checkpoint);
    let resumed = sandbox.run(&line("request", "response")).done();
    assert!(resumed.stderr.contains("with 1 of 2 tokens done"), "{resumed:?}");
    assert!(sandbox.read("response") == sandbox.read("unbroken") && !path.exists());
    assert_eq!(
        column(&resumed.json()["steps"], "bootstraps"),
        column(&unbroken.json()["steps"], "bootstraps")
    );
}
