//! Kept caches, the follow-ups that go on from them, and scoring.

use std::fs;
use std::path::PathBuf;

use hushloop_protocol::{Classifier, Hex, JobHeader, PublicParams, Stamp};
use hushloop_server::{Halt, Limits, Settings};

use crate::files::{self, follow_up, kept, request};
use crate::harness::{CACHE_ESTIMATE, Caller, FILE, Order, Running, Site, TUS, eventually};

const RESULT: &str = "the result with one token";

/// Starts the service, and stores the first client's keys.
fn start(site: &Site, limits: Limits) -> (Running, Caller) {
    let service = site.start_with(&site.settings(limits), files::public_params()).unwrap();
    let client = service.caller(0);
    client.store_keys();
    (service, client)
}

/// Has the worker complete `job`, which must be the first client's next.
#[track_caller]
fn complete(service: &Running, job: String) -> String {
    // A job that was just cancelled could still take an order.
    service.caller(0).until(&job, "status", "in_progress");
    [Order::Token(RESULT), Order::Cache, Order::End(Ok(()))]
        .into_iter()
        .for_each(|order| service.order(order));
    service.caller(0).until(&job, "status", "completed");
    job
}

fn cache_of(site: &Site, job: &str) -> PathBuf {
    site.path(&format!("data/{}.cache", job.trim_start_matches("/v1/")))
}

/// Asserts that `job` is refused when it comes whole, and as soon as its header has come in parts.
#[track_caller]
fn refuses(client: &Caller, job: &JobHeader, code: &str, cause: &str) {
    let file = request(job);
    let created =
        client.send("POST", "/v1/requests", &[TUS, ("Upload-Length", &file.len().to_string())], b"");
    for reply in [client.submit(&file), client.append(created.ok(201).header("location"), 0, &file[..4096])] {
        let reply = reply.refused(400, code);
        assert!(reply.body.contains(cause), "{reply:?}");
    }
}

/// Moves the times from which jobs expire back by so many days.
fn age(site: &Site, days: i64) {
    let database = rusqlite::Connection::open(site.path("data/queue.sqlite")).unwrap();
    let change = "UPDATE jobs SET ended_at = ended_at - ?1, followed_at = followed_at - ?1";
    database.execute(change, [days * 24 * 60 * 60]).unwrap();
}

#[test]
fn follow_ups_branch_from_a_cache_that_outlasts_restarts_and_goes_with_its_job() {
    let site = Site::new();
    let (service, client) = start(&site, Limits::default());
    let document = client.queue(&kept(3));
    assert!(client.get(&document)["cache_bytes"].is_null());
    let document = complete(&service, document);
    client.call("POST", &format!("{document}/cancel")).refused(409, "job_ended");
    let size = fs::metadata(cache_of(&site, &document)).unwrap().len();
    assert_eq!(client.get(&document)["cache_bytes"], size);
    let turns = [4, 5].map(|id| follow_up(id, &kept(3)));
    let [first, second] = turns.each_ref().map(|turn| client.queue(turn));
    assert!(client.get(&first)["after"] == "03".repeat(16) && client.get(&document)["after"].is_null());
    let line = format!("hushloop_cache_bytes {size}\n");
    let is_counted = |number| service.caller(number).call("GET", "/metrics").body.contains(&line);
    assert_eq!([0, 1, 2].map(is_counted), [true, false, true]);
    drop(service);

    let (service, client) = start(&site, Limits::default());
    complete(&service, first);
    client.call("DELETE", &document).refused(409, "cache_in_use");
    complete(&service, second);
    client.call("DELETE", &document).ok(200);
    assert!(!cache_of(&site, &document).exists());
    refuses(&client, &follow_up(6, &kept(3)), "cache_not_found", "deleted");
    // Each cache holds all the turns before it.
    complete(&service, client.queue(&follow_up(6, &turns[0])));
}

