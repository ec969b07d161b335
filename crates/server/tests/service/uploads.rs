//! tus, as its specification describes it.

use std::io::Write;

use hushloop_protocol::wire::upload_checksum;
use hushloop_protocol::{Hex, KeyHeader, Kind, Writer};
use rand::{Rng, SeedableRng, rngs::StdRng};

use crate::files::{self, KEYS};
use crate::harness::{PART, Site, TUS, eventually};

#[test]
fn keys_arrive_in_parts_of_any_size_across_restarts_and_are_stored_by_digest() {
    let (site, mut random) = (Site::new(), StdRng::seed_from_u64(1));
    let mut service = site.start();
    let (upload, mut offset) = (service.caller(0).new_upload(), 0);
    while offset < KEYS.len() {
        assert_eq!(service.caller(0).get("/v1/keys")["data"], serde_json::json!([]));
        let end = KEYS.len().min(offset + random.random_range(1..=2 * offset + 4));
        let reply = service.caller(0).append(&upload, offset, &KEYS[offset..end]).ok(204);
        assert_eq!(
            [reply.header("upload-offset"), reply.header("tus-resumable")],
            [&end.to_string(), "1.0.0"]
        );
        offset = end;
        if random.random_bool(0.2) {
            drop(service);
            service = site.start();
        }
        assert_eq!(service.caller(0).offset(&upload), offset);
    }
    let (client, digest) = (service.caller(0), blake3::hash(&KEYS).to_string());
    let keys = client.get(&format!("/v1/keys/{digest}"));
    assert!(keys["key_id"] == "01".repeat(16) && keys["bytes"] == KEYS.len(), "{keys}");

    // The same keys again take no more room, and deleting them leaves nothing.
    let path = client.store_keys();
    let stored = site.names("keys");
    assert!(stored.len() == 1 && std::fs::read(site.path("data/keys").join(&stored[0])).unwrap() == *KEYS);
    client.call("DELETE", &path).ok(200);
    client.call("HEAD", &upload).ok(404);
    assert!(site.names("keys").is_empty() && site.names("uploads").is_empty());
}

#[test]
fn a_cut_keeps_what_arrived_unless_a_checksum_was_promised_and_a_silent_writer_gives_way() {
    let site = Site::new();
    let service = site.start();
    let client = service.caller(0);
    let upload = client.new_upload();
    let file = site.path("data/uploads").join(&site.names("uploads")[0]);
    let begin = |offset: usize, more: &[(&str, &str)]| {
        let headers = [TUS, PART, ("Upload-Offset", &offset.to_string()), ("Content-Length", "90000")];
        let mut stream = service.begin(&format!("PATCH {upload}"), &[&headers, more].concat());
        stream.write_all(&KEYS[offset..offset + 5000]).unwrap();
        eventually(|| file.metadata().unwrap().len() == offset as u64 + 5000);
        stream
    };
    drop(begin(0, &[]));
    assert_eq!(client.offset(&upload), 5000);
    let silent = begin(5000, &[]);
    assert_eq!(client.offset(&upload), 10_000);
    drop((silent, begin(10_000, &[("Upload-Checksum", &upload_checksum(&KEYS[10_000..100_000]))])));
    assert_eq!(client.offset(&upload), 10_000);
    client.append(&upload, 10_000, &KEYS[10_000..]).ok(204);
    assert_eq!(client.get("/v1/keys")["data"][0]["id"], blake3::hash(&KEYS).to_string());
}

