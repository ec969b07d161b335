//! The proxy's folder, which only its owner can enter. Each file in it appears whole or not at all.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use hushloop_protocol::Hex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ProxyError;

const VERSION: u32 = 1;
const SECRET: &str = "secret";
/// Where files are written before they get their names. What a kill has left there is removed at the next start.
const STAGING: &str = "staging";

#[derive(Serialize, Deserialize)]
struct Record<T> {
    version: u32,
    content: T,
}

pub struct Store {
    folder: PathBuf,
    /// The API key and the key of all fingerprints follow from it.
    secret: Hex<32>,
    _lock: File,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self, ProxyError> {
        let failed = |error| ProxyError::Disk(folder.into(), error);
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(folder).map_err(failed)?;
        let lock = File::create(folder.join("lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => ProxyError::InUse(folder.into()),
            TryLockError::Error(error) => failed(error),
        })?;
        let mut store = Self { folder: folder.into(), secret: Hex(rand::random()), _lock: lock };
        store.unless_missing(STAGING, fs::remove_dir_all)?;
        fs::create_dir(folder.join(STAGING)).map_err(failed)?;
        match store.read(SECRET)? {
            Some(secret) => store.secret = secret,
            None => store.write(SECRET, &store.secret)?,
        }
        Ok(store)
    }

    pub fn api_key(&self) -> String {
        format!("sk-hushloop-{}", Hex(blake3::derive_key("hushloop proxy api key 1", &self.secret.0)))
    }

    /// A name for `content` that tells nothing about it without this folder.
    pub fn fingerprint(&self, content: &impl Serialize) -> String {
        let key = blake3::derive_key("hushloop proxy fingerprint 1", &self.secret.0);
        format!("{:.32}", blake3::keyed_hash(&key, &json_of(content)).to_hex())
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ProxyError> {
        let name = format!("{name}.json");
        let parse = |json: Vec<u8>| match serde_json::from_slice(&json) {
            Ok(Record { version: VERSION, content }) => Ok(content),
            _ => Err(ProxyError::Unreadable(self.folder.join(&name))),
        };
        self.read_bytes(&name)?.map(parse).transpose()
    }

    /// The records whose names start with `prefix`, in any order.
    pub fn read_all<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>, ProxyError> {
        let (failed, mut all) = (|error| ProxyError::Disk(self.folder.clone(), error), Vec::new());
        for entry in fs::read_dir(&self.folder).map_err(failed)? {
            let name = entry.map_err(failed)?.file_name();
            let name = name.to_str().and_then(|name| name.strip_suffix(".json"));
            if let Some(name) = name.filter(|name| name.starts_with(prefix)) {
                all.extend(self.read(name)?);
            }
        }
        Ok(all)
    }

    pub fn write(&self, name: &str, content: &impl Serialize) -> Result<(), ProxyError> {
        self.write_bytes(&format!("{name}.json"), &json_of(&Record { version: VERSION, content }))
    }

    pub fn read_bytes(&self, file: &str) -> Result<Option<Vec<u8>>, ProxyError> {
        self.unless_missing(file, fs::read)
    }

    pub fn write_bytes(&self, file: &str, bytes: &[u8]) -> Result<(), ProxyError> {
        let path = self.folder.join(file);
        let write = || {
            let mut staged = tempfile::NamedTempFile::new_in(self.folder.join(STAGING))?;
            staged.write_all(bytes)?;
            staged.as_file().sync_all()?;
            staged.persist(&path).map(drop).map_err(io::Error::from)
        };
        write().map_err(|error| ProxyError::Disk(path, error))
    }

    pub fn remove(&self, file: &str) -> Result<(), ProxyError> {
        self.unless_missing(file, fs::remove_file).map(drop)
    }

    fn unless_missing<T>(
        &self,
        file: &str,
        work: impl FnOnce(PathBuf) -> io::Result<T>,
    ) -> Result<Option<T>, ProxyError> {
        match work(self.folder.join(file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).map_err(|error| ProxyError::Disk(self.folder.join(file), error)),
        }
    }
}

/// A new id that starts with `prefix`. Later ones sort after it.
pub fn new_id(prefix: &str) -> String {
    let nanoseconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    format!("{prefix}{nanoseconds:016x}{}", Hex::<8>(rand::random()))
}

/// Whether `id` is of that form, and so can name a file.
pub fn is_id(id: &str, prefix: &str) -> bool {
    id.strip_prefix(prefix).is_some_and(|digits| digits.parse::<Hex<16>>().is_ok())
}

/// In seconds since 1970.
pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn json_of(content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(content).expect("every map has text as its keys")
}
