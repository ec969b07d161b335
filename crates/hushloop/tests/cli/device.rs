//! `--device`. With the feature `opencl`, these need an OpenCL device, such as PoCL's.

use crate::sandbox::{INSECURE, PROGRAM, Run, Sandbox};

/// Every command that computes on a device. None gets as far as its other arguments.
const COMMANDS: [&str; 9] = [
    "generate ROMEO: -m absent/model",
    "run --eval-keys absent absent -o response",
    "serve --data data --port 0",
    "bench bootstrap",
    "bench kernels",
    "bench lookup --function silu --range=-4:4",
    "bench norm",
    "bench prefill -m absent/model",
    "bench step -m absent/model",
];

fn run_under(sandbox: &Sandbox, variable: (&str, &str), line: &str) -> Run {
    Run::of(sandbox.command(PROGRAM).env(variable.0, variable.1).args(line.split_whitespace()), b"")
}

#[test]
fn a_device_that_cannot_be_used_is_refused_before_any_work() {
    let sandbox = Sandbox::new();
    // Each variable hides the driver's devices, where there is a driver.
    let cases = [
        ("cuda", cfg!(feature = "cuda"), ("CUDA_VISIBLE_DEVICES", "-1"), "CUDA"),
        ("opencl", cfg!(feature = "opencl"), ("OCL_ICD_VENDORS", "/nonexistent"), "OpenCL finds no device"),
    ];
    for (device, is_built, variable, cause) in cases {
        let cause = if is_built { cause.into() } else { format!("--features {device}") };
        for command in COMMANDS {
            let line = format!("{command} --device {device}");
            sandbox.refused(|| run_under(&sandbox, variable, &line), &[&cause, "--device cpu"]);
        }
    }
}

#[test]
fn names_and_modes_are_checked() {
    let sandbox = Sandbox::new();
    for name in ["gpu", "cuda:", "cuda:x", "opencl:-1", "cpu:0"] {
        let run = sandbox.run(&format!("generate ROMEO: --device {name}"));
        assert!(run.code == Some(2) && run.stderr.contains("cpu, cuda or opencl"), "{run:?}");
    }
    sandbox.refuses("generate ROMEO: --mode simulate --device cuda", &["--device", "no effect"]);
    sandbox.refuses("bench kernels", &["--device cuda"]);
    sandbox.run("generate ROMEO: --mode plain --device cpu").done();
    assert!(
        sandbox.run(&format!("bench bootstrap {INSECURE} --device cpu --json")).json()["launches"].is_null()
    );
}

#[test]
fn a_plan_gives_the_memory_of_a_device_that_is_not_here() {
    let sandbox = Sandbox::new();
    let plan = |more| {
        run_under(
            &sandbox,
            ("CUDA_VISIBLE_DEVICES", "-1"),
            &format!("plan -m nanogpt --prompt-tokens 2 -n 1 {more}"),
        )
    };
    let [cpu, cuda] = ["--json", "--json --device cuda"].map(|more| plan(more).done().json());
    let parts =
        ["key_bytes", "weight_bytes", "ciphertext_bytes"].map(|part| cpu["memory"][part].as_u64().unwrap());
    // Only the CPU keeps keys in fewer bytes.
    let keys = hushloop_params::Preset::secure_default().device_evaluator_bytes();
    assert!(keys > parts[0] && cuda["device_memory_bytes"] == keys + parts[1] + parts[2], "{cuda}");
    assert!(cpu["device_memory_bytes"].is_null() && cuda["device_obstacle"].is_string());
    assert!(cuda["peak_memory_bytes"].as_u64().unwrap() < parts[0]);
    let text = plan("--device cuda").done().stdout;
    assert!(text.contains("of device memory") && text.contains("The times are the CPU's"), "{text}");
}

#[cfg(feature = "opencl")]
mod opencl {
    use super::*;
    use crate::sandbox::column;

    #[test]
    fn a_generation_with_lookups_gives_the_tokens_of_the_cpu() {
        let sandbox = Sandbox::new();
        sandbox.write("prompts", "\"ROMEO:\"\n\"R\"\n");
        let job = format!(
            "generate --prompts prompts -n 1 --no-padding {INSECURE} --schemes tfhe --verify --json --device"
        );
        let [cpu, device] = ["cpu", "opencl"].map(|device| sandbox.run(&format!("{job} {device}")).done());
        let (expected, got) = (cpu.json(), device.json());
        assert_eq!(column(&got["results"], "tokens"), column(&expected["results"], "tokens"));
        assert!(
            got["results"]
                .as_array()
                .unwrap()
                .iter()
                .all(|result| result["verification"]["agreement"] == 1.0)
        );
        assert!(got["steps"][0]["lookups"].as_u64().unwrap() > 0);
        assert!(device.stderr.contains("Computing on opencl:") && !cpu.stderr.contains("Computing on"));

        let used =
            device.stderr.split("The job used ").nth(1).and_then(|rest| rest.split('%').next()).unwrap();
        assert!((75..=100).contains(&used.parse::<u32>().unwrap()), "{device:?}");
    }

    #[test]
    fn a_job_that_was_begun_on_the_cpu_ends_on_the_device_with_the_same_response() {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("manifest {INSECURE} --schemes ckks --context 8 -o manifest")).done();
        sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
        sandbox.run("encrypt --keys keys R -n 2 --pad-to 2 -o request").done();
        let job = format!("run {INSECURE} --eval-keys keys/eval.keys request -o");
        let mut first = sandbox.start(&format!("{job} expected"));
        // The link keeps the checkpoint that the job removes at its end.
        while std::fs::hard_link(sandbox.path("expected.checkpoint"), sandbox.path("got.checkpoint")).is_err()
        {
            assert!(first.try_wait().unwrap().is_none(), "no checkpoint was seen");
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        assert!(first.wait().unwrap().success());
        let second = sandbox.run(&format!("{job} got --device opencl")).done();
        assert!(second.stderr.contains("with 1 of 2 tokens done"), "{second:?}");
        assert!(sandbox.read("got") == sandbox.read("expected"));
    }

    #[test]
    fn a_lookup_benchmark_has_the_precision_of_the_cpu() {
        let line =
            format!("bench lookup --function silu --range=-4:4 --batch 256 {INSECURE} --json --device");
        let [cpu, device] =
            ["cpu", "opencl"].map(|device| Sandbox::new().run(&format!("{line} {device}")).done().json());
        assert_eq!(device["kernel"], "opencl");
        assert!(
            (device["bits"].as_f64().unwrap() - cpu["bits"].as_f64().unwrap()).abs() < 1.5,
            "{device} {cpu}"
        );
    }

    #[test]
    fn a_step_is_timed_on_the_device_by_stage() {
        let (sandbox, line) = (Sandbox::new(), format!("bench step --context 3 {INSECURE} --json --device"));
        let [cpu, device] =
            ["cpu", "opencl"].map(|device| sandbox.run(&format!("{line} {device}")).done().json());
        assert_eq!(column(&device["stages"], "bootstraps"), column(&cpu["stages"], "bootstraps"));
        assert!(device["kernel"] == "opencl" && device["kernels"] == serde_json::json!([]), "{device}");
    }

    #[test]
    fn a_missing_or_small_device_is_refused() {
        let sandbox = Sandbox::new();
        sandbox.refuses("bench bootstrap --device opencl:4096", &["no OpenCL device 4096"]);
        // No device holds the weights of this one.
        let line = "generate a -m random:qwen2.5-72b --device opencl";
        sandbox.refuses(line, &["too little device memory", "GiB free", "No job of this model would fit"]);
    }
}
