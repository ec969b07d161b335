//! A `serve` process that can be killed and started again, and a link to it that can be cut.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::sandbox::{INSECURE, PROGRAM, Run, Sandbox};

pub struct Host {
    /// Holds the folder `data`, the log and no secret.
    pub sandbox: Sandbox,
    pub url: String,
    /// That of its next start.
    pub context: Option<usize>,
    pub options: String,
    process: Option<Child>,
}

impl Host {
    pub fn new(options: &str) -> Self {
        Self::within(Sandbox::new(), options, "")
    }

    /// `limits` are shell commands that run before the program.
    pub fn within(sandbox: Sandbox, options: &str, limits: &str) -> Self {
        let mut host =
            Self { sandbox, url: "any:0".into(), context: Some(16), options: options.into(), process: None };
        host.restart_under(limits);
        host
    }

    /// Sends SIGKILL, and starts again on the same port.
    pub fn restart(&mut self) {
        self.restart_under("");
    }

    pub fn restart_under(&mut self, limits: &str) {
        self.kill();
        let (port, seen) = (self.url.rsplit(':').next().unwrap(), self.log().len());
        let context = self.context.map(|positions| format!("--context {positions}")).unwrap_or_default();
        let line = format!(
            "{limits}\nexec \"$0\" serve {INSECURE} {context} --data data --port {port} {}",
            self.options
        );
        let log = File::options().append(true).create(true).open(self.sandbox.path("log")).unwrap();
        let mut command = self.sandbox.command("sh");
        self.process =
            Some(command.args(["-c", &line, PROGRAM]).stdin(Stdio::null()).stderr(log).spawn().unwrap());
        self.url = eventually(|| {
            let log = self.log();
            assert!(!log[seen..].contains("error: "), "{log}");
            Some(log[seen..].split_once("Listening on ")?.1.split_once('\n')?.0.into())
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.sandbox.path("log")).unwrap_or_default()
    }

    /// The passes that the job has begun, in order.
    pub fn passes(&self, id: &str) -> Vec<usize> {
        let number =
            |line: &str| line.split_once(id)?.1.strip_prefix(": pass ")?.split_once(' ')?.0.parse().ok();
        self.log().lines().filter_map(number).collect()
    }

    /// The name and the size of each file in a subfolder of `data`.
    pub fn files(&self, folder: &str) -> Vec<(String, u64)> {
        let entries = fs::read_dir(self.sandbox.path("data").join(folder)).unwrap().map(Result::unwrap);
        entries
            .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?.len())))
            .collect()
    }

    pub fn call(&self, method: &str, path: &str) -> Value {
        let response = ureq::request(method, &format!("{}{path}", self.url)).call().unwrap();
        serde_json::from_reader(response.into_reader()).unwrap()
    }

    pub fn job(&self, id: &str) -> Value {
        self.call("GET", &format!("/v1/jobs/{id}"))
    }

    /// A client's command line for this server, with the key folder `keys`.
    pub fn line(&self, command: &str, rest: &str) -> String {
        client_line(&self.url, command, rest)
    }

    /// Returns the job's id.
    #[track_caller]
    pub fn submit(&self, client: &Sandbox, rest: &str) -> String {
        id_of(client.run(&self.line("submit", rest)))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

impl Sandbox {
    /// Runs the program with the words of `line`, and with no proxy but those among `variables`.
    pub fn run_in(&self, variables: &[(&str, &str)], line: &str) -> Run {
        let mut command = self.command(PROGRAM);
        for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        Run::of(command.envs(variables.iter().copied()).args(line.split_whitespace()), b"")
    }
}

pub fn client_line(url: &str, command: &str, rest: &str) -> String {
    format!("{command} --server {url} --keys keys {} {rest}", if command == "submit" { INSECURE } else { "" })
}

#[track_caller]
pub fn id_of(submission: Run) -> String {
    submission.done().stdout.strip_suffix('\n').unwrap().into()
}

/// The ids and statuses that `job` must give.
pub fn plain_tokens(sandbox: &Sandbox, job: &str) -> Value {
    let plain = sandbox.run(&format!("generate --mode plain --json {job}")).done().json();
    let token = |token: &Value| serde_json::json!({ "id": token["id"], "status": "ok" });
    plain["tokens"].as_array().unwrap().iter().map(token).collect()
}

/// The deadline only keeps a failure from hanging.
#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(600), "it never came true");
        thread::sleep(Duration::from_millis(2) + start.elapsed().min(Duration::from_secs(2)) / 100);
    }
}

#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    eventually(|| holds().then_some(()));
}

/// A proxy that cuts each connection once it has carried `up` bytes to the server or `down` bytes back.
/// Returns its URL, and the count of all bytes that went up.
pub fn bad_link(host: &Host, up: u64, down: u64) -> (String, Arc<AtomicU64>) {
    let (listener, sent) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicU64>::default());
    let (url, total) = (format!("http://{}", listener.local_addr().unwrap()), sent.clone());
    let address = host.url.trim_start_matches("http://").to_owned();
    let pump = |from: &TcpStream, to: &TcpStream, most: u64, total: Arc<AtomicU64>| {
        let (from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        thread::spawn(move || {
            let mut source = (&from).take(most);
            let _ = io::copy(&mut source, &mut to);
            total.fetch_add(most - source.limit(), Ordering::Relaxed);
            let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
        });
    };
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let server = TcpStream::connect(&address).unwrap();
            pump(&client, &server, up, total.clone());
            pump(&server, &client, down, Arc::default());
        }
    });
    (url, sent)
}
