//! Tokens keep clients apart.

use std::fs;

use hushloop_server::{Limits, Settings, StartError};
use serde_json::Value;

use crate::files::{self, KEYS};
use crate::harness::{Caller, FILE, Order, PART, Reply, Site, TOKENS, TUS};

/// Each method and path of the OpenAPI document, and whether it needs a token.
fn operations(document: &Value) -> Vec<(String, String, bool)> {
    let mut all = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap().iter().filter(|entry| entry.0 != "parameters") {
            all.push((method.to_uppercase(), path.clone(), operation.get("security").is_none()));
        }
    }
    all
}

#[test]
fn every_documented_route_exists_and_needs_a_token_unless_it_says_otherwise() {
    let site = Site::new();
    let service = site.start();
    let operations = operations(&service.caller_with(None).get("/openapi.json"));
    assert_eq!(operations.iter().filter(|operation| !operation.2).count(), 3);
    for (method, path, guarded) in operations {
        for token in [None, Some("first-token-of-a-clien"), Some("# clients"), Some("")] {
            let status = service.caller_with(token).call(&method, &path).status;
            assert!(if guarded { status == 401 } else { status < 300 }, "{method} {path}: {status}");
        }
        if guarded && path != "/metrics" {
            service.caller(2).call(&method, &path).ok(403);
        }
    }
    service.caller_with(None).call("GET", "/v1/jobs").refused(401, "invalid_api_key");
    service.caller(0).call("PUT", "/v1/jobs").refused(405, "method_not_allowed");
    service.caller(0).call("GET", "/v1/uploads").refused(405, "method_not_allowed");
    service.caller(0).call("GET", "/v2").refused(404, "not_found");
}

/// Every route, tried on the given upload, keys and job.
fn all_that_can_be_seen(caller: &Caller, names: [&str; 3]) -> Vec<Reply> {
    let [upload, keys, job] = names.map(|path| path.rsplit('/').next().unwrap());
    let headers = [TUS, PART, ("Upload-Offset", "0")];
    let try_out = |(method, path, _): &(String, String, bool)| {
        let path = path.replace("{upload}", upload).replace("{keys}", keys).replace("{job}", job);
        caller.send(method, &format!("{path}?after={job}"), &headers, b"")
    };
    let mut seen: Vec<_> = operations(&caller.get("/openapi.json")).iter().map(try_out).collect();
    seen.push(caller.send(
        "POST",
        "/v1/jobs",
        &[FILE, ("Idempotency-Key", "shared")],
        &files::request(&files::job(2)),
    ));
    seen
}

#[test]
fn one_token_sees_the_same_whether_or_not_another_has_keys_and_jobs() {
    let site = Site::new();
    let limits = Limits { keys: 2, queue: 1, ..Limits::default() };
    let service = site.start_with(&site.settings(limits), files::public_params()).unwrap();
    let (owner, other) = (service.caller(0), service.caller(1));
    let before = all_that_can_be_seen(&other, ["upload_0", "0", "job_0"]);

    let submit = |caller: &Caller| {
        let headers = [FILE, ("Idempotency-Key", "shared")];
        let job = caller.send("POST", "/v1/jobs", &headers, &files::request(&files::job(2))).ok(200).json();
        format!("/v1/jobs/{}", job["id"].as_str().unwrap())
    };
    let (keys, upload) = (owner.store_keys(), owner.new_upload());
    let job = submit(&owner);
    service.order(Order::Token("the result with one token"));
    owner.until(&job, "tokens_done", 1);
    for (after, before) in all_that_can_be_seen(&other, [&upload, &keys, &job]).iter().zip(&before) {
        assert_eq!(after, before);
    }

    // The very same keys are another's only once sent in full, count against its own quota, and go alone.
    let own_upload = other.new_upload();
    other.append(&own_upload, 0, &KEYS[..4096]).ok(204);
    other.call("GET", &keys).refused(404, "not_found");
    other.append(&own_upload, 4096, &KEYS[4096..]).ok(204);
    let own_job = submit(&other);
    assert_ne!(own_job, job);
    other.call("POST", &format!("{own_job}/cancel")).ok(200);
    other.call("DELETE", &keys).ok(200);
    assert!(owner.get(&job)["status"] == "in_progress" && owner.offset(&upload) == 0);
    assert!(owner.get(&keys)["bytes"] == KEYS.len() && site.names("keys").len() == 1);

    let metrics = |number| service.caller(number).call("GET", "/metrics").ok(200).body;
    for (line, seen_by) in [
        ("hushloop_jobs{status=\"in_progress\"} 1\n", [true, false, true]),
        ("hushloop_jobs{status=\"cancelled\"} 1\n", [false, true, true]),
        ("hushloop_http_responses_total{class=\"5xx\"} 0\n", [false, false, true]),
    ] {
        assert_eq!([0, 1, 2].map(|number| metrics(number).contains(line)), seen_by, "{line}");
    }
    let log = service.log.lock().unwrap().clone();
    assert!(log.contains("started") && TOKENS.iter().all(|token| !log.contains(token) && !site.holds(token)));
}

#[test]
fn without_tokens_it_serves_loopback_only() {
    let site = Site::new();
    let open = Settings { port: 0, ..Settings::default() };
    for host in ["0.0.0.0", "[::]"] {
        let refusal =
            site.start_with(&Settings { host: host.into(), ..open.clone() }, files::public_params()).err();
        assert!(matches!(refusal, Some(StartError::Exposed(_))) && !site.path("data").exists());
    }
    let service = site.start_with(&open, files::public_params()).unwrap();
    let under = |host| service.caller_with(None).send("GET", "/v1/jobs", &[("Host", host)], b"");
    for host in ["localhost:8750", "127.0.0.1", "[::1]:80"] {
        under(host).ok(200);
    }
    under("localhost.example").refused(403, "foreign_host");
}

#[test]
fn a_bad_token_file_never_opens_the_server_and_is_never_quoted() {
    let site = Site::new();
    let words = [&b""[..], b"\n# none\n", b"good\nprivate words", b"private\xff", "privaté".as_bytes()];
    let names = [
        "private client=",
        "private client=../a",
        "private client=a b",
        " client=private",
        "private client=a\nprivate",
    ];
    for content in words.into_iter().chain(names.map(str::as_bytes)) {
        fs::write(site.path("tokens"), content).unwrap();
        let refusal =
            site.start_with(&site.settings(Limits::default()), files::public_params()).err().unwrap();
        assert!(
            matches!(refusal, StartError::Tokens(..)) && !refusal.to_string().contains("privat"),
            "{refusal}"
        );
    }
}
