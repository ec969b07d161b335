//! The data folder: that of each released version, and one that was mishandled.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hushloop_server::{Halt, Limits, StartError};
use serde_json::Value;

use crate::files::{self, KEYS};
use crate::harness::{Order, Running, Site};

const RESULT: &str = "the result with one token";

const VERSION: i64 = 3;

fn fixture(version: i64) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}"))
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if source.is_dir() {
            copy(&source, &target)
        } else {
            fs::copy(source, target).unwrap();
        }
    }
}

fn keeping_forever(site: &Site) -> Running {
    site.start_with(
        &site.settings(Limits { keep: Duration::MAX, ..Limits::default() }),
        files::public_params(),
    )
    .unwrap()
}

#[test]
fn a_folder_of_each_version_is_served_as_it_was_left() {
    serves_fixture(1, Value::Null);
    serves_fixture(2, "02".repeat(16).into());
    serves_fixture(3, "02".repeat(16).into());
}

fn serves_fixture(version: i64, request_id: Value) {
    let site = Site::new();
    copy(&fixture(version), &site.path("data"));
    let stored_version = || {
        let database = rusqlite::Connection::open(site.path("data/queue.sqlite")).unwrap();
        database.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0)).unwrap()
    };
    let other = hushloop_protocol::PublicParams { vocabulary: 101, ..files::public_params() };
    assert!(
        site.start_with(&site.settings(Limits::default()), other).is_err() && stored_version() == version
    );
    let service = keeping_forever(&site);
    let client = service.caller(0);
    let jobs = client.get("/v1/jobs")["data"].as_array().unwrap().clone();
    let path = |job: &Value| format!("/v1/jobs/{}", job["id"].as_str().unwrap());
    let states: Vec<_> = jobs
        .iter()
        .map(|job| (job["status"].as_str().unwrap(), job["tokens_done"].as_u64().unwrap()))
        .collect();
    assert_eq!(
        states,
        [("queued", 0), ("cancelled", 0), ("in_progress", 1), ("failed", 0), ("completed", 1)]
    );
    assert_eq!(client.call("GET", &format!("{}/result", path(&jobs[4]))).body, RESULT);
    assert_eq!(client.get("/v1/keys")["data"][0]["key_id"], "01".repeat(16));
    assert_eq!(service.caller(1).get("/v1/jobs")["data"], serde_json::json!([]));
    assert_eq!(jobs[4]["cache_bytes"].is_u64(), version >= 3);

    service.order(Order::Token(RESULT));
    service.order(Order::End(Ok(())));
    assert_eq!(client.until(&path(&jobs[2]), "status", "completed")["tokens_done"], 2);
    assert_eq!(client.until(&path(&jobs[0]), "status", "in_progress")["request_id"], request_id);
    assert_eq!(client.get(&client.new_job(1))["request_id"], "02".repeat(16));
    client.queue(&if version >= 3 { files::follow_up(4, &files::kept(3)) } else { files::kept(4) });
    drop(service);
    assert_eq!(stored_version(), VERSION);
    assert_eq!(keeping_forever(&site).caller(0).get("/v1/jobs")["data"].as_array().unwrap().len(), 7);
}

#[test]
#[ignore = "writes the fixture of a new version of the data folder"]
fn write_fixture() {
    let site = Site::new();
    let service = site.start();
    let client = service.caller(0);
    client.store_keys();
    client.queue(&files::kept(3));
    let [_, running, cancelled, _] = [1, 2, 1, 1].map(|tokens| client.new_job(tokens));
    client.call("POST", &format!("{cancelled}/cancel")).ok(200);
    let failure = Order::End(Err(Halt::Failed("a reason".into())));
    for order in [Order::Token(RESULT), Order::Cache, Order::End(Ok(())), failure, Order::Token(RESULT)] {
        service.order(order);
    }
    client.until(&running, "tokens_done", 1);
    drop(service);
    // The scripted worker reads no more than a header, and whole files are too large to keep.
    for folder in ["keys", "jobs"] {
        for path in site.names(folder).iter().map(|name| site.path("data").join(folder).join(name)) {
            let bytes = fs::read(&path).unwrap();
            fs::write(path, &bytes[..bytes.len().min(1024)]).unwrap();
        }
    }
    fs::remove_file(site.path("data/reserve")).unwrap();
    copy(&site.path("data"), &fixture(VERSION));
}

#[test]
fn a_start_removes_what_a_crash_left_and_nothing_else() {
    let site = Site::new();
    let service = site.start();
    let client = service.caller(0);
    let (keys, upload) = (client.store_keys(), client.new_upload());
    client.append(&upload, 0, &KEYS[..4096]).ok(204);
    drop(service);

    fs::remove_file(site.path("data/keys").join(&site.names("keys")[0])).unwrap();
    fs::write(site.path("data").join(&upload[4..]), &KEYS[..100]).unwrap();
    for name in
        ["jobs/job_0.request", "jobs/job_0.cache", "uploads/upload_0", "keys/keys_0.local", "keys/notes"]
    {
        fs::write(site.path("data").join(name), "x").unwrap();
    }
    let service = site.start();
    assert!(
        site.names("keys") == ["notes"] && site.names("jobs").is_empty() && site.names("uploads").len() == 1
    );
    service.caller(0).call("GET", &keys).refused(404, "not_found");
    assert_eq!(service.caller(0).offset(&upload), 100);
}

#[test]
fn a_folder_that_would_come_to_harm_is_refused() {
    let site = Site::new();
    let refusal = |public| site.start_with(&site.settings(Limits::default()), public).err();
    let longer = || hushloop_protocol::PublicParams { context: 9, ..files::public_params() };
    let other = || hushloop_protocol::PublicParams { vocabulary: 101, ..files::public_params() };
    let service = site.start();
    assert!(matches!(refusal(files::public_params()), Some(StartError::InUse(_))));
    service.caller(0).store_keys();
    let job = service.caller(0).new_job(1);
    drop(service);
    assert!(matches!(refusal(other()), Some(StartError::OtherParams(..))) && refusal(longer()).is_none());
    site.start().caller(0).call("POST", &format!("{job}/cancel")).ok(200);
    assert!(refusal(other()).is_none());

    let database = site.path("data/queue.sqlite");
    rusqlite::Connection::open(&database).unwrap().pragma_update(None, "user_version", VERSION + 1).unwrap();
    assert!(
        matches!(refusal(files::public_params()), Some(StartError::Version(_, found)) if found == VERSION + 1)
    );
    fs::write(&database, [1; 4096]).unwrap();
    assert!(matches!(refusal(files::public_params()), Some(StartError::Data(..))));
    fs::write(&database, "").unwrap();
    assert!(matches!(refusal(files::public_params()), Some(StartError::Data(..))));
    fs::remove_file(&database).unwrap();
    assert!(matches!(refusal(files::public_params()), Some(StartError::Data(..))));
    assert_eq!(site.names("keys").len(), 1);
}
