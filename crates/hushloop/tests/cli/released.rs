//! Requests of format versions 1 and 2, which hold a one-hot vector for each token.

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
