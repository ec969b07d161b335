//! Files that are damaged, misplaced or made for something else.

use std::fs;

use hushloop_protocol::{Kind, Manifest, Reader, RequestReader, ResponseWriter, Writer};
use serde_json::json;

use crate::sandbox::{INSECURE, Sandbox};

fn run(keys: &str, request: &str) -> String {
    format!("run {INSECURE} --eval-keys {keys} {request} -o response")
}

#[test]
fn truncated_and_bit_flipped_files() {
    let sandbox = Sandbox::with_request();
    let encrypt = "encrypt --keys keys ROMEO: -o out".to_owned();
    for (file, reader) in [
        ("manifest", format!("keygen {INSECURE} manifest -o other")),
        ("keys/manifest", encrypt.clone()),
        ("keys/secret.key", encrypt),
        ("keys/eval.keys", run("keys/eval.keys", "request")),
        ("request", run("keys/eval.keys", "request")),
    ] {
        let mut bytes = sandbox.read(file);
        let refused = |content: &[u8], cause| {
            sandbox.write(file, content);
            sandbox.refuses(&reader, &[file, cause]);
            sandbox.refuses(&format!("inspect {file}"), &[file, cause]);
        };
        for at in [70, bytes.len() - 100] {
            refused(&bytes[..at], "truncated");
            bytes[at] ^= 0x10;
            refused(&bytes, "checksum");
            bytes[at] ^= 0x10;
        }
        sandbox.write(file, bytes);
    }
}

#[test]
fn files_of_the_wrong_kind_are_neither_read_nor_overwritten() {
    let sandbox = Sandbox::with_request();
    let secret = sandbox.read("keys/secret.key");
    sandbox.write("notes.txt", "To be, or not to be");
    sandbox.refuses(&run("request", "keys/eval.keys"), &["wrong kind", "a request belongs"]);
    sandbox.refuses(&run("keys/secret.key", "request"), &["wrong kind", "holds a secret key"]);
    sandbox.refuses("keygen request -o other", &["wrong kind", "a manifest belongs"]);
    sandbox.refuses("decrypt --keys keys request", &["wrong kind", "a response belongs"]);
    sandbox.refuses("inspect notes.txt", &["not a Hushloop file"]);
    sandbox.refuses("inspect keys", &["cannot be read"]);

    for line in [
        &format!("keygen {INSECURE} manifest -o keys"),
        "manifest -o keys/secret.key",
        "encrypt --keys keys ROMEO: -o keys/secret.key",
        &format!("run {INSECURE} --eval-keys keys/eval.keys request -o keys/secret.key"),
        &format!("run {INSECURE} --eval-keys keys/eval.keys request -o request"),
    ] {
        sandbox.refuses(line, &["never overwritten"]);
    }
    assert!(sandbox.read("keys/secret.key") == secret);
}

#[test]
fn keys_request_and_model_that_do_not_belong_together() {
    let sandbox = Sandbox::with_request();
    sandbox.run(&format!("keygen {INSECURE} manifest -o other")).done();
    sandbox.refuses(&run("other/eval.keys", "request"), &["do not belong together", "different keys"]);

    let job = RequestReader::new(Reader::open(&sandbox.path("request")).unwrap()).unwrap().job().clone();
    ResponseWriter::new(fs::File::create(sandbox.path("answer")).unwrap(), &job).unwrap();
    sandbox.refuses("decrypt --keys other answer", &["do not belong together", "different keys"]);

    // A model of the same shape, with one weight changed in its last bit.
    sandbox.model("tuned", |_| {});
    let mut weights = sandbox.read("tuned/model.safetensors");
    *weights.iter_mut().nth_back(1).unwrap() ^= 1;
    sandbox.write("tuned/model.safetensors", weights);
    sandbox.refuses(
        &(run("keys/eval.keys", "request") + " -m tuned"),
        &["different models", "bundled", "tuned"],
    );

    sandbox.run(&format!("manifest {INSECURE} -m tuned --schemes ckks -o other/manifest")).done();
    sandbox.refuses("encrypt --keys other ROMEO: -o out", &["do not belong together", "different models"]);
}

#[test]
#[ignore = "slow"]
fn slow_a_stale_or_swapped_response() {
    let sandbox = Sandbox::with_request();
    sandbox.run(&run("keys/eval.keys", "request")).done();
    let decrypt = |flags: &str| sandbox.run(&format!("decrypt --keys keys response --json {flags}")).done();
    let fresh = decrypt("");
    assert!(!fresh.stderr.contains("request"), "{fresh:?}");

    let later = sandbox.run("encrypt --keys keys JULIET: -n 2 -o later --json").done().json();
    assert!(decrypt("").stderr.contains("request, which is not the latest"));
    sandbox.write("first", sandbox.read("request"));
    sandbox.run("encrypt --keys keys JULIET: -n 2 -o ./request").done();
    sandbox.refuses("decrypt --keys keys response", &["stale", fresh.json()["request_id"].as_str().unwrap()]);
    for request in ["later", later["request_id"].as_str().unwrap()] {
        sandbox
            .refuses(&format!("decrypt --keys keys response --request {request}"), &["stale or was swapped"]);
    }
    for request in ["first", fresh.json()["request_id"].as_str().unwrap()] {
        let run = decrypt(&format!("--request {request}"));
        assert!(run.stdout == fresh.stdout && !run.stderr.contains("stale"), "{run:?}");
    }
}

#[test]
fn insecure_material_needs_its_name() {
    let sandbox = Sandbox::with_request();
    sandbox.run("manifest --schemes ckks -o secure").done();
    sandbox.refuses("keygen manifest -o other", &["insecure", INSECURE]);
    sandbox.refuses("keygen manifest -o other --params secure-128-v1", &["insecure", INSECURE]);
    sandbox.refuses("run --eval-keys keys/eval.keys request -o response", &["insecure", INSECURE]);
    sandbox.refuses(&format!("keygen secure -o other {INSECURE}"), &["secure-128-v2", "was asked for"]);
}

#[test]
fn an_intact_manifest_with_parameters_of_its_own() {
    let sandbox = Sandbox::new();
    sandbox.run("manifest --schemes ckks -o manifest").done();
    let manifest = Manifest::read(Reader::open(&sandbox.path("manifest")).unwrap()).unwrap();
    for (preset, cause) in [
        (json!("secure-80-v1"), "not one of our presets"),
        (json!({ "log_degree": 12, "primes": [65537] }), "not one of our presets"),
        (json!("insecure-test"), "misstates"),
    ] {
        let mut header = serde_json::to_value(&manifest.header).unwrap();
        header["terms"]["preset"] = preset;
        let mut writer =
            Writer::new(fs::File::create(sandbox.path("forged")).unwrap(), Kind::Manifest, &header).unwrap();
        writer
            .section(*b"tokenize", |section| section.write_all(manifest.tokenizer_json.as_bytes()))
            .unwrap();
        writer.finish().unwrap();
        sandbox.refuses("keygen forged -o keys", &[cause]);
    }
}
