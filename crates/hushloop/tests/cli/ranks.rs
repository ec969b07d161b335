//! `plan --ranks`, and `run --split`. With the feature `mpi`, these need Open MPI's `mpirun`.

use serde_json::Value;

use crate::sandbox::{Sandbox, column};

#[test]
fn a_plan_for_ranks_adds_up() {
    let sandbox = Sandbox::new();
    let plan = |more| sandbox.run(&format!("plan -m nanogpt --prompt-tokens 191 -n 1 {more}")).done();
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

#[cfg(feature = "mpi")]
mod mpi {
    use std::process::{Command, Stdio};
    use std::sync::LazyLock;
    use std::time::Duration;
    use std::{fs, thread};

    use super::*;
    use crate::sandbox::{INSECURE, PROGRAM, Run, bundled};

    const PROMPT: &str =
        "First Citizen:\nBefore we proceed any further, hear me speak.\n\nAll:\nSpeak, speak.\n";

    /// A model of three layers, keys, two requests, and one process's responses to them.
    struct Fixture {
        sandbox: Sandbox,
        steps: Value,
    }

    static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| {
        let sandbox = Sandbox::lasting("ranks");
        sandbox.model("model", |config| config["n_layer"] = 3.into());
        sandbox.write("model/model.safetensors", with_third_layer(&bundled("model.safetensors")));
        sandbox.run(&format!("manifest {INSECURE} -m model --context 64 -o manifest")).done();
        sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
        sandbox.run_with("encrypt --keys keys -n 2 -o request", &[PROMPT], b"").done();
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
            tensor["data_offsets"] = serde_json::json!([data.len(), data.len() + end - start]);
            data.extend_from_within(start..end);
            header.insert(name.replace("h.1.", "h.2."), tensor);
        }
        let header = serde_json::to_vec(&header).unwrap();
        [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()
    }

    /// Narrow groups give the softmax barriers of more than one bootstrap.
    fn job(response: &str) -> String {
        format!(
            "run {INSECURE} -m model --eval-keys keys/eval.keys request -o {response} --group-width 8 --json"
        )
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
        let run = mpirun(
            &FIXTURE.sandbox,
            &format!("-n {ranks} hushloop {} --split {split} {more}", job(&response)),
        );
        let run = run.done();
        assert_as_alone(&run, &response);
        let reports = run.json()["ranks"].clone();
        let (each, requests) = (counts(&reports, "bootstraps"), 1 + more.matches("--also").count() as u64);
        assert_eq!(
            each.iter().sum::<u64>(),
            requests * counts(&FIXTURE.steps, "bootstraps").iter().sum::<u64>()
        );
        assert!(each.len() == ranks && each[1] > 0, "{reports}");
        reports
    }

    #[test]
    fn barriers_give_the_response_of_one_process_and_workers_hold_no_model() {
        for ranks in [2, 3] {
            let reports = shared("barriers", ranks, "");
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

    #[test]
    fn a_killed_rank_ends_the_job_and_the_same_command_resumes_it() {
        let sandbox = &FIXTURE.sandbox;
        sandbox.write("noting", "echo $$ >\"pid-$OMPI_COMM_WORLD_RANK\"\nexec \"$@\"\n");
        let line = format!("-n 3 sh noting hushloop {} --split layers", job("resumed"));
        let mut first =
            launcher(sandbox, "mpirun", &line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        // The last pass but one chooses the first token, which must then travel again.
        let saved = || fs::read(sandbox.path("resumed.checkpoint")).unwrap_or_default();
        while !saved().windows(15).take(4096).any(|text| text == b"\"tokens_done\":1") {
            assert!(first.try_wait().unwrap().is_none(), "no checkpoint was seen");
            thread::sleep(Duration::from_millis(50));
        }
        assert!(sandbox.command("sh").args(["-c", "kill -KILL $(cat pid-1)"]).status().unwrap().success());
        let ended = first.wait_with_output().unwrap();
        assert!(
            !ended.status.success() && String::from_utf8_lossy(&ended.stderr).contains("rank 1"),
            "{ended:?}"
        );
        assert!(!sandbox.path("resumed").exists());

        let second = mpirun(sandbox, &line).done();
        assert!(second.stderr.contains("with 1 of 2 tokens done"), "{second:?}");
        assert_as_alone(&second, "resumed");
    }

    #[test]
    fn workers_that_only_bootstrap_load_fewer_keys_and_no_table_keys() {
        let sandbox = &FIXTURE.sandbox;
        sandbox.run("encrypt --keys keys R -n 1 -o short").done();
        let job = |response| job(response).replace("request", "short") + " --schemes tfhe";
        sandbox.run(&job("short-alone")).done();
        let run = mpirun(sandbox, &format!("-n 2 hushloop {} --split barriers", job("short-shared"))).done();
        assert!(sandbox.read("short-shared") == sandbox.read("short-alone"));
        // The keys for tables are a seventieth of all, and those that only rotate a twentieth.
        let keys = counts(&run.json()["ranks"], "key_bytes");
        assert!(
            20 * keys[1] < 19 * keys[0] && counts(&run.json()["ranks"], "sent_bytes")[1] > 1 << 16,
            "{run:?}"
        );
    }

    #[test]
    fn a_sampled_batch_gets_the_response_of_one_process() {
        let sandbox = &FIXTURE.sandbox;
        sandbox.write("prompts", "\"R\"\n\"O me\"\n");
        sandbox.run("encrypt --keys keys --prompts prompts -n 1 --temperature 1 -o batch").done();
        let job = |response| job(response).replace("request", "batch");
        sandbox.run(&job("batch-alone")).done();
        for split in ["barriers", "layers"] {
            mpirun(sandbox, &format!("-n 2 hushloop {} --split {split}", job("batch-shared"))).done();
            assert!(sandbox.read("batch-shared") == sandbox.read("batch-alone"), "{split}");
            fs::remove_file(sandbox.path("batch-shared")).unwrap();
        }
    }

    #[test]
    fn ranks_that_do_not_belong_together_are_refused_before_any_work() {
        let sandbox = &FIXTURE.sandbox;
        sandbox.run(&format!("keygen {INSECURE} manifest -o other")).done();
        sandbox.run("encrypt --keys keys R -n 1 -o another").done();
        sandbox.run("encrypt --keys keys R -n 1 --temperature 1 -o warm").done();
        sandbox.write("cut.keys", &sandbox.read("keys/eval.keys")[..1 << 22]);
        let own = format!("hushloop {} --split layers", job("refused"));
        let second = |old, new| format!("-n 1 {own} : -n 1 {}", own.replace(old, new));
        let cases = [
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
}
