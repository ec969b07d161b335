//! `run --split`, under Open MPI's `mpirun`.

use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::models;
use crate::sandbox::{INSECURE, PROGRAM, Run, Sandbox, bundled};

const PROMPT: &str = "First Citizen:\nBefore we proceed any further, hear me speak.\n\nAll:\nSpeak, speak.\n";

/// A model of three layers, keys, two requests, and one process's responses to them.
struct Fixture {
    sandbox: Sandbox,
    steps: Value,
}

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| {
    let sandbox = Sandbox::lasting("ranks");
    sandbox.model("model", |config| config["n_layer"] = 3.into());
    sandbox.write("model/model.safetensors", with_third_layer(&bundled("model.safetensors")));
    sandbox.run(&format!("manifest {INSECURE} -m model --schemes auto --context 64 -o manifest")).done();
    sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
    sandbox.run_with("encrypt --keys keys -n 2 --pad-to 36 -o request", &[PROMPT], b"").done();
    let steps = sandbox.run(&job("expected")).done().json()["steps"].clone();
    Fixture { sandbox, steps }
});

/// The third layer is a copy of the second.
fn with_third_layer(file: &[u8]) -> Vec<u8> {
    let (header, data) = file[8..].split_at(u64::from_le_bytes(file[..8].try_into().unwrap()) as usize);
    let (mut header, mut data): (serde_json::Map<_, _>, _) =
        (serde_json::from_slice(header).unwrap(), data.to_vec());
    for (name, mut tensor) in header.clone().into_iter().filter(|(name, _)| name.contains("h.1.")) {
        let [start, end] = [0, 1].map(|at| tensor["data_offsets"][at].as_u64().unwrap() as usize);
        tensor["data_offsets"] = json!([data.len(), data.len() + end - start]);
        data.extend_from_within(start..end);
        header.insert(name.replace("h.1.", "h.2."), tensor);
    }
    let header = serde_json::to_vec(&header).unwrap();
    [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()
}

/// Narrow groups give the softmax barriers of more than one bootstrap.
fn job(response: &str) -> String {
    format!("run {INSECURE} -m model --eval-keys keys/eval.keys request -o {response} --group-width 8 --json")
}

/// In `line`, the word `hushloop` is the program.
fn launcher(sandbox: &Sandbox, program: &str, line: &str) -> Command {
    let mut command = sandbox.command(program);
    command.envs(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|name| (name, "1")));
    command.env("OMPI_MCA_rmaps_base_oversubscribe", "1").env("RAYON_NUM_THREADS", "1");
    command.env("OMPI_MCA_hwloc_base_binding_policy", "none");
    command.args(line.split_whitespace().map(|word| if word == "hushloop" { PROGRAM } else { word }));
    command
}

fn mpirun(sandbox: &Sandbox, line: &str) -> Run {
    Run::of(&mut launcher(sandbox, "mpirun", line), b"")
}

fn counts(rows: &Value, field: &str) -> Vec<u64> {
    rows.as_array().unwrap().iter().map(|row| row[field].as_u64().unwrap()).collect()
}

/// Whether rank 1 loaded the keys that only rotate. They are a twentieth of all, and those for tables a seventieth.
fn takes_attention(reports: &Value) -> bool {
    let keys = counts(reports, "key_bytes");
    20 * keys[1] >= 19 * keys[0]
}

/// The arithmetic is exact, so the response is one process's byte for byte.
#[track_caller]
fn assert_as_alone(run: &Run, response: &str) {
    let Fixture { sandbox, steps } = &*FIXTURE;
    for field in ["bootstraps", "lookups"] {
        assert_eq!(counts(&run.json()["steps"], field), counts(steps, field), "{field}");
    }
    assert!(sandbox.read(response) == sandbox.read("expected"), "{response} differs");
    let names = fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!{ names }.any(|name| name.to_string_lossy().starts_with(&format!("{response}.checkpoint"))));
}

/// Gives each rank's report.
fn shared(split: &str, ranks: usize, more: &str) -> Value {
    let response = format!("{split}-{ranks}");
    let run =
        mpirun(&FIXTURE.sandbox, &format!("-n {ranks} hushloop {} --split {split} {more}", job(&response)));
    let run = run.done();
    assert_as_alone(&run, &response);
    let reports = run.json()["ranks"].clone();
    let (each, requests) = (counts(&reports, "bootstraps"), 1 + more.matches("--also").count() as u64);
    assert_eq!(each.iter().sum::<u64>(), requests * counts(&FIXTURE.steps, "bootstraps").iter().sum::<u64>());
    assert!(each.len() == ranks && each[1] > 0, "{reports}");
    reports
}

