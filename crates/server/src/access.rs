//! Who is calling. Only hashes of tokens are kept.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use hushloop_protocol::wire::is_token;

use crate::owner::Owner;
use crate::{Settings, StartError, log};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 64;

pub(crate) enum Caller {
    Client(Owner),
    /// Sees the metrics of all clients, and nothing else.
    Operator,
}

pub(crate) struct Access {
    /// Empty if no token is asked for.
    clients: Vec<Credential>,
    operators: Vec<Credential>,
}

/// One line of a token file.
pub struct Credential {
    line: usize,
    hash: blake3::Hash,
    name: Option<String>,
}

impl Credential {
    fn owner(&self) -> Owner {
        Owner(self.name.clone().unwrap_or_else(|| self.hash.to_hex()[..32].into()))
    }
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
        let among = |known: &[Credential]| {
            known
                .iter()
                .fold(None, |found, one| if one.hash == offered { Some(one) } else { found })
                .map(Credential::owner)
        };
        among(&self.clients).map(Caller::Client).or(among(&self.operators).map(|_| Caller::Operator))
    }

    /// Lines for the log that tell which id stands for each token without a name.
    pub fn introductions(&self) -> impl Iterator<Item = String> {
        let nameless = self.clients.iter().filter(|client| client.name.is_none());
        nameless.map(|client| {
            log::line(Some(&client.owner()), format_args!("has line {} of the token file", client.line))
        })
    }
}

/// A name becomes part of a file's, on disks that may ignore case.
fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
}

fn hash(token: &str) -> blake3::Hash {
    blake3::derive_key("hushloop bearer token 1", token.as_bytes()).into()
}

/// The lines of a token file, `TOKEN` or `TOKEN client=NAME`, or why it cannot be used.
pub fn read_tokens(file: impl Read) -> Result<Vec<Credential>, String> {
    let mut text = String::new();
    let read = file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text);
    if read.map_err(|error| error.to_string())? as u64 > MAX_FILE_BYTES {
        return Err("it is over 1 MiB".into());
    }
    let (mut tokens, mut names) = (Vec::new(), HashMap::new());
    for (line, words) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)) {
        if words.is_empty() || words.starts_with('#') {
            continue;
        }
        let (token, name) =
            match words.split_once("client=").filter(|(token, _)| token.ends_with([' ', '\t'])) {
                Some((token, name)) => (token.trim_end(), Some(name)),
                None => (words, None),
            };
        // Read as a token, a name that has lost its token would let in anyone who guesses it.
        if !is_token(token) || token.starts_with("client=") {
            return Err(format!("line {line} is not a token"));
        }
        if !name.is_none_or(is_name) {
            return Err(format!(
                "the name on line {line} is not 1 to {MAX_NAME_BYTES} lower-case letters, digits, - or _"
            ));
        }
        if *names.entry(token).or_insert(name) != name {
            return Err(format!("line {line} gives an earlier line's token to another client"));
        }
        tokens.push(Credential { line, hash: hash(token), name: name.map(Into::into) });
    }
    if tokens.is_empty() { Err("it holds no token".into()) } else { Ok(tokens) }
}
