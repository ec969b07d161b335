//! What every build knows of ranks: `plan --ranks`, and how to get `run --split`.

use serde_json::Value;

use crate::sandbox::{Sandbox, column};

#[test]
fn a_plan_for_ranks_adds_up() {
    let sandbox = Sandbox::new();
    let plan = |more| sandbox.run(&format!("plan -m nanogpt --prompt-tokens 400 -n 1 {more}")).done();
    let whole = plan("--ranks 2 --rank-memory 1024 --json --report page.html").json();
    let (ranks, number) = (&whole["ranks"], |value: &Value| value.as_f64().unwrap());
    for split in ["barriers", "layers"] {
        let (alone, two) = (&ranks[split]["curve"][0], &ranks[split]);
        assert!((number(&alone["speed_up"]) - 1.0).abs() < 1e-9 && alone["bytes_moved"] == 0, "{alone}");
        assert_eq!(alone["critical_path_bootstraps"], whole["bootstraps"]);
        assert!((1.1..2.0).contains(&number(&two["speed_up"])) && number(&two["bytes_moved"]) > 0.0, "{two}");
        assert!(number(&two["critical_path_bootstraps"]) < number(&whole["bootstraps"]));
        assert!(number(&two["memory_bytes"][1]) < number(&alone["memory_bytes"][0]));
        assert!(number(&two["saturation_ranks"]) >= 2.0);
    }
    assert_eq!(column(&ranks["layers"]["curve"], "ranks"), serde_json::json!([1, 2, 3, 4, 5, 6]));
    assert_eq!(ranks["fewest_ranks"], 1);
    let page = String::from_utf8(sandbox.read("page.html")).unwrap();
    assert!(page.contains("Speed-up, against the ranks") && !page.contains("NaN"));

    let text = plan("--ranks 7 --rank-memory 1").stdout;
    assert!(text.contains("layers: more ranks than layers") && text.contains("no number of ranks"), "{text}");
    for wrong in ["--ranks 0", "--ranks 1025", "--rank-memory 8"] {
        assert_eq!(sandbox.run(&format!("plan --prompt-tokens 1 {wrong}")).code, Some(2), "{wrong}");
    }
}

#[test]
fn a_large_model_calibrates_in_less_memory_than_its_weights() {
    let plan = Sandbox::new().run("plan -m llama-3-70b --prompt-tokens 1 -n 1 --json").done().json();
    let [calibration, weights] =
        ["calibration_bytes", "weight_bytes"].map(|part| plan["memory"][part].as_u64().unwrap());
    assert!(2 * calibration < weights, "{}", plan["memory"]);
}

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_says_how_to_get_it() {
    Sandbox::new().refuses("run --eval-keys keys request -o response --split layers", &["--features mpi"]);
}
