//! A hub on the loopback interface that serves one model.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use hushloop_model::{Hub, Model, ModelError};
use serde_json::json;
use tempfile::TempDir;

use crate::checkpoint::Files;

pub const ID: &str = "owner/tiny";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// Every answer has this status and error code.
    Refuse(u16, &'static str),
    HangUp,
    Silence,
    /// The connection drops halfway through the weights.
    Cut,
    /// Only the answer to a HEAD request names the commit and the ETag.
    TerseMirror,
    /// No answer has an error code.
    BareMirror,
    /// This many more requests get this status, with a `Retry-After` of so many seconds.
    Overloaded {
        requests: usize,
        status: u16,
        seconds: u64,
    },
    /// A request with a token gets this status.
    RefuseToken(u16),
}

#[derive(Debug)]
pub struct Request {
    pub path: String,
    pub first_byte: usize,
    pub authorization: Option<String>,
}

pub struct State {
    pub fault: Option<Fault>,
    pub requests: Vec<Request>,
    /// The commit of each branch and tag.
    pub refs: BTreeMap<String, String>,
    /// The files of each commit.
    pub commits: BTreeMap<String, Files>,
    /// Replaces every file's own.
    pub etag: Option<String>,
    /// The address of another mock, which large files are redirected to.
    pub storage: Option<String>,
}

impl State {
    /// Adds a commit, and moves a branch to it.
    pub fn push(&mut self, branch: &str, commit: &str, files: Files) {
        self.refs.insert(branch.into(), commit.into());
        self.commits.insert(commit.into(), files);
    }

    /// The commit and the files of a revision, as an address spells it.
    fn resolve(&self, revision: &str) -> Option<(String, Files)> {
        let (revision, _) = url::form_urlencoded::parse(revision.as_bytes()).next()?;
        let commit = self.refs.get(&*revision).map_or(&*revision, String::as_str);
        Some((commit.into(), self.commits.get(commit)?.clone()))
    }
}

pub struct MockHub {
    /// The client's settings, which a test may change.
    pub hub: Hub,
    pub home: TempDir,
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl MockHub {
    pub fn start(files: Files) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let home = TempDir::new().unwrap();
        let hub = Hub::from_variables(&|name| match name {
            "HF_HOME" => Some(home.path().into()),
            "HF_ENDPOINT" => Some(format!("{address}/").into()),
            _ => None,
        });
        let hub = Hub { backoff: Duration::from_millis(1), ..hub };
        let state = Arc::new(Mutex::new(State {
            fault: None,
            requests: Vec::new(),
            refs: [("main".into(), COMMIT.into())].into(),
            commits: [(COMMIT.into(), files)].into(),
            etag: None,
            storage: None,
        }));
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A client may leave without reading its answer.
                let _ = serve(&stream, &shared);
            }
        });
        Self { hub, home, address, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The model's folder in the client's cache.
    pub fn folder(&self) -> PathBuf {
        self.hub.cache.join("models--owner--tiny")
    }

    pub fn load(&self) -> Result<Model, ModelError> {
        Model::load_with(Some(ID), &self.hub, &|_| {})
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |prefix: &str| head.iter().find_map(|line| line.strip_prefix(prefix));
    let path = header("GET ").or(header("HEAD ")).and_then(|line| line.split(' ').next()).unwrap_or_default();
    let (first, last) = header("Range: bytes=").and_then(|range| range.split_once('-')).unwrap_or_default();
    let first_byte = first.parse().unwrap_or(0);
    let authorization = header("Authorization: ").map(str::to_owned);
    // Both the hub's addresses and the storage's end in a revision and, except for a listing, a file.
    let stored = path.strip_prefix("/storage/");
    let listed = path.strip_prefix(&format!("/api/models/{ID}"));
    let listed = listed.map(|rest| rest.strip_prefix("/revision/").unwrap_or("main"));
    let file = stored.or(path.strip_prefix(&format!("/{ID}/resolve/"))).and_then(|rest| rest.split_once('/'));
    let revision = listed.or(file.map(|(revision, _)| revision));
    let (fault, found, etag, storage) = {
        let mut state = state.lock().unwrap();
        state.requests.push(Request { path: path.into(), first_byte, authorization });
        let fault = state.fault;
        if let Some(Fault::Overloaded { requests, .. }) = &mut state.fault {
            *requests = requests.saturating_sub(1);
        }
        let found = revision.and_then(|revision| state.resolve(revision));
        (fault, found, state.etag.clone(), state.storage.clone().unwrap_or_default())
    };
    let mut answer = |status: u16, headers: &str, length: usize, body: &[u8]| {
        write!(
            stream,
            "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
        )?;
        stream.write_all(if header("HEAD ").is_some() { &[] } else { body })
    };

    match fault {
        Some(Fault::Refuse(status, code)) => {
            return answer(status, &format!("X-Error-Code: {code}\r\n"), 0, &[]);
        }
        Some(Fault::HangUp) => return Ok(()),
        Some(Fault::Silence) => return io::copy(&mut reader, &mut io::sink()).map(drop),
        Some(Fault::Overloaded { requests: 1.., status, seconds }) => {
            return answer(status, &format!("Retry-After: {seconds}\r\n"), 0, &[]);
        }
        Some(Fault::RefuseToken(status)) if header("Authorization: ").is_some() => {
            return answer(status, "", 0, &[]);
        }
        _ => {}
    }
    let code = |code| {
        if fault == Some(Fault::BareMirror) { String::new() } else { format!("X-Error-Code: {code}\r\n") }
    };
    let Some((commit, files)) = found else {
        return answer(
            404,
            &code(if revision.is_some() { "RevisionNotFound" } else { "RepoNotFound" }),
            0,
            &[],
        );
    };
    let Some((_, name)) = file else {
        let siblings: Vec<_> = files.keys().map(|name| json!({"rfilename": name})).collect();
        let listing = json!({"sha": commit, "siblings": siblings}).to_string();
        return answer(200, "", listing.len(), listing.as_bytes());
    };
    let Some(bytes) = files.get(name) else { return answer(404, &code("EntryNotFound"), 0, &[]) };
    let etag = etag.unwrap_or(blake3::hash(bytes).to_string());
    let identity = format!("X-Repo-Commit: {commit}\r\nETag: \"{etag}\"\r\n");
    let terse = fault == Some(Fault::TerseMirror) && header("GET ").is_some();
    let identity = if terse { String::new() } else { identity };
    // Like the real hub, this one redirects requests for large files.
    if name.ends_with(".safetensors") && stored.is_none() {
        return answer(302, &format!("{identity}Location: {storage}/storage/{commit}/{name}\r\n"), 0, &[]);
    }
    let last = last.parse().unwrap_or(bytes.len() - 1);
    let part = &bytes[first_byte..=last];
    let cut = fault == Some(Fault::Cut) && stored.is_some() && part.len() > 1;
    let headers = format!("{identity}Content-Range: bytes {first_byte}-{last}/{}\r\n", bytes.len());
    answer(
        if first.is_empty() { 200 } else { 206 },
        &headers,
        part.len(),
        if cut { &part[..part.len() / 2] } else { part },
    )
}
