//! Table lookups, and the choice between them and CKKS.

use serde_json::Value;

use crate::sandbox::{INSECURE, Sandbox, column};

fn rows(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[test]
#[ignore = "slow"]
fn slow_every_scheme_gives_the_plain_tokens_at_the_planned_counts() {
    let sandbox = Sandbox::new();
    let plain = sandbox.run("generate ROMEO: -n 2 --mode plain --json").done().json();
    let tokens = rows(&plain["prompt_ids"]).len();
    for options in ["--schemes tfhe --pad-to 4", "--schemes ckks --placement rule --no-padding"] {
        let plan = sandbox
            .run(&format!("plan --prompt-tokens {tokens} -n 2 {options} {INSECURE} --json"))
            .done()
            .json();
        let run = sandbox.run(&format!("generate ROMEO: -n 2 {options} {INSECURE} --json")).done().json();
        assert_eq!(column(&run["tokens"], "id"), column(&plain["tokens"], "id"), "{options}");
        assert_eq!(column(&run["tokens"], "status"), column(&plain["tokens"], "status"), "{options}");
        for count in ["bootstraps", "lookups"] {
            assert_eq!(column(&run["steps"], count), column(&plan["steps"], count), "{options}");
        }
        assert_eq!(plan["lookups"] == 0, options.contains("ckks"));
    }
}

#[test]
#[ignore = "slow"]
fn slow_the_plan_shows_each_choice_with_both_costs_and_takes_the_lower() {
    let sandbox = Sandbox::new();
    let plan = |options: &str| {
        sandbox
            .run(&format!("plan -m nanogpt --prompt-tokens 8 --no-padding -n 2 --json {options}"))
            .done()
            .json()
    };
    let table_seconds =
        |plan: &Value| plan["estimated_seconds"].as_f64().unwrap() / plan["time_scale"].as_f64().unwrap();
    let auto = plan("--schemes auto");
    for other in ["--schemes ckks", "--schemes tfhe", "--schemes auto --placement rule"] {
        assert!(table_seconds(&auto) <= table_seconds(&plan(other)) * (1.0 + 1e-9), "{other}");
    }
    assert!(rows(&auto["choices"]).len() > 12);
    for choice in rows(&auto["choices"]) {
        let [ckks, tfhe] = ["ckks_seconds", "tfhe_seconds"].map(|cost| choice[cost].as_f64().unwrap());
        assert!(if choice["scheme"] == "tfhe" { tfhe <= ckks } else { ckks <= tfhe }, "{choice}");
    }
    assert_eq!(column(&auto["keys"], "dimension"), serde_json::json!([65536, 16384, 4096, 2048, 840]));
    assert!(rows(&auto["keys"]).iter().all(|key| key["secure"] == true));
    assert_eq!(rows(&plan("--schemes ckks")["keys"]).len(), 2);
}

#[test]
#[ignore = "slow"]
fn slow_keys_without_tables_serve_every_run_but_one_that_insists_on_them() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("manifest {INSECURE} --schemes ckks --context 16 -o manifest")).done();
    sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
    sandbox.run("encrypt --keys keys ROMEO: -n 1 --no-padding -o request").done();
    assert_eq!(sandbox.run("inspect keys/eval.keys --json").done().json()["tables"], false);
    let run = format!("run {INSECURE} --eval-keys keys/eval.keys request -o response --json");
    sandbox.refuses(&format!("{run} --schemes tfhe"), &["have none", "--schemes auto"]);
    assert_eq!(sandbox.run(&run).done().json()["steps"][0]["lookups"], 0);
    let plain = sandbox.run("generate ROMEO: -n 1 --mode plain").done();
    for file in ["manifest", "keys/eval.keys", "request", "response"] {
        assert_eq!(sandbox.run(&format!("inspect {file} --json")).done().json()["tables"], false, "{file}");
    }
    assert_eq!(sandbox.run("decrypt --keys keys response").done().stdout, plain.stdout);
}
