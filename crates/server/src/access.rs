//! Who is calling. Only hashes of tokens are kept.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Settings, StartError};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_TOKEN_BYTES: usize = 1024;

/// Whose keys and jobs a call sees. It is derived from the token, so it outlasts restarts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Owner(pub String);

pub(crate) enum Caller {
    Client(Owner),
    /// Sees the metrics of all clients, and nothing else.
    Operator,
}

pub(crate) struct Access {
    /// Empty if no token is asked for.
    clients: Vec<blake3::Hash>,
    operators: Vec<blake3::Hash>,
}

/// Whether `text` can travel as a bearer token.
pub fn is_token(text: &str) -> bool {
    (1..=MAX_TOKEN_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

impl Access {
    pub fn new(settings: &Settings) -> Result<Self, StartError> {
        let read = |path: Option<&Path>| match path {
            Some(path) => File::open(path)
                .map_err(|error| error.to_string())
                .and_then(read_tokens)
                .map_err(|reason| StartError::Tokens(path.into(), reason)),
            None => Ok(Vec::new()),
        };
        Ok(Self {
            clients: read(settings.api_key_file.as_deref())?,
            operators: read(settings.metrics_key_file.as_deref())?,
        })
    }

    pub fn is_open(&self) -> bool {
        self.clients.is_empty()
    }

    pub fn caller(&self, token: Option<&str>) -> Option<Caller> {
        if self.is_open() {
            return Some(Caller::Client(Owner("local".into())));
        }
        let offered = hash(token?);
        // Hashes compare in constant time, and the fold visits them all.
        let among = |known: &[blake3::Hash]| known.iter().fold(false, |found, one| found | (*one == offered));
        match (among(&self.clients), among(&self.operators)) {
            (true, _) => Some(Caller::Client(Owner(offered.to_hex()[..32].into()))),
            (false, operator) => operator.then_some(Caller::Operator),
        }
    }
}

fn hash(token: &str) -> blake3::Hash {
    blake3::derive_key("hushloop bearer token 1", token.as_bytes()).into()
}

/// The hashes of the tokens in a token file, or why it cannot be used.
pub fn read_tokens(file: impl Read) -> Result<Vec<blake3::Hash>, String> {
    let mut text = String::new();
    let read = file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text);
    if read.map_err(|error| error.to_string())? as u64 > MAX_FILE_BYTES {
        return Err("it is over 1 MiB".into());
    }
    let mut tokens = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)) {
        if is_token(line) && !line.starts_with('#') {
            tokens.push(hash(line));
        } else if !line.is_empty() && !line.starts_with('#') {
            return Err(format!("line {number} is not a token"));
        }
    }
    if tokens.is_empty() { Err("it holds no token".into()) } else { Ok(tokens) }
}
