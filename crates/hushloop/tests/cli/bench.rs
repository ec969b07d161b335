//! The benchmarks. No test reads a time as more than a number.

use serde_json::{Value, json};

use crate::sandbox::{INSECURE, PROGRAM, Run, Sandbox, column};

fn bench(line: &str) -> Value {
    Sandbox::new().run(&format!("bench {line} {INSECURE} --json")).done().json()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn sum(rows: &Value, field: &str) -> f64 {
    rows.as_array().unwrap().iter().map(|row| number(&row[field])).sum()
}

#[test]
fn a_bootstrap_keeps_what_the_preset_promises() {
    let report = bench("bootstrap --threads 1");
    assert_eq!([&report["slots"], &report["levels_left"], &report["threads"]], [2048, 17, 1]);
    assert!((16.0..19.0).contains(&number(&report["worst_bits"])), "{report}");
}

#[test]
#[ignore = "slow"]
fn slow_lookups_reach_their_bits_far_above_a_single_table() {
    for (line, least) in [
        ("reciprocal --range=0.01:10", 12.5),
        ("reciprocal --range=-100:-0.01", 12.5),
        ("inv-sqrt --range=0.01:100", 12.5),
        ("silu --range -20:20", 15.5),
        ("gelu --range=-20:20 --bits 19", 19.0),
    ] {
        let report = bench(&format!("lookup --batch 100 --function {line}"));
        let [bits, single] = ["bits", "single_table_bits"].map(|field| number(&report[field]));
        assert!(bits >= least && bits >= single + 5.0, "{line}: {report}");
        // Index noise can carry the input nearest the pole to the range's end. That alone errs by 95, or 6 in the mean.
        assert!(single > if line.starts_with("reciprocal") { -4.0 } else { 0.0 }, "{line}: {report}");
        assert!(number(&report["windows"]) > 1.0, "{report}");
    }
}

#[test]
fn bad_input_is_refused_before_any_key_is_made() {
    let sandbox = Sandbox::new();
    for (line, causes) in [
        ("lookup --function silu --range=1:1", &["empty", "lower first"][..]),
        ("lookup --function silu --range=2:1", &["reversed"]),
        ("lookup --function silu --range=nan:1", &["finite"]),
        ("lookup --function silu --range=0:inf", &["finite"]),
        ("lookup --function reciprocal --range=-1:2", &["pole", "wholly"]),
        ("lookup --function inv-sqrt --range=-2:-1", &["above 0"]),
        ("lookup --function inv-sqrt --range=1e-9:10", &["too near", "16777216"]),
        ("lookup --function silu --range=-1e300:1e300", &["too large", "65536"]),
        ("lookup --function silu --range=1:1.000000001", &["too narrow", "0.0001"]),
        ("lookup --function gelu --range=-20:-10", &["magnitude", "between"]),
        ("lookup --function silu --range=-20:20 --bits 4000000000", &["out of reach", "at most 20"]),
        ("lookup --function silu --range=-20:20 --batch 0", &["1 to 256"]),
        ("functions --range=-1:1", &["pole"]),
        ("functions --levels 0:18", &["0 to 17"]),
        ("functions --levels 0:17", &["Goldschmidt", "start higher"]),
        ("softmax --entries 1000", &["power of two", "32768"]),
        ("softmax --range=-1000:1000", &["at most 512"]),
        ("norm --range=0:1", &["above 0"]),
        ("step --context 2", &["from 3 to"]),
        ("step --context 100000", &["from 3 to"]),
        ("model --text missing", &["missing"]),
    ] {
        sandbox.refuses(&format!("bench {line}"), causes);
    }
    assert_eq!(sandbox.run("bench lookup --function silu --range=7").code, Some(2));
}

#[cfg(target_os = "linux")]
#[test]
fn too_little_memory_is_refused() {
    let sandbox = Sandbox::new();
    for line in ["lookup --function silu --range=-1:1", "step"] {
        let script = format!("ulimit -v 1500000 && exec \"$0\" bench {line} --threads 1");
        let limited = || Run::of(sandbox.command("sh").args(["-c", &script, PROGRAM]), b"");
        sandbox.refused(limited, &["too little memory"]);
    }
}

#[test]
fn a_segmented_table_is_compared_with_a_single_one_and_with_ckks() {
    let report = bench("functions --function reciprocal,inv-sqrt,gelu --range=0.01:10");
    let cases = report["rows"].as_array().unwrap().chunks(3);
    assert_eq!(cases.len(), 3);
    for (rows, rival) in cases.zip(["Goldschmidt", "Goldschmidt", "Chebyshev"]) {
        assert_eq!(column(&json!(rows), "form"), json!(["segmented table", "single table", rival]));
        assert_eq!(column(&json!(rows), "lookups"), json!([1, 1, 0]));
        let [segmented, single, ckks] = [0, 1, 2].map(|at| number(&rows[at]["bits"]));
        assert!(segmented > 12.5 && ckks > 12.5 && single < segmented - 5.0, "{rows:?}");
    }
}

#[test]
#[ignore = "slow"]
fn slow_a_wide_softmax_reaches_sixteen_bits_in_both_forms() {
    let rows = &bench("softmax --range=-128:128")["rows"];
    assert_eq!(column(rows, "form"), json!(["hybrid", "all-CKKS", "all-table"]));
    assert_eq!(column(rows, "projected"), json!([false, false, true]));
    assert!(
        number(&rows[0]["lookups"]) > 0.0 && rows[1]["lookups"] == 0 && number(&rows[2]["lookups"]) > 2048.0
    );
    for row in [&rows[0], &rows[1]] {
        assert!(number(&row["bits"]) >= 16.0 && number(&row["worst_input_bits"]) >= 12.0, "{row}");
    }
}

#[test]
fn norms_are_accurate_at_both_ends_of_their_range() {
    let report = bench("norm --range=0.01:100 --entries 256 --levels 17:0");
    let cases = report["rows"].as_array().unwrap().chunks(3);
    assert_eq!(cases.len(), 2);
    for rows in cases {
        let [hybrid, ckks, single] = [0, 1, 2].map(|at| number(&rows[at]["worst_input_bits"]));
        assert!(hybrid > 9.0 && ckks > 9.0 && single < hybrid - 3.0, "{rows:?}");
    }
}

#[test]
fn a_comparison_prints_a_table_with_the_paper_beside_it() {
    let text =
        Sandbox::new().run(&format!("bench softmax --range=-2:2 --entries 8 {INSECURE}")).done().stdout;
    assert!(
        ["Bootstraps", "all-CKKS", "2.2-4.8", "insecure-test"].iter().all(|part| text.contains(part)),
        "{text}"
    );
    assert!(!text.contains("projected"), "{text}");
}

#[test]
#[ignore = "slow"]
fn slow_a_step_takes_what_its_plan_says_and_accounts_for_all_of_it() {
    let sandbox = Sandbox::new();
    for options in ["--schemes tfhe --threads 1", "--without cache"] {
        let run = |line: &str| sandbox.run(&format!("{line} {options} {INSECURE} --json")).done().json();
        let (report, plan) =
            (run("bench step --context 19"), run("plan --start-token --prompt-tokens 17 --no-padding -n 2"));
        for field in ["context", "bootstraps", "lookups"] {
            assert_eq!(report[field], plan["steps"][1][field], "{field} with {options}");
        }
        assert_eq!(sum(&report["stages"], "bootstraps"), number(&report["bootstraps"]));
        let kernels = column(&report["kernels"], "name");
        let ran = |name: &str| kernels.as_array().unwrap().contains(&json!(name));
        assert!(ran("NTT") && ran("external product") == (report["lookups"] != 0), "{kernels}");
    }
}

#[test]
fn a_prefill_is_padded_and_takes_what_its_plan_says() {
    let sandbox = Sandbox::new();
    let run = |line: &str| sandbox.run(&format!("{line} --prompt-tokens 3 {INSECURE} --json")).done().json();
    let (report, plan) = (run("bench prefill"), run("plan -n 2"));
    assert_eq!([&report["prompt_tokens"], &report["padded"]], [&json!(32), &json!(true)]);
    for field in ["context", "bootstraps", "lookups"] {
        assert_eq!(report[field], plan["steps"][0][field], "{field}");
    }
    assert_eq!(sum(&report["stages"], "bootstraps"), number(&report["bootstraps"]));
    assert!(column(&report["kernels"], "name").as_array().unwrap().contains(&json!("NTT")), "{report}");
    sandbox.refuses("bench prefill --prompt-tokens 255", &["context of 256"]);
    sandbox.refuses("bench prefill --pad-to 8", &["--pad-to at least 32"]);
}

#[test]
#[ignore = "slow"]
fn slow_a_model_is_planned_under_each_scheme_and_scored_with_each_table() {
    let sandbox = Sandbox::new();
    sandbox.write("text", "ROMEO:\nWhat light is this, that breaks upon the window of my lady's chamber?\n");
    let line = format!("bench model --text text --window 12 --context 9 {INSECURE}");
    let report = sandbox.run(&format!("{line} --json")).done().json();
    let [auto, ckks, tfhe] = [0, 1, 2].map(|at| &report["steps"][at]);
    assert!(ckks["lookups"] == 0 && number(&tfhe["lookups"]) > 0.0, "{report}");
    assert!(number(&ckks["ratio"]).min(number(&tfhe["ratio"])) > 0.999, "{report}");
    let plan =
        format!("plan --start-token --prompt-tokens 7 --no-padding -n 2 --schemes auto {INSECURE} --json");
    assert_eq!(auto["bootstraps"], sandbox.run(&plan).done().json()["steps"][1]["bootstraps"]);
    let [segmented, single] = [0, 1].map(|at| &report["perplexities"][at]);
    assert!(
        number(&segmented["increase"]).abs() < 0.01 && segmented["out_of_range_windows"] == 0,
        "{report}"
    );
    assert_ne!(segmented["simulated_perplexity"], single["simulated_perplexity"]);
    sandbox.refuses(&format!("{line} --windows 99"), &["too few"]);
    sandbox.refuses(&line.replace("context 9", "context 9999"), &["from 3 to"]);
}
