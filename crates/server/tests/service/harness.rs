//! A running service, a worker that obeys the test, and callers.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hushloop_protocol::{CacheReader, JobHeader, Kind, Manifest, PublicParams, Reader, write_cache};
use hushloop_server::{Expert, Halt, Limits, Service, Settings, StartError, Stopper, Task};
use serde_json::Value;
use tempfile::TempDir;

use crate::files::{self, KEYS};

pub const TOKENS: [&str; 3] =
    ["first-token-of-a-client", "second-token-of-a-client", "token-of-the-operator"];
pub const TUS: (&str, &str) = ("Tus-Resumable", "1.0.0");
pub const PART: (&str, &str) = ("Content-Type", "application/offset+octet-stream");
pub const FILE: (&str, &str) = ("Content-Type", "application/octet-stream");
/// The estimate of every kept cache, which is more than any takes.
pub const CACHE_ESTIMATE: u64 = 1 << 20;

/// What the worker does next with the job in hand. It waits for each order.
pub enum Order {
    /// Publishes this as the result so far, with one token more.
    Token(&'static str),
    /// Writes the job's cache, if it keeps one.
    Cache,
    /// Reports that the disk is full, once.
    Pause,
    End(Result<(), Halt>),
    Panic,
}

pub struct Running {
    pub url: String,
    pub log: Arc<Mutex<String>>,
    pub orders: mpsc::Sender<Order>,
    stopper: Stopper,
    worker: Option<JoinHandle<()>>,
}

/// The folder that outlasts a service.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        fs::write(site.path("tokens"), format!("\u{feff}# clients\r\n{}\r\n\n  {}", TOKENS[0], TOKENS[1]))
            .unwrap();
        fs::write(site.path("operators"), TOKENS[2]).unwrap();
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn settings(&self, limits: Limits) -> Settings {
        let [api_key_file, metrics_key_file] = ["tokens", "operators"].map(|name| Some(self.path(name)));
        Settings { port: 0, api_key_file, metrics_key_file, limits, ..Settings::default() }
    }

    pub fn start(&self) -> Running {
        self.start_with(&self.settings(Limits::default()), files::public_params()).unwrap()
    }

    pub fn start_with(&self, settings: &Settings, public: PublicParams) -> Result<Running, StartError> {
        self.offer(settings, files::manifest(public))
    }

    pub fn offer(&self, settings: &Settings, manifest: Manifest) -> Result<Running, StartError> {
        let service = Service::start(manifest, |_| {}, Box::new(Script), &self.path("data"), settings)?;
        let (url, stopper, log) = (service.url().into(), service.stopper(), Arc::<Mutex<String>>::default());
        let ((orders, script), lines) = (mpsc::channel(), log.clone());
        let worker = thread::spawn(move || {
            service.work(&mut |task| obey(task, &script), &mut |line| {
                *lines.lock().unwrap() += &format!("{line}\n")
            });
        });
        Ok(Running { url, log, orders, stopper, worker: Some(worker) })
    }

    /// The names in a subfolder of the data folder.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path("data").join(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Whether any file of the data folder, apart from keys, holds `text`.
    pub fn holds(&self, text: &str) -> bool {
        let holds = |path: &Path| {
            fs::read(path)
                .is_ok_and(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes()))
        };
        let in_folder =
            |folder| self.names(folder).iter().any(|name| holds(&self.path("data").join(folder).join(name)));
        ["", "uploads", "jobs"].into_iter().any(in_folder)
    }
}

struct Script;

impl Expert for Script {
    fn vet(&self, job: &JobHeader) -> Result<(), String> {
        if job.prefix[0] == 0 { Ok(()) } else { Err("a foreign prefix".into()) }
    }

    fn seconds(&self, job: &JobHeader) -> Option<f64> {
        Some(60.0 * job.new_tokens as f64)
    }

    fn cache_bytes(&self, _: &JobHeader) -> Result<u64, String> {
        Ok(CACHE_ESTIMATE)
    }
}

/// A job of six tokens never fits in memory.
fn obey(task: &mut Task, script: &mpsc::Receiver<Order>) -> Result<(), Halt> {
    let request = Reader::open(task.request()).map_err(|error| Halt::Failed(error.to_string()))?;
    let job = request.header::<JobHeader>(Kind::Request).unwrap();
    if job.new_tokens == 6 {
        return Err(Halt::Waits("memory".into()));
    }
    assert!(task.keys().is_file());
    assert_eq!(task.cache().is_some(), job.keep);
    let cached = task.earlier_cache().map(|path| CacheReader::new(Reader::open(path).unwrap()).unwrap());
    assert_eq!(
        cached.and_then(|cache| cache.job().request_id),
        job.after.as_ref().map(|after| after.request_id)
    );
    task.started()?;
    let mut done = fs::read(task.checkpoint()).map_or(0, |marks| marks.len());
    loop {
        task.progress(0.25, 90.0)?;
        match script.recv_timeout(Duration::from_millis(10)) {
            Ok(Order::Token(text)) => {
                done += 1;
                fs::write(task.checkpoint(), "x".repeat(done)).unwrap();
                fs::write(task.response(), text).unwrap();
                task.saved(done)?;
            }
            Ok(Order::Cache) => {
                if let Some(path) = task.cache() {
                    write_cache(fs::File::create(path).unwrap(), &job, b"{}", |_| Ok(())).unwrap();
                }
            }
            Ok(Order::Pause) => task.pause(&"no space left")?,
            Ok(Order::End(outcome)) => return outcome,
            Ok(Order::Panic) => panic!("as ordered"),
            Err(_) => {}
        }
    }
}