#[test]
fn each_rule_of_the_protocol_is_kept() {
    let site = Site::new();
    let service = site.start();
    let client = service.caller(0);
    let about = service.caller_with(None).send("OPTIONS", "/v1/uploads", &[], b"").ok(204);
    assert_eq!(about.header("tus-extension"), "creation,checksum,expiration,termination");
    let most: usize = about.header("tus-max-size").parse().unwrap();
    client.create(most + 1).refused(413, "too_large");
    client.call("POST", "/v1/uploads").refused(400, "invalid_header");
    let old =
        client.send("POST", "/v1/uploads", &[("Tus-Resumable", "0.2.2")], b"").refused(412, "tus_version");
    assert_eq!(old.header("tus-version"), "1.0.0");

    let create = |length: usize| {
        let length = ("Upload-Length", &length.to_string()[..]);
        client.send(
            "POST",
            "/v1/uploads",
            &[TUS, length, ("Idempotency-Key", "k"), ("Upload-Metadata", "a Yg==")],
            b"",
        )
    };
    let upload = create(KEYS.len()).ok(201).header("location").to_owned();
    assert_eq!(create(KEYS.len()).ok(201).header("location"), upload);
    create(KEYS.len() + 1).refused(422, "idempotency_key_reused");
    let head = client.call("HEAD", &upload);
    assert_eq!([head.header("cache-control"), head.header("upload-metadata")], ["no-store", "a Yg=="]);
    assert!(
        head.header("upload-length") == KEYS.len().to_string()
            && head.header("upload-expires").ends_with("GMT")
    );

    let checked = |checksum, part| {
        client.send(
            "PATCH",
            &upload,
            &[TUS, PART, ("Upload-Offset", "0"), ("Upload-Checksum", checksum)],
            part,
        )
    };
    // The example of the specification, which is right for this text.
    let example = "sha1 Kq5sNclPz7QV2+lfQIuc6R7oRu0=";
    checked(example, b"HUSHLOOP").refused(460, "checksum_mismatch");
    checked("crc32 AAAA", b"HUSHLOOP").refused(400, "invalid_header");
    client.append(&upload, 1, b"U").refused(409, "offset_mismatch");
    client.append(&upload, 0, &[&KEYS[..], b"x"].concat()).refused(413, "too_large");
    client.send("PATCH", &upload, &[TUS, ("Upload-Offset", "0")], b"H").refused(415, "content_type");
    assert_eq!(client.offset(&upload), 0);
    checked(example, b"hello world").refused(400, "invalid_file");

    let upload = client.new_upload();
    client.send("POST", &upload, &[TUS, ("X-HTTP-Method-Override", "DELETE")], b"").ok(204);
    client.append(&upload, 0, b"H").refused(404, "not_found");
    assert!(site.names("uploads").is_empty());
}

#[test]
fn only_intact_keys_for_this_model_are_stored() {
    let site = Site::new();
    let service = site.start();
    let client = service.caller(0);
    let refuses = |file: &[u8], length, code| {
        let upload = client.create(length).ok(201).header("location").to_owned();
        client.append(&upload, 0, file).refused(400, code);
        client.call("HEAD", &upload).ok(404);
    };
    let mut damaged = KEYS.clone();
    damaged[KEYS.len() / 2] ^= 1;
    refuses(&damaged, KEYS.len(), "invalid_file");
    refuses(&KEYS[..KEYS.len() - 1], KEYS.len() - 1, "invalid_file");
    refuses(&files::request(&files::job(1)), KEYS.len(), "invalid_file");

    let mut padded = Vec::new();
    let mut writer =
        Writer::new(&mut padded, Kind::EvaluationKeys, &KeyHeader { stamp: files::stamp(1) }).unwrap();
    writer.section(*b"ckkskeys", |section| section.write_all(&KEYS)).unwrap();
    writer.finish().unwrap();
    refuses(&padded, padded.len(), "invalid_file");

    // The first part is enough to tell.
    let mut stamp = files::stamp(1);
    stamp.public.model_digest = Hex([8; 32]);
    refuses(&files::keys(&stamp)[..4096], KEYS.len(), "mismatch");
    assert!(site.names("keys").is_empty() && site.names("uploads").is_empty());
}

#[test]
fn a_secret_key_is_refused_on_every_route_and_never_reaches_the_disk() {
    let site = Site::new();
    let service = site.start();
    let (client, secret) = (service.caller(0), files::secret_key(b"the very secret"));
    assert!(client.create(secret.len()).refused(400, "too_small").body.contains("never a secret key"));
    client.append(&client.new_upload(), 0, &secret).refused(400, "secret_key");
    let upload = client.new_upload();
    client.append(&upload, 0, &secret[..10]).ok(204);
    client.append(&upload, 10, &secret[10..]).refused(400, "secret_key");
    client.submit(&secret).refused(400, "secret_key");
    assert!(
        !site.holds("the very secret") && site.names("uploads").is_empty() && site.names("jobs").is_empty()
    );
}
