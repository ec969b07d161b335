//! A scratch folder in which the program runs, with no network. All share their calibrations, unless a test is about those.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_hushloop");
pub const INSECURE: &str = "--params insecure-test";

/// Each released request, and the options with which `generate` asks for the same.
pub const RELEASED_JOBS: [(&str, &str); 2] = [
    ("request-v1", "--start-token ROMEO: -n 2"),
    ("request-v2", "--start-token --prompts released-prompts -n 1 --temperature 1 --seed 3"),
];

/// Its folder, and that of its calibrations.
pub struct Sandbox(TempDir, PathBuf);

/// The calibrations that this build of the program has made for any test. Those of earlier builds are removed.
fn shared_cache() -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let all = Path::new(env!("CARGO_TARGET_TMPDIR")).join("calibrations");
        let built = fs::metadata(PROGRAM).unwrap().modified().unwrap().duration_since(UNIX_EPOCH).unwrap();
        let own = all.join(built.as_nanos().to_string());
        if !own.exists() {
            fs::remove_dir_all(all).ok();
            fs::create_dir_all(&own).unwrap();
        }
        own
    });
    FOLDER.clone()
}

#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), shared_cache())
    }

    /// Keeps its calibrations to itself, in the folder `cache`.
    pub fn with_own_cache(self) -> Self {
        let cache = self.path("cache");
        Self(self.0, cache)
    }

    pub fn cache(&self) -> &Path {
        &self.1
    }

    /// For a static, which is never dropped. The next run of the tests clears it.
    #[cfg(feature = "mpi")]
    pub fn lasting(name: &str) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::remove_dir_all(&folder).ok();
        fs::create_dir_all(&folder).unwrap();
        Self(tempfile::tempdir_in(folder).unwrap(), shared_cache())
    }

    /// With `manifest` for 16 positions, the key folder `keys`, and `request` for two tokens after `ROMEO:`, which is not padded.
    pub fn with_request() -> Self {
        let sandbox = Self::new();
        sandbox.run(&format!("manifest {INSECURE} --schemes ckks --context 16 -o manifest")).done();
        sandbox.run(&format!("keygen {INSECURE} manifest -o keys")).done();
        sandbox.run("encrypt --keys keys ROMEO: -n 2 --no-padding -o request").done();
        sandbox
    }

    /// With files that the first release wrote for the bundled model: the key folder `keys`, which lacks `eval.keys`, and
    /// the requests `request-v1` and `request-v2`. [`RELEASED_JOBS`] says what they ask for.
    pub fn with_released_files() -> Self {
        let (sandbox, folder) =
            (Self::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/released"));
        for name in ["keys/manifest", "keys/secret.key", "request-v1", "request-v2"] {
            sandbox.write(name, fs::read(folder.join(name.trim_start_matches("keys/"))).unwrap());
        }
        sandbox.write("released-prompts", "\"O\"\n\"ROMEO:\"\n");
        sandbox
    }

    /// With `manifest` and the key folder `keys`, for the model and the context that `options` name.
    pub fn make_keys(&self, options: &str) {
        self.run(&format!("manifest {INSECURE} --schemes ckks {options} -o manifest")).done();
        self.run(&format!("keygen {INSECURE} manifest -o keys")).done();
    }

    /// What `line` prints with `--json`.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).done().json()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Copies the bundled model into the folder `name`, with `edit` applied to its configuration.
    pub fn model(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        for file in ["tokenizer.json", "model.safetensors"] {
            self.write(&format!("{name}/{file}"), bundled(file));
        }
        let mut config = serde_json::from_slice(&bundled("config.json")).unwrap();
        edit(&mut config);
        self.write(&format!("{name}/config.json"), config.to_string());
    }

    /// Writes the folder `wide`. With no position embeddings and some very short token vectors, its first norm's
    /// variance spans too wide a range for a polynomial.
    pub fn model_that_needs_tables(&self) {
        self.model("wide", |_| {});
        let mut file = self.read("wide/model.safetensors");
        let start = 8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
        let header: Value = serde_json::from_slice(&file[8..start]).unwrap();
        let bytes_of = |name: &str| {
            let tensor = header.as_object().unwrap().iter().find(|(full, _)| full.ends_with(name)).unwrap().1;
            let [from, to] = [0, 1].map(|end| start + tensor["data_offsets"][end].as_u64().unwrap() as usize);
            from..to
        };
        file[bytes_of("wpe.weight")].fill(0);
        for row in file[bytes_of("wte.weight")].chunks_mut(2 * 128).skip(1).step_by(4) {
            // The high byte of a half has the sign and then five bits of exponent, so this divides by 64.
            row.iter_mut()
                .skip(1)
                .step_by(2)
                .for_each(|high| *high = *high & 0x80 | (*high & 0x7f).saturating_sub(6 << 2));
        }
        self.write("wide/model.safetensors", file);
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env("HUSHLOOP_CACHE", self.cache());
        command
            .env("HF_HUB_CACHE", self.path("hub"))
            .env("HF_HUB_OFFLINE", "1")
            .env_remove("HUSHLOOP_PASSPHRASE");
        command
    }

    /// Runs the program with the words of `line`. The word `''` is an empty argument.
    pub fn run(&self, line: &str) -> Run {
        self.run_with(line, &[], b"")
    }

    /// Starts the program, and drops what it prints.
    #[cfg(feature = "opencl")]
    pub fn start(&self, line: &str) -> std::process::Child {
        let mut command = self.command(PROGRAM);
        command.args(line.split_whitespace()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    pub fn run_with(&self, line: &str, more: &[&str], stdin: &[u8]) -> Run {
        let is_shared = !self.cache().starts_with(self.0.path());
        assert!(
            !(is_shared && line.starts_with("calibrate") && !line.contains("--help")),
            "it needs its own cache"
        );
        let words = line.split_whitespace().map(|word| if word == "''" { "" } else { word });
        Run::of(self.command(PROGRAM).args(words).args(more), stdin)
    }

    /// Asserts that `line` fails with one message that has all of `causes`, before any long work, and
    /// leaves no file.
    #[track_caller]
    pub fn refuses(&self, line: &str, causes: &[&str]) {
        self.refused(|| self.run(line), causes);
    }

    #[track_caller]
    pub fn refused(&self, run: impl FnOnce() -> Run, causes: &[&str]) {
        let before = files(self.0.path());
        let run = run();
        // Only checking a file may take long enough to report progress.
        let lines: Vec<_> = run.stderr.lines().filter(|line| !line.starts_with("Checking")).collect();
        assert_eq!(run.code, Some(1), "{run:?}");
        assert!(run.stdout.is_empty() || run.json()["error"].is_string(), "{run:?}");
        assert!(lines.len() == 1 && lines[0].starts_with("error: "), "{run:?}");
        assert!(causes.iter().all(|cause| lines[0].contains(cause)), "{causes:?} in {run:?}");
        assert_eq!(files(self.0.path()), before, "{run:?}");
    }
}

impl Run {
    pub fn of(command: &mut Command, stdin: &[u8]) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The program may leave without reading it.
        let _ = child.stdin.take().unwrap().write_all(stdin);
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn done(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

pub fn bundled(file: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../model/bundled").join(file)).unwrap()
}

/// One field of each object in an array.
pub fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// The ids of each answer in a result, be it of one prompt or of a batch. All tokens must be `ok`.
#[track_caller]
pub fn sound_ids(result: &Value) -> Vec<Value> {
    let answers = result["results"].as_array().map_or(std::slice::from_ref(result), Vec::as_slice);
    let mut tokens = answers.iter().flat_map(|answer| answer["tokens"].as_array().unwrap());
    assert!(tokens.all(|token| token["status"] == "ok"), "{result}");
    answers.iter().map(|answer| column(&answer["tokens"], "id")).collect()
}

/// Asserts that a scored result is `ok`, and that its probabilities are within 0.01 of `expected`.
#[track_caller]
pub fn assert_probabilities(result: &Value, expected: &Value) {
    let numbers =
        |list: &Value| Vec::from_iter(list.as_array().unwrap().iter().map(|own| own.as_f64().unwrap()));
    let (found, expected) = (numbers(&column(&result["choices"], "probability")), numbers(expected));
    let are_close =
        found.len() == expected.len() && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 0.01);
    assert!(result["status"] == "ok" && are_close, "{result} against {expected:?}");
}

/// Every path under `folder`, with its size.
fn files(folder: &Path) -> BTreeSet<(PathBuf, u64)> {
    let mut found = BTreeSet::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(files(&path));
            found.insert((path, 0));
        } else {
            found.insert((path.clone(), path.metadata().unwrap().len()));
        }
    }
    found
}
