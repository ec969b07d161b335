//! Files that earlier builds wrote, from the request to the answer.

use std::fs;

use hushloop::{Client, Options, Params};
use serde_json::json;

use crate::sandbox::{INSECURE, RELEASED_JOBS, Sandbox, sound_ids};

#[test]
fn a_released_request_is_described_run_and_answered() {
    let sandbox = Sandbox::with_released_files();
    let json = |line: &str| sandbox.run(&format!("{line} --json")).done().json();
    let batch = json("inspect request-v2");
    assert_eq!(
        [&batch["version"], &batch["batch"], &batch["padded"]],
        [&json!(2), &json!([1, 2]), &json!(false)]
    );

    json(&format!("keygen {INSECURE} --eval-only -o keys"));
    for (request, job) in RELEASED_JOBS {
        json(&format!("run {INSECURE} --eval-keys keys/eval.keys {request} -o response"));
        let (answer, plain) =
            (json("decrypt --keys keys response"), json(&format!("generate --mode plain {job}")));
        assert_eq!(sound_ids(&answer), sound_ids(&plain), "{request}");
    }
}

#[test]
#[ignore = "slow"]
fn slow_keys_of_the_earlier_preset_take_a_manifest_of_the_default_one() {
    let sandbox = Sandbox::new();
    sandbox.run("manifest -o manifest").done();
    assert_eq!(sandbox.json("inspect manifest")["params"], "secure-128-v2");
    sandbox.run("keygen manifest --params secure-128-v1 -o keys").done();
    sandbox.write("keys/manifest", sandbox.read("manifest"));
    sandbox.run("encrypt --keys keys O -o request").done();
    assert_eq!(sandbox.json("inspect request")["params"], "secure-128-v1");

    let options = Options::new().params(Params::named("secure-128-v1").unwrap());
    let client = Client::open_with(sandbox.path("keys"), &options).unwrap();
    client.encrypt_to("O", &mut Vec::new(), &options, |_| {}).unwrap();
}

/// A cache's blocks have a meaning only in the circuit that made them, so this fails if a later circuit reads them otherwise.
#[test]
fn a_stored_cache_answers_a_follow_up() {
    let (sandbox, fixtures) =
        (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/kept-v3"));
    for name in ["keys/manifest", "keys/secret.key", "cache", "response"] {
        sandbox.write(name, fs::read(format!("{fixtures}/{}", name.trim_start_matches("keys/"))).unwrap());
    }
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../model/tests/fixtures/gemma");
    let with_model = |line: &str| sandbox.run_with(line, &["--json", "-m", model], b"").done().json();
    sandbox.json(&format!("keygen {INSECURE} --eval-only -o keys"));
    sandbox.json("encrypt --keys keys --after response then --pad-to 8 -n 2 -o next");
    with_model(&format!("run {INSECURE} --eval-keys keys/eval.keys next --from-cache cache -o answer"));
    let plain = with_model("generate --mode plain --pad-to 8 -n 2 first --then then");
    assert_eq!(sound_ids(&sandbox.json("decrypt --keys keys answer")), sound_ids(&plain["turns"][1]));
}
