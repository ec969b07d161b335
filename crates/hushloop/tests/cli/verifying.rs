//! `generate --verify`.

use serde_json::json;

use crate::sandbox::{INSECURE, Sandbox, column};

#[test]
fn both_backends_align_with_the_plain_model() {
    let sandbox = Sandbox::new();
    let generate =
        |more: &str| sandbox.run(&format!("generate ROMEO: {INSECURE} -n 2 --pad-to 4 --json {more}")).done();
    let plain = generate("--mode plain").json();
    assert!(plain.get("verification").is_none());
    for mode in ["simulate", "encrypted"] {
        let run = generate(&format!("--verify --mode {mode}"));
        let checks = &run.json()["verification"];
        assert_eq!((&checks["agreement"], &checks["first_differing_step"]), (&json!(1.0), &json!(null)));
        assert_eq!(column(&checks["steps"], "plain_id"), column(&plain["tokens"], "id"));
        assert_eq!(column(&checks["steps"], "gap"), column(&plain["tokens"], "gap"));
        for step in checks["steps"].as_array().unwrap() {
            assert!((0.9999..1.0).contains(&step["alignment"].as_f64().unwrap()), "{mode}: {step}");
        }
        assert!(run.stderr.contains("agree with the plain model: 2 of 2"), "{run:?}");
    }
}

#[test]
fn the_end_token_is_the_last_step_compared() {
    let sandbox = Sandbox::new();
    let plain = sandbox.run("generate ROMEO: --mode plain -n 1 --json").done().json();
    sandbox.model("curt", |config| config["eos_token_id"] = plain["tokens"][0]["id"].clone());
    let line = format!("generate ROMEO: -m curt {INSECURE} --mode simulate --verify -n 3 --json");
    for (more, steps) in [("", 1), ("--ignore-eos", 3)] {
        let result = sandbox.run(&format!("{line} {more}")).done().json();
        assert_eq!(result["verification"]["steps"].as_array().unwrap().len(), steps);
    }
}

#[test]
fn only_a_client_with_something_to_compare_can_verify() {
    let sandbox = Sandbox::new();
    sandbox.refuses("generate ROMEO: --verify --mode plain", &["--verify", "--mode plain"]);
    assert_eq!(sandbox.run("run --verify --eval-keys keys request -o response").code, Some(2));
}