impl Running {
    pub fn caller(&self, number: usize) -> Caller {
        self.caller_with(Some(TOKENS[number]))
    }

    pub fn caller_with(&self, token: Option<&'static str>) -> Caller {
        Caller { url: self.url.clone(), token }
    }

    pub fn order(&self, order: Order) {
        self.orders.send(order).unwrap();
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    /// Sends the head of a request of the first client, and leaves the connection open.
    pub fn begin(&self, line: &str, headers: &[(&str, &str)]) -> TcpStream {
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut stream = self.connect();
        write!(
            stream,
            "{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n{headers}\r\n",
            TOKENS[0]
        )
        .unwrap();
        stream
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stopper.stop();
        self.worker.take().unwrap().join().unwrap();
    }
}

pub struct Caller {
    url: String,
    token: Option<&'static str>,
}

#[derive(Debug, PartialEq)]
pub struct Reply {
    pub status: u16,
    /// All but the date, and `connection`, which depends on how much of a refused body has arrived.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Caller {
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        let mut request = ureq::request(method, &format!("{}{path}", self.url));
        request = headers.iter().fold(request, |request, (name, value)| request.set(name, value));
        request = self
            .token
            .iter()
            .fold(request, |request, token| request.set("Authorization", &format!("Bearer {token}")));
        let response = ureq::OrAnyStatus::or_any_status(request.send_bytes(body)).unwrap();
        let names =
            response.headers_names().into_iter().filter(|name| name != "date" && name != "connection");
        let headers = names.map(|name| (name.clone(), response.header(&name).unwrap().into())).collect();
        let (status, mut body) = (response.status(), Vec::new());
        response.into_reader().read_to_end(&mut body).unwrap();
        Reply { status, headers, body: String::from_utf8_lossy(&body).into() }
    }

    pub fn call(&self, method: &str, path: &str) -> Reply {
        self.send(method, path, &[TUS], b"")
    }

    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path).ok(200).json()
    }

    pub fn create(&self, length: usize) -> Reply {
        self.send("POST", "/v1/uploads", &[TUS, ("Upload-Length", &length.to_string())], b"")
    }

    /// The path of a new upload of [`KEYS`].
    pub fn new_upload(&self) -> String {
        self.create(KEYS.len()).ok(201).header("location").into()
    }

    pub fn append(&self, upload: &str, offset: usize, part: &[u8]) -> Reply {
        self.send("PATCH", upload, &[TUS, PART, ("Upload-Offset", &offset.to_string())], part)
    }

    pub fn offset(&self, upload: &str) -> usize {
        self.call("HEAD", upload).ok(200).header("upload-offset").parse().unwrap()
    }

    /// Uploads [`KEYS`], and returns their path.
    pub fn store_keys(&self) -> String {
        self.append(&self.new_upload(), 0, &KEYS).ok(204);
        format!("/v1/keys/{}", blake3::hash(&KEYS))
    }

    pub fn submit(&self, request: &[u8]) -> Reply {
        self.send("POST", "/v1/jobs", &[FILE], request)
    }

    /// The path of a new job.
    pub fn new_job(&self, new_tokens: usize) -> String {
        self.queue(&files::job(new_tokens))
    }

    /// The same for any header.
    #[track_caller]
    pub fn queue(&self, job: &JobHeader) -> String {
        let job = self.submit(&files::request(job)).ok(200).json();
        format!("/v1/jobs/{}", job["id"].as_str().unwrap())
    }

    #[track_caller]
    pub fn until(&self, job: &str, field: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        eventually(|| self.get(job)[field] == value);
        self.get(job)
    }
}

impl Reply {
    #[track_caller]
    pub fn ok(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Self {
        let error = &self.json()["error"];
        assert_eq!((self.status, error["code"].as_str()), (status, Some(code)), "{self:?}");
        assert!(error["message"].is_string() && error["type"].is_string() && error.get("param").is_some());
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        &self.headers.iter().find(|header| header.0 == name).unwrap_or_else(|| panic!("{name} in {self:?}")).1
    }

    /// The one response on a connection that the server then closes.
    pub fn last_on(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), headers: Vec::new(), body: body.into() }
    }
}

/// The deadline only keeps a failure from hanging.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never came true");
        thread::sleep(Duration::from_millis(10));
    }
}