#[test]
fn barriers_give_the_response_of_one_process_and_workers_hold_no_model() {
    for ranks in [2, 3] {
        let reports = shared("barriers", ranks, "");
        assert!(takes_attention(&reports), "{reports}");
        for field in ["weight_bytes", "cache_bytes"] {
            let held = counts(&reports, field);
            assert!(held[0] > 0 && held[1..].iter().all(|&bytes| bytes == 0), "{reports}");
        }
    }
}

#[test]
fn two_ranks_of_layers_take_two_requests_and_hold_only_their_own() {
    let reports = shared("layers", 2, "--also request second");
    assert!(FIXTURE.sandbox.read("second") == FIXTURE.sandbox.read("expected"));
    let [weights, cache] = ["weight_bytes", "cache_bytes"].map(|field| counts(&reports, field));
    // Three caches cannot be halved.
    let held = [0, 1].map(|rank| weights[rank] + cache[rank]);
    assert!(cache.iter().all(|&bytes| bytes > 0), "{reports}");
    assert!(held.iter().all(|own| 3 * own <= 2 * (held[0] + held[1])), "{reports}");
    // The embedding and the head, and twelve squares of the width in each layer.
    assert_eq!(weights.iter().sum::<u64>(), 4 * (2 * 1024 * 128 + 3 * 12 * 128 * 128));
}