#[test]
fn a_follow_up_is_told_why_it_has_no_cache_and_learns_nothing_of_another_tokens() {
    let site = Site::new();
    let (service, client) = start(&site, Limits::default());
    let (other, next) = (service.caller(1), follow_up(9, &kept(3)));
    other.store_keys();
    let unknown = other.submit(&request(&next)).refused(400, "cache_not_found");
    let document = client.queue(&kept(3));
    refuses(&client, &next, "cache_not_ready", "Wait");
    let document = complete(&service, document);
    assert_eq!(other.submit(&request(&next)), unknown);

    refuses(&client, &follow_up(9, &JobHeader { new_tokens: 2, ..kept(3) }), "mismatch", "other turns");
    complete(&service, client.new_job(1));
    refuses(&client, &follow_up(9, &files::job(1)), "cache_not_kept", "--keep");

    // The same request once more does not hide the job that has its cache.
    client.call("POST", &format!("{}/cancel", client.queue(&kept(3)))).ok(200);
    let repeatable =
        || client.send("POST", "/v1/jobs", &[FILE, ("Idempotency-Key", "next")], &request(&next));
    let id = repeatable().ok(200).json()["id"].as_str().unwrap().to_owned();
    complete(&service, format!("/v1/jobs/{id}"));

    fs::write(cache_of(&site, &document), "damaged").unwrap();
    refuses(&client, &next, "cache_unreadable", "damaged");
    assert_eq!(repeatable().ok(200).json()["id"], id);
}

#[test]
fn only_a_completed_job_keeps_its_cache_and_a_missing_one_is_forgotten() {
    let site = Site::new();
    let (service, client) = start(&site, Limits::default());
    let [failed, cancelled, completed] = [3, 4, 5].map(|id| client.queue(&kept(id)));
    for order in [Order::Cache, Order::End(Err(Halt::Failed("a reason".into()))), Order::Cache] {
        service.order(order);
    }
    eventually(|| cache_of(&site, &cancelled).exists());
    client.call("POST", &format!("{cancelled}/cancel")).ok(200);
    client.until(&completed, "status", "in_progress");
    for (id, job) in [(3, &failed), (4, &cancelled)] {
        assert!(client.get(job)["cache_bytes"].is_null() && !cache_of(&site, job).exists());
        refuses(&client, &follow_up(9, &kept(id)), "cache_not_kept", "has completed");
    }
    let completed = complete(&service, completed);
    drop(service);

    fs::remove_file(cache_of(&site, &completed)).unwrap();
    let (_service, client) = start(&site, Limits::default());
    assert!(client.get(&completed)["cache_bytes"].is_null());
    assert_eq!(client.call("GET", &format!("{completed}/result")).body, RESULT);
}

#[test]
fn the_quota_counts_each_tokens_caches_and_the_estimates_of_its_unfinished_jobs() {
    let site = Site::new();
    let quota = |cache_bytes| Limits { cache_bytes, ..Limits::default() };
    let (service, client) = start(&site, quota(2 * CACHE_ESTIMATE));
    let is_full =
        || assert!(client.submit(&request(&kept(9))).refused(429, "cache_quota").body.contains("Delete"));
    let [first, second] = [3, 4].map(|id| client.queue(&kept(id)));
    is_full();
    let file = request(&kept(9));
    let created =
        client.send("POST", "/v1/requests", &[TUS, ("Upload-Length", &file.len().to_string())], b"");
    client.append(created.header("location"), 0, &file).ok(204);
    client.call("POST", &format!("{}/submit", created.header("location"))).refused(429, "cache_quota");

    let first = complete(&service, first);
    is_full();
    client.call("DELETE", &first).ok(200);
    let third = client.queue(&kept(5));
    client.call("POST", &format!("{third}/cancel")).ok(200);
    let fourth = client.queue(&kept(6));
    // True sizes take the place of the estimates.
    let [second, _] = [second, fourth].map(|job| complete(&service, job));
    client.queue(&kept(7));
    is_full();
    client.new_job(1);
    service.caller(1).store_keys();
    service.caller(1).queue(&kept(3));
    drop(service);

    let (service, client) = start(&site, quota(CACHE_ESTIMATE - 1));
    client.submit(&request(&kept(9))).refused(400, "cache_too_large");
    drop(service);
    let (_service, client) = start(&site, quota(0));
    refuses(&client, &kept(9), "keeping_off", "keeps no caches");
    assert!(cache_of(&site, &second).exists());
}

