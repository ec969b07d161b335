//! Prompts, models, options and machines that are refused.

use serde_json::json;

use crate::sandbox::{INSECURE, Sandbox};

#[test]
fn an_empty_or_unreadable_prompt() {
    let sandbox = Sandbox::new();
    sandbox.write("newline.txt", "\r\n");
    sandbox.write("latin1.txt", b"one\ncaf\xe9");
    sandbox.write("huge.txt", "word ".repeat(1 << 20));
    sandbox.refuses("generate ''", &["prompt is empty"]);
    sandbox.refuses("generate", &["prompt is empty"]);
    sandbox.refuses("generate -f newline.txt -m not/downloaded", &["prompt is empty"]);
    sandbox.refuses("generate -f missing.txt", &["missing.txt"]);
    sandbox.refuses("generate -f latin1.txt", &["line 2", "UTF-8"]);
    sandbox.refuses("generate -f huge.txt", &["longer than"]);
}

#[test]
fn a_job_beyond_the_context() {
    let sandbox = Sandbox::new();
    for mode in ["encrypted", "simulate", "plain"] {
        sandbox.refuses(&format!("generate ROMEO: -n 255 --mode {mode}"), &["context of 256"]);
    }
    sandbox.run("generate ROMEO: -n 254 --mode plain").done();
    sandbox.refuses(&format!("generate ROMEO: -n {}", usize::MAX), &["context of 256"]);
    sandbox.refuses("generate ROMEO: --context 5", &["context of 5"]);
    sandbox.refuses("generate ROMEO: --context 6 --system JULIET", &["context of 6"]);
    sandbox.refuses("manifest --context 257 -o manifest", &["context of 257", "3 to 256"]);
    sandbox.refuses("manifest --context 0 -o manifest", &["context of 0"]);
}

#[test]
fn what_encrypt_cannot_serve() {
    let sandbox = Sandbox::with_request();
    sandbox.write("prompt.txt", "ROMEO:");
    sandbox.refuses("encrypt --keys keys '' -o out", &["prompt is empty"]);
    sandbox.refuses("encrypt --keys keys ROMEO: -n 15 -o out", &["context of 16"]);
    sandbox.refuses("encrypt --keys nowhere ROMEO: -o out", &["secret.key", "cannot be read"]);
    sandbox.refuses("encrypt --keys keys ROMEO: -o nowhere/out", &["cannot be written"]);
    sandbox.refuses("encrypt --keys keys -f prompt.txt -o ./prompt.txt", &["holds the prompt"]);
}

#[test]
fn a_model_that_cannot_run() {
    let sandbox = Sandbox::new();
    sandbox.model("bert", |config| {
        *config = json!({ "model_type": "bert", "architectures": ["BertForMaskedLM"] })
    });
    sandbox.model("deeper", |config| config["n_layer"] = json!(9));
    for command in ["generate ROMEO:", "manifest -o manifest"] {
        sandbox.refuses(&format!("{command} -m ./nowhere"), &["unknown model"]);
        sandbox.refuses(&format!("{command} -m no/such-model"), &["no/such-model", "HF_HUB_OFFLINE"]);
        sandbox.refuses(&format!("{command} -m deeper --revision v2"), &["v2", "a folder"]);
        sandbox.refuses(&format!("{command} -m bert"), &["unsupported architecture"]);
        sandbox.refuses(&format!("{command} -m deeper"), &["missing tensor"]);
    }
    sandbox.refuses("generate ROMEO: --params home-made", &["unknown preset", "secure-128-v1"]);
}

#[cfg(target_os = "linux")]
#[test]
fn too_little_memory() {
    use crate::sandbox::{PROGRAM, Run};

    let sandbox = Sandbox::with_request();
    let run = format!("run {INSECURE} --eval-keys keys/eval.keys request -o response");
    for (limit, line, name) in [
        ("-v 1500000", "generate ROMEO:", "ulimit -v"),
        ("-d 1500000", "generate ROMEO:", "ulimit -d"),
        ("-v 1500000", "bench bootstrap", "ulimit -v"),
        ("-d 150000", &run, "ulimit -d"),
    ] {
        let script = format!("ulimit {limit} && exec \"$0\" {line} --threads 1");
        let limited = || Run::of(sandbox.command("sh").args(["-c", &script, PROGRAM]), b"");
        sandbox.refused(limited, &["too little memory", "needs about", "iB", name]);
    }
}

#[test]
fn with_json_an_error_is_json_too() {
    let sandbox = Sandbox::new();
    for (line, code, kind) in [
        ("generate x -n 999 --json", 1, "context"),
        ("--json inspect nowhere", 1, "file"),
        ("generate -f nowhere --json", 1, "file"),
        ("generate x --json --mode fast", 2, "usage"),
    ] {
        let run = sandbox.run(line);
        assert_eq!((run.code, &run.json()["error_kind"]), (Some(code), &json!(kind)));
        assert_eq!(run.stderr, format!("error: {}\n", run.json()["error"].as_str().unwrap()));
    }
    assert_eq!(sandbox.run("generate --mode fast -- --json").stdout, "");
}

#[test]
fn wrong_usage_has_its_own_exit_code() {
    let sandbox = Sandbox::new();
    for line in [
        "",
        "generate x -f file",
        "generate x -n 0",
        "generate x --threads 0",
        "generate x --mode fast",
        "generate x --revision main",
        "run request",
    ] {
        let run = sandbox.run(line);
        assert!(run.code == Some(2) && run.stdout.is_empty() && !run.stderr.is_empty(), "{line}: {run:?}");
    }
    assert!(sandbox.run("--help").done().stdout.contains("Exit codes"));
}

#[test]
fn a_kernel_that_does_not_exist_is_refused() {
    use crate::sandbox::{PROGRAM, Run};

    let sandbox = Sandbox::new();
    let run = |kernel: &str, line: &str| {
        Run::of(sandbox.command(PROGRAM).env("HUSHLOOP_KERNEL", kernel).args(line.split(' ')), b"")
    };
    for line in ["generate O", "bench bootstrap", "encrypt --keys keys O -o request"] {
        sandbox.refused(|| run("avx3", line), &["HUSHLOOP_KERNEL", "portable"]);
    }
    for kernel in ["portable", ""] {
        run(kernel, "generate O --mode plain").done();
    }
}