/// Starts the job, and kills rank 1 once the first token is saved. Gives the launcher's arguments.
fn interrupted(split: &str, ranks: usize, response: &str) -> String {
    let sandbox = &FIXTURE.sandbox;
    let noting = format!("echo $$ >\"pid-{response}-$OMPI_COMM_WORLD_RANK\"\nexec \"$@\"\n");
    sandbox.write(&format!("noting-{response}"), noting);
    let line = format!("-n {ranks} sh noting-{response} hushloop {} --split {split}", job(response));
    let mut first =
        launcher(sandbox, "mpirun", &line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    // The last pass but one chooses the first token, which must then travel again.
    let saved = || fs::read(sandbox.path(&format!("{response}.checkpoint"))).unwrap_or_default();
    while !saved().windows(15).take(4096).any(|text| text == b"\"tokens_done\":1") {
        assert!(first.try_wait().unwrap().is_none(), "no checkpoint was seen");
        thread::sleep(Duration::from_millis(50));
    }
    let kill = format!("kill -KILL $(cat pid-{response}-1)");
    assert!(sandbox.command("sh").args(["-c", &kill]).status().unwrap().success());
    let ended = first.wait_with_output().unwrap();
    assert!(
        !ended.status.success() && String::from_utf8_lossy(&ended.stderr).contains("rank 1"),
        "{ended:?}"
    );
    assert!(!sandbox.path(response).exists());
    line
}

#[test]
fn a_killed_rank_ends_the_job_and_the_same_command_resumes_it() {
    let second = mpirun(&FIXTURE.sandbox, &interrupted("layers", 3, "resumed")).done();
    assert!(second.stderr.contains("with 1 of 2 tokens done"), "{second:?}");
    assert_as_alone(&second, "resumed");
}

#[test]
fn a_checkpoint_of_barriers_suits_any_number_of_ranks_or_none() {
    let sandbox = &FIXTURE.sandbox;
    let line = interrupted("barriers", 2, "regrown");
    sandbox.write("shrunk.checkpoint", sandbox.read("regrown.checkpoint"));
    let runs = [
        (mpirun(sandbox, &line.replacen("-n 2", "-n 3", 1)), "regrown"),
        (sandbox.run(&job("shrunk")), "shrunk"),
    ];
    for (run, response) in runs {
        assert!(run.stderr.contains("with 1 of 2 tokens done"), "{run:?}");
        assert_as_alone(&run.done(), response);
    }
}

#[test]
fn rotary_and_shared_heads_under_a_window_get_the_response_of_one_process() {
    let (sandbox, config) =
        (Sandbox::new(), json!({"model_type": "mistral", "head_dim": 16, "sliding_window": 21}));
    let (folder, _) = models::llama(config);
    std::os::unix::fs::symlink(folder.path(), sandbox.path("model")).unwrap();
    sandbox.run(&format!("manifest {INSECURE} -m model --schemes auto --context 64 -o manifest")).done();
    sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
    sandbox.run_with("encrypt --keys keys -n 2 --pad-to 36 -o request", &[PROMPT], b"").done();
    sandbox.run(&job("alone")).done();
    for split in ["barriers", "layers"] {
        let run = mpirun(&sandbox, &format!("-n 2 hushloop {} --split {split}", job(split))).done();
        assert!(takes_attention(&run.json()["ranks"]), "{run:?}");
        assert!(sandbox.read(split) == sandbox.read("alone"), "{split}");
    }
}

#[test]
fn workers_that_only_bootstrap_load_fewer_keys_and_no_lut_keys() {
    let sandbox = &FIXTURE.sandbox;
    sandbox.run("encrypt --keys keys R -n 1 --no-padding -o short").done();
    let job = |response| job(response).replace("request", "short") + " --schemes tfhe";
    sandbox.run(&job("short-alone")).done();
    let run = mpirun(sandbox, &format!("-n 2 hushloop {} --split barriers", job("short-shared"))).done();
    assert!(sandbox.read("short-shared") == sandbox.read("short-alone"));
    let reports = &run.json()["ranks"];
    assert!(!takes_attention(reports) && counts(reports, "sent_bytes")[1] > 1 << 16, "{run:?}");
}

#[test]
fn a_sampled_batch_gets_the_response_of_one_process() {
    let sandbox = &FIXTURE.sandbox;
    // At the full width of a group, this is long enough for scores in several parts.
    sandbox.write("prompts", "\"R\"\n\"Before we proceed any further, hear me speak.\"\n");
    sandbox.run("encrypt --keys keys --prompts prompts -n 1 --temperature 1 --no-padding -o batch").done();
    let job = |response| job(response).replace("request", "batch").replace("--group-width 8", "");
    sandbox.run(&job("batch-alone")).done();
    for split in ["barriers", "layers"] {
        let run = mpirun(sandbox, &format!("-n 2 hushloop {} --split {split}", job("batch-shared"))).done();
        assert!(takes_attention(&run.json()["ranks"]), "{run:?}");
        assert!(sandbox.read("batch-shared") == sandbox.read("batch-alone"), "{split}");
        fs::remove_file(sandbox.path("batch-shared")).unwrap();
    }
}

/// The program, with another number for its protocol.
fn write_other_version(sandbox: &Sandbox, name: &str) {
    let (mut program, version) =
        (fs::read(PROGRAM).unwrap(), concat!(env!("CARGO_PKG_VERSION"), ", protocol "));
    let at = program.windows(version.len()).position(|text| text == version.as_bytes()).unwrap();
    program[at + version.len()] ^= 1;
    sandbox.write(name, program);
    fs::set_permissions(sandbox.path(name), fs::metadata(PROGRAM).unwrap().permissions()).unwrap();
}

#[test]
fn ranks_that_do_not_belong_together_are_refused_before_any_work() {
    let sandbox = &FIXTURE.sandbox;
    sandbox.run(&format!("keygen {INSECURE} manifest -o other")).done();
    sandbox.run("encrypt --keys keys R -n 1 -o another").done();
    sandbox.run("encrypt --keys keys R -n 1 --temperature 1 -o warm").done();
    sandbox.write("cut.keys", &sandbox.read("keys/eval.keys")[..1 << 22]);
    write_other_version(sandbox, "later");
    let own = format!("hushloop {} --split layers", job("refused"));
    let second = |old, new| format!("-n 1 {own} : -n 1 {}", own.replace(old, new));
    let cases = [
        (second("hushloop", "./later"), "rank 1 and rank 0 differ in their version"),
        (second("-m model", ""), "rank 1 and rank 0 differ in their model"),
        (second("keys/eval", "other/eval"), "differ in their evaluation keys"),
        (second("request", "another"), "differ in their requests"),
        (second("--split layers", "--split barriers"), "differ in their options"),
        (second("request", "absent"), "on rank 1: absent cannot be read"),
        (second("keys/eval.keys", "cut.keys"), "on rank 1: cut.keys"),
        (format!("-n 4 {own}"), "4 ranks cannot share 3 layers"),
        (format!("-n 2 {own} --also another ./refused"), "named for two responses"),
        (format!("-n 2 {own} --also warm refused-too"), "warm differs from the first request"),
    ];
    for (line, cause) in cases {
        let run = mpirun(sandbox, &line);
        assert!(run.code == Some(1) && run.stderr.matches("error: ").count() == 1, "{line}: {run:?}");
        assert!(run.stderr.contains(cause) && !run.stderr.contains("Planned"), "{line}: {run:?}");
    }
    let foreign = Run::of(launcher(sandbox, "env", &own).env("PMI_SIZE", "2"), b"");
    assert!(foreign.code == Some(1) && foreign.stderr.contains("sees only this one"), "{foreign:?}");
    assert!(!sandbox.path("refused").exists());
}

#[test]
#[ignore = "needs root, to make two network namespaces"]
fn a_job_crosses_tcp_between_two_hosts() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/two_hosts.sh");
    let line = format!("hushloop {} --split layers", job("distant"));
    let run = Run::of(&mut launcher(&FIXTURE.sandbox, script, &line), b"").done();
    assert_as_alone(&run, "distant");
    let crossed: u64 = run.stderr.lines().last().unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!(crossed >= counts(&run.json()["ranks"], "sent_bytes").iter().sum(), "{run:?}");
}