#[test]
fn a_cache_expires_with_its_job_which_a_follow_up_holds_and_renews() {
    let site = Site::new();
    let (service, client) = start(&site, Limits::default());
    let [idle, document] = [3, 4].map(|id| complete(&service, client.queue(&kept(id))));
    age(&site, 10);
    let expiry = || client.get(&document)["expires_at"].as_i64().unwrap();
    let before = expiry();
    let next = client.queue(&follow_up(5, &kept(4)));
    assert!(expiry() >= before + 10 * 24 * 60 * 60);
    drop(service);

    // Each start looks for what has expired, and removes all of it at once.
    let restart_until_gone = |days, job: &str| {
        age(&site, days);
        let (service, client) = start(&site, Limits::default());
        eventually(|| client.call("GET", job).status == 404 && !cache_of(&site, job).exists());
        (service, client)
    };
    let (service, client) = restart_until_gone(20, &idle);
    assert!(client.get(&document)["cache_bytes"].is_u64() && cache_of(&site, &document).exists());
    let witness = client.new_job(1);
    client.call("POST", &format!("{witness}/cancel")).ok(200);
    age(&site, 10);
    complete(&service, next);
    drop(service);

    let (service, client) = restart_until_gone(10, &witness);
    assert_eq!(client.call("GET", &format!("{document}/result")).body, RESULT);
    drop(service);
    let (_service, client) = restart_until_gone(10, &document);
    refuses(&client, &follow_up(6, &kept(4)), "cache_not_found", "expired");
    eventually(|| site.names("jobs").is_empty());
}

#[test]
fn a_cache_that_no_longer_fits_the_model_or_the_context_is_refused_and_stays() {
    let site = Site::new();
    let (service, client) = start(&site, Limits::default());
    let (document, next) = (complete(&service, client.queue(&kept(3))), follow_up(4, &kept(3)));
    drop(service);
    let restart = |public| site.start_with(&site.settings(Limits::default()), public).unwrap();

    let service = restart(PublicParams { context: 3, ..files::public_params() });
    refuses(&service.caller(0), &next, "mismatch", "4 positions, 1 of them for its earlier turns");
    refuses(&service.caller(0), &kept(5), "mismatch", "up to 8 positions");
    drop(service);

    let public = PublicParams { model_digest: Hex([8; 32]), ..files::public_params() };
    let service = restart(public.clone());
    let (client, stamp) = (service.caller(0), Stamp { public, ..files::stamp(2) });
    refuses(&client, &next, "mismatch", "different models");
    let keys = files::keys(&stamp);
    client.append(client.create(keys.len()).ok(201).header("location"), 0, &keys).ok(204);
    refuses(&client, &JobHeader { stamp, ..next.clone() }, "mismatch", "different models");
    assert!(client.get(&document)["cache_bytes"].is_u64());
    drop(service);

    let service = restart(files::public_params());
    complete(&service, service.caller(0).queue(&next));
}

#[test]
fn scoring_can_be_turned_off_but_not_for_a_classifier() {
    let site = Site::new();
    let scoring = |logits| JobHeader { logits: Some(logits), ..files::job(1) };
    let (service, client) = start(&site, Limits::default());
    client.queue(&scoring(100));
    drop(service);

    let settings = Settings { scoring: false, ..site.settings(Limits::default()) };
    let mut manifest = files::manifest(files::public_params());
    let service = site.start_with(&settings, files::public_params()).unwrap();
    refuses(&service.caller(0), &scoring(100), "scoring_off", "scoring");
    service.caller(0).new_job(1);
    drop(service);

    let labels = vec!["no".into(), "yes".into()];
    manifest.header.classifier = Some(Classifier { labels, multi_label: false, pad_token: None });
    site.offer(&settings, manifest).unwrap().caller(0).queue(&scoring(2));
}
