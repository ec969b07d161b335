//! What `serve` and its clients say when they cannot go on.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::path::Path;

use crate::host::{Host, client_line, plain_tokens, until};
use crate::sandbox::{INSECURE, PROGRAM, Run, Sandbox};

#[test]
fn serve_refuses_an_open_address_and_unusable_files() {
    let sandbox = Sandbox::new();
    sandbox.write("empty", "\n");
    let refuses =
        |rest: &str, causes: &[&str]| sandbox.refuses(&format!("serve --data data --port 0 {rest}"), causes);
    refuses("--host 0.0.0.0", &["not a loopback", "--api-key-file"]);
    refuses("--api-key-file empty", &["empty", "no token"]);
    refuses("--api-key-file missing", &["missing"]);
    refuses("--tls-cert empty --tls-key empty", &["empty", "TLS"]);
    refuses("--context 1", &["context"]);
    sandbox.refuses("serve --data empty --port 0", &["data folder"]);
}

#[test]
fn a_client_is_refused_before_any_long_work_and_never_sends_a_secret() {
    let (host, client) = (Host::new(""), Sandbox::new());
    client.refuses(&format!("submit --server {} --keys keys ROMEO:", host.url), &["insecure", "--params"]);
    client.refuses(&host.line("submit", "ROMEO: -n 100"), &["context of 16"]);
    client.refuses(&host.line("submit", "''"), &["empty"]);
    client.write("batch", "\"a b c d e f g h\"\n".repeat(64));
    client.refuses(
        &host.line("submit", "--prompts batch -n 8 --temperature 1"),
        &["largest that would fit has"],
    );
    client.refuses(&host.line("submit", "ROMEO: --pad-to 13"), &["context of 16", "at most 12"]);
    client.refuses(&client_line("127.0.0.1:1", "submit", "O"), &["http://"]);
    client.refuses(&client_line(&format!("{}/elsewhere", host.url), "submit", "O"), &["no such route"]);
    client.refuses(&format!("status --server {} ../keys", host.url), &["not a job's id"]);
    client.refuses(&format!("cancel --server {} job_0", host.url), &["no such job"]);

    let client = Sandbox::with_keys_for(16);
    fs::rename(client.path("keys/eval.keys"), client.path("eval.keys")).unwrap();
    fs::copy(client.path("keys/secret.key"), client.path("keys/eval.keys")).unwrap();
    client.refuses(&host.line("submit", "O"), &["secret key"]);
    assert!(host.files("uploads").is_empty());

    fs::rename(client.path("eval.keys"), client.path("keys/eval.keys")).unwrap();
    let (id, stranger) = (host.submit(&client, "O -n 9"), Sandbox::with_keys_for(16));
    for command in ["status", "fetch --wait", "cancel"] {
        stranger.refuses(&host.line(command, &id), &["other keys"]);
    }
}

impl Sandbox {
    fn with_keys_for(context: usize) -> Self {
        let sandbox = Self::new();
        sandbox.run(&format!("manifest {INSECURE} --context {context} -o manifest")).done();
        sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
        sandbox
    }
}

#[test]
fn https_needs_a_trusted_certificate_and_a_token() {
    let (sandbox, client) = (Sandbox::new(), Sandbox::new());
    let tls = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tls");
    sandbox.write("tokens", "a-private-token\n");
    for name in ["certificate.pem", "test-only-key.pem"] {
        sandbox.write(name, fs::read(tls.join(name)).unwrap());
    }
    let host = Host::within(
        sandbox,
        "--api-key-file tokens --tls-cert certificate.pem --tls-key test-only-key.pem",
        "",
    );
    let status = |token: &str, authority: Option<&str>| {
        let mut command = client.command(PROGRAM);
        command.envs(authority.map(|name| ("SSL_CERT_FILE", tls.join(name)))).env("HUSHLOOP_API_KEY", token);
        let run = Run::of(command.args(["status", "--server", &host.url, "job_0"]), b"");
        assert!(!run.stderr.contains("private-"), "{run:?}");
        run
    };
    client.refused(|| status("a-private-token", None), &["no secure connection", "SSL_CERT_FILE"]);
    let trusted = Some("authority.pem");
    client.refused(|| status("", trusted), &["HUSHLOOP_API_KEY"]);
    client.refused(|| status("a-private-guess", trusted), &["missing or unknown"]);
    client.refused(|| status("a-private-\ntoken", trusted), &["one word"]);
    client.refused(|| status("a-private-token\n", trusted), &["no such job"]);
    client.refused(|| status("a-private-token", Some("missing.pem")), &["missing.pem", "cannot be read"]);
    client
        .refused(|| status("a-private-token", Some("certificate.pem")), &["no certificate in", "has signed"]);
    client.refuses(
        &format!("jobs --server {}", host.url.replace("https", "http")),
        &["serves HTTPS", "https://"],
    );
    assert!(host.url.starts_with("https://") && !host.log().contains("private-"));
}

#[test]
fn more_silent_connections_than_the_limit_lock_nobody_out() {
    let host = Host::new("--idle-timeout 3600");
    let connect = |_| TcpStream::connect(host.url.trim_start_matches("http://")).unwrap();
    let silent: Vec<_> = (0..600).map(connect).collect();
    assert_eq!(host.call("GET", "/v1/jobs")["object"], "list");
    assert_eq!((&silent[0]).read(&mut [0]).unwrap(), 0, "the oldest made room");
}

/// A limit on the size of files makes writes fail as on a full disk.
#[test]
#[ignore = "slow"]
fn slow_a_full_disk_or_too_little_memory_holds_a_job_and_damaged_keys_fail_only_their_own() {
    let small_disk = "trap '' XFSZ; ulimit -f 1024";
    let (mut host, client, unlucky) =
        (Host::within(Sandbox::new(), "", small_disk), Sandbox::new(), Sandbox::new());
    let refused = unlucky.run(&host.line("submit", "O"));
    assert!(refused.code == Some(1) && refused.stderr.contains("disk is full"), "{refused:?}");

    host.restart_under("ulimit -d 120000");
    let failing = host.submit(&unlucky, "O");
    let keys = host.sandbox.path("data/keys").join(&host.files("keys")[0].0);
    let id = host.submit(&client, "ROMEO: -n 2");
    let waits_for = |host: &Host, want| {
        until(|| host.job(&id)["waiting_for"].as_str().is_some_and(|text| text.contains(want)))
    };
    waits_for(&host, "memory");
    assert!(
        client.run(&host.line("status", &id)).done().stdout.starts_with("queued: 0 of 2 tokens, waiting for")
    );

    host.kill();
    fs::File::options().write(true).open(keys).unwrap().set_len(1 << 20).unwrap();
    host.restart_under(small_disk);
    waits_for(&host, "disk");
    unlucky.refuses(&host.line("fetch --wait", &failing), &["failed", "damaged"]);
    assert!(
        host.job(&id)["status"] == "in_progress" && host.passes(&id) == [1] && host.files("jobs").len() == 1
    );

    host.restart();
    let answer = client.run(&host.line("fetch --wait --json", &id)).done().json();
    assert_eq!(answer["tokens"], plain_tokens(&client, "ROMEO: -n 2"));
}
