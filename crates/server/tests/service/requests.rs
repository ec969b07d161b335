//! Requests that arrive in parts.

use hushloop_server::Limits;

use crate::files::{self, job, request};
use crate::harness::{Caller, Reply, Site, TUS};

fn create(caller: &Caller, length: usize) -> Reply {
    caller.send("POST", "/v1/requests", &[TUS, ("Upload-Length", &length.to_string())], b"")
}

fn new_upload(caller: &Caller, length: usize) -> String {
    create(caller, length).ok(201).header("location").into()
}

#[test]
fn the_parts_outlast_a_restart_and_make_one_job_however_often_they_are_submitted() {
    let site = Site::new();
    let service = site.start();
    let (client, file) = (service.caller(0), request(&job(1)));
    client.store_keys();
    let upload = new_upload(&client, file.len());
    let submit = |caller: &Caller| caller.call("POST", &format!("{upload}/submit"));
    client.append(&upload, 0, &file[..4096]).ok(204);
    submit(&client).refused(409, "upload_unfinished");
    drop(service);

    let service = site.start();
    let client = service.caller(0);
    client.append(&upload, client.offset(&upload), &file[4096..]).ok(204);
    submit(&service.caller(1)).refused(404, "not_found");
    let ids = [(); 2].map(|()| submit(&client).ok(200).json()["id"].as_str().unwrap().to_owned());
    assert!(ids[0] == ids[1] && client.get("/v1/jobs")["data"].as_array().unwrap().len() == 1);
    assert_eq!(std::fs::read(site.path(&format!("data/jobs/{}.request", ids[0]))).unwrap(), file);
    assert!(site.names("uploads").is_empty());
    submit(&service.caller(1)).refused(404, "not_found");
    client.call("POST", &format!("{}/submit", client.new_upload())).refused(404, "not_found");
}

#[test]
fn a_request_that_cannot_be_answered_is_refused_early_and_not_kept() {
    let site = Site::new();
    let limits = Limits { keys: 1, queue: 1, ..Limits::default() };
    let service = site.start_with(&site.settings(limits), files::public_params()).unwrap();
    let (client, good) = (service.caller(0), request(&job(1)));
    let send = |part: &[u8]| client.append(&new_upload(&client, good.len()), 0, part);
    send(&good[..4096]).refused(400, "keys_not_found");
    client.store_keys();
    send(&files::secret_key(b"a secret")).refused(400, "secret_key");
    send(&files::KEYS[..4096]).refused(400, "invalid_file");
    send(&request(&hushloop_protocol::JobHeader { prefix: vec![1], ..job(1) })[..4096])
        .refused(400, "mismatch");
    create(&client, 1 << 40).refused(413, "too_large");

    let (mut damaged, upload) = (good.clone(), new_upload(&client, good.len()));
    damaged[good.len() / 2] ^= 1;
    client.append(&upload, 0, &damaged).ok(204);
    client.call("POST", &format!("{upload}/submit")).refused(400, "invalid_file");
    assert!(site.names("uploads").is_empty() && site.names("jobs").is_empty() && !site.holds("a secret"));

    client.new_job(1);
    create(&client, good.len()).refused(429, "queue_full");
}

#[test]
fn abandoned_requests_are_bounded_and_make_room_for_new_ones() {
    let site = Site::new();
    let limits = Limits { queue: 1, ..Limits::default() };
    let service = site.start_with(&site.settings(limits), files::public_params()).unwrap();
    let client = service.caller(0);
    for _ in 0..16 {
        new_upload(&client, 100);
    }
    create(&client, 100).refused(429, "busy");
    let database = rusqlite::Connection::open(site.path("data/queue.sqlite")).unwrap();
    database.execute("UPDATE uploads SET used_at = used_at - 100", []).unwrap();
    new_upload(&client, 100);
    assert_eq!(site.names("uploads").len(), 16);
    client.store_keys();
}
