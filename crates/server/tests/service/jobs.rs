//! A job's life.

use hushloop_protocol::{Hex, JobHeader};
use hushloop_server::Halt;
use serde_json::json;

use crate::files::{self, job, request};
use crate::harness::{FILE, Order, Site, eventually};

const FIRST: &str = "the result with one token";
const SECOND: &str = "the result with one token, and another";

#[test]
fn tokens_can_be_fetched_as_they_finish_and_a_restart_keeps_the_queue() {
    let site = Site::new();
    let service = site.start();
    let client = service.caller(0);
    let keys = client.store_keys();
    let [first, second] = [2, 1].map(|tokens| client.new_job(tokens));
    let result = format!("{first}/result");
    let running = client.until(&first, "seconds_left", 90.0);
    assert!(
        running["status"] == "in_progress" && running["progress"] == 0.25 && running["expires_at"].is_null()
    );
    assert_eq!(client.get(&second)["status"], "queued");
    client.call("GET", &result).refused(409, "no_tokens");
    client.call("DELETE", &first).refused(409, "job_unfinished");
    client.call("DELETE", &keys).refused(409, "keys_in_use");
    service.order(Order::Token(FIRST));
    client.until(&first, "tokens_done", 1);

    drop(service);
    let service = site.start();
    let client = service.caller(0);
    let early = client.call("GET", &result).ok(200);
    assert_eq!(early.body, FIRST);
    let rest =
        || client.send("GET", &result, &[("Range", "bytes=4-"), ("If-Range", early.header("etag"))], b"");
    let part = rest().ok(206);
    assert_eq!([&part.body, part.header("content-range")], [&FIRST[4..], "bytes 4-24/25"]);

    service.order(Order::Token(SECOND));
    service.order(Order::End(Ok(())));
    let done = client.until(&first, "status", "completed");
    assert!(done["tokens_done"] == 2 && done["progress"] == 1.0 && done["completed_at"].is_i64(), "{done}");
    assert_eq!(rest().ok(200).body, SECOND, "a part of one version is never joined to another");
    client.call("POST", &format!("{first}/cancel")).refused(409, "job_ended");
    client.until(&second, "status", "in_progress");

    client.call("DELETE", &first).ok(200);
    client.call("GET", &first).refused(404, "not_found");
    eventually(|| site.names("jobs") == [format!("{}.request", &second[9..])]);
}

#[test]
fn no_job_holds_up_the_others_by_failing_panicking_waiting_or_being_cancelled() {
    let site = Site::new();
    let service = site.start();
    let client = service.caller(0);
    client.store_keys();
    let [large, failing, panicking, running, queued, last] =
        [6, 1, 1, 2, 1, 1].map(|tokens| client.new_job(tokens));
    assert_eq!(client.until(&large, "waiting_for", "memory")["status"], "queued");

    service.order(Order::End(Err(Halt::Failed("a reason".into()))));
    service.order(Order::Panic);
    service.order(Order::Token(FIRST));
    assert_eq!(client.until(&failing, "status", "failed")["errors"]["data"][0]["message"], "a reason");
    assert!(client.until(&panicking, "status", "failed")["failed_at"].is_i64());
    client.until(&running, "tokens_done", 1);
    for job in [&queued, &running, &running] {
        assert_eq!(client.call("POST", &format!("{job}/cancel")).ok(200).json()["status"], "cancelled");
    }
    assert_eq!(client.call("GET", &format!("{running}/result")).body, FIRST);

    client.until(&last, "status", "in_progress");
    assert!(client.get(&queued)["in_progress_at"].is_null());
    service.order(Order::Pause);
    eventually(|| service.log.lock().unwrap().contains("paused: no space left"));
    service.order(Order::End(Ok(())));
    client.until(&last, "status", "completed");
}

#[test]
fn a_job_that_keeps_being_cut_off_lets_the_next_one_go_first_and_is_not_lost() {
    let site = Site::new();
    let mut service = site.start();
    service.caller(0).store_keys();
    let [first, second] = [1, 1].map(|tokens| service.caller(0).new_job(tokens));
    for _ in 0..3 {
        service.caller(0).until(&first, "seconds_left", 90.0);
        drop(service);
        service = site.start();
    }
    for job in [second, first] {
        service.order(Order::End(Ok(())));
        service.caller(0).until(&job, "status", "completed");
    }
}

#[test]
fn an_idempotency_key_makes_one_job_and_the_list_has_pages() {
    let site = Site::new();
    let service = site.start();
    let client = service.caller(0);
    client.store_keys();
    let submit = |tokens| {
        client.send("POST", "/v1/jobs", &[FILE, ("Idempotency-Key", "once")], &request(&job(tokens)))
    };
    let id = submit(1).ok(200).json()["id"].clone();
    assert_eq!(submit(1).ok(200).json()["id"], id);
    submit(2).refused(422, "idempotency_key_reused");
    assert_eq!(site.names("jobs").len(), 1);

    for _ in 0..100 {
        client.call("POST", &format!("{}/cancel", client.new_job(1))).ok(200);
    }
    let page = client.get("/v1/jobs");
    let next = client.get(&format!("/v1/jobs?after={}", page["data"][99]["id"].as_str().unwrap()));
    assert_eq!(
        [&page["has_more"], &next["has_more"], &next["data"][0]["id"]],
        [&json!(true), &json!(false), &id]
    );
}

#[test]
fn a_request_that_does_not_match_is_refused_at_submission() {
    let site = Site::new();
    let service = site.start();
    let client = service.caller(0);
    client.store_keys();
    let changed = |change: fn(&mut JobHeader)| {
        let mut job = job(1);
        change(&mut job);
        client.submit(&request(&job))
    };
    changed(|job| job.stamp = files::stamp(2)).refused(400, "keys_not_found");
    changed(|job| job.stamp.public.model_digest = Hex([8; 32])).refused(400, "mismatch");
    changed(|job| (job.stamp.public.context, job.new_tokens) = (9, 7)).refused(400, "mismatch");
    changed(|job| job.prefix = vec![1]).refused(400, "mismatch");
    changed(|job| job.new_tokens = 7).refused(400, "invalid_file");

    let good = request(&job(1));
    let mut damaged = good.clone();
    damaged[good.len() / 2] ^= 1;
    for file in [&damaged, &good[..good.len() - 1], &[&good[..], b"x"].concat(), b"", b"{}"] {
        client.submit(file).refused(400, "invalid_file");
    }
    client.send("POST", "/v1/jobs", &[], &good).refused(415, "content_type");
    assert!(site.names("jobs").is_empty() && client.get("/v1/jobs")["data"] == json!([]));
    changed(|job| job.prompt_tokens = 6).ok(200);
    changed(|job| job.stamp.public.context = 9).ok(200);
}
