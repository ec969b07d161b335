//! Whether a job on a server belongs to a key set.

use std::path::Path;

use hushloop_base::{Cause, Error, ErrorKind};

use crate::wire::Job;
use crate::{KeyHeader, Kind, Reader, Stamp};

#[derive(Debug, thiserror::Error)]
#[error(
    "the job was submitted with other keys. Name the folder that it was submitted with, by --keys or HUSHLOOP_KEYS"
)]
struct OtherKeys;

impl Cause for OtherKeys {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Mismatch
    }
}

impl Job {
    /// Fails unless the job was submitted with the keys in the folder `keys`. It reads only the public header of the
    /// secret key.
    pub fn require_keys(&self, keys: impl AsRef<Path>) -> Result<(), Error> {
        let secret = Reader::open(&keys.as_ref().join("secret.key"))?;
        self.require_stamp(&secret.header::<KeyHeader>(Kind::SecretKey)?.stamp)
    }

    #[doc(hidden)]
    pub fn require_stamp(&self, stamp: &Stamp) -> Result<(), Error> {
        if self.key_id == stamp.key_id.to_string() { Ok(()) } else { Err(OtherKeys.into()) }
    }
}
