//! Each stated limit, and its refusal.

use std::io::Write;
use std::time::Duration;

use hushloop_server::Limits;

use crate::files::{self, KEYS};
use crate::harness::{FILE, Order, PART, Reply, Running, Site, TUS, eventually};

fn start(site: &Site, limits: Limits) -> Running {
    site.start_with(&site.settings(limits), files::public_params()).unwrap()
}

#[test]
fn keys_and_unfinished_jobs_have_a_quota() {
    let site = Site::new();
    let service = start(&site, Limits { keys: 2, queue: 2, ..Limits::default() });
    let client = service.caller(0);
    client.store_keys();
    let upload = client.new_upload();
    client.create(KEYS.len()).refused(429, "key_quota");
    client.call("DELETE", &upload).ok(204);
    client.new_upload();

    let [_, queued] = [1, 1].map(|tokens| client.new_job(tokens));
    client.submit(&files::request(&files::job(1))).refused(429, "queue_full");
    client.call("POST", &format!("{queued}/cancel")).ok(200);
    client.new_job(1);
}

#[test]
fn a_large_body_is_refused_before_it_is_sent_and_the_refusal_reaches_one_who_sends_anyway() {
    let site = Site::new();
    let service = site.start();
    let announced = service.begin("POST /v1/jobs", &[FILE, ("Content-Length", "1000000000000")]);
    Reply::last_on(announced).refused(413, "too_large");
    service.caller(0).submit(&vec![0; 20 << 20]).refused(413, "too_large");

    // A body of unannounced length cannot overrun its upload.
    let upload = service.caller(0).new_upload();
    let headers = [TUS, PART, ("Upload-Offset", "0"), ("Transfer-Encoding", "chunked")];
    let overrun = service.caller(0).send("PATCH", &upload, &headers, &[&KEYS[..], &[0; 1 << 20]].concat());
    overrun.refused(413, "too_large");
    assert!(service.caller(0).offset(&upload) < KEYS.len());
}

#[test]
fn silence_ends_with_a_timeout_in_the_error_body() {
    let site = Site::new();
    let service = start(&site, Limits { idle: Duration::from_secs(1), ..Limits::default() });
    let mut halfway = service.connect();
    halfway.write_all(b"GET /health HT").unwrap();
    let without_body = service.begin("POST /v1/jobs", &[FILE, ("Content-Length", "1000")]);
    for stream in [service.connect(), halfway, without_body] {
        Reply::last_on(stream).refused(408, "timeout");
    }
}

#[test]
fn stalled_transfers_do_not_lock_others_out() {
    let site = Site::new();
    let service = start(&site, Limits { idle: Duration::from_secs(600), ..Limits::default() });
    let stall = |_| service.begin("POST /v1/jobs", &[FILE, ("Content-Length", "1000")]);
    let mut stalled: Vec<_> = (0..16).map(stall).collect();
    // A probe may take the place of one that was still on its way.
    eventually(|| {
        stalled.push(stall(0));
        service.caller(0).submit(b"").status == 429
    });
    service.caller(0).submit(b"").refused(429, "busy");
    service.caller(1).submit(b"").refused(400, "invalid_file");
}

#[test]
fn all_expires_but_an_unfinished_job_and_its_keys() {
    let site = Site::new();
    let service = site.start();
    let (client, other) = (service.caller(0), service.caller(1));
    let keys = client.store_keys();
    other.store_keys();
    let [ended, unfinished] = [1, 1].map(|tokens| client.new_job(tokens));
    let upload = client.new_upload();
    service.order(Order::Token("the result with one token"));
    service.order(Order::End(Ok(())));
    client.until(&ended, "status", "completed");
    drop(service);

    let service = start(&site, Limits { keep: Duration::from_secs(1), ..Limits::default() });
    let (client, other) = (service.caller(0), service.caller(1));
    eventually(|| {
        [client.call("GET", &ended), client.call("HEAD", &upload), other.call("GET", &keys)]
            .iter()
            .all(|reply| reply.status == 404)
    });
    assert!(client.get(&unfinished)["status"] != "failed" && client.get(&keys)["bytes"] == KEYS.len());
    assert_eq!(["uploads", "keys", "jobs"].map(|folder| site.names(folder).len()), [0, 1, 1]);
}
