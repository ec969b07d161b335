//! What an operator chooses.

use std::path::PathBuf;
use std::time::Duration;

/// Where a service listens, and whom it serves.
#[derive(Clone, Debug)]
pub struct Settings {
    /// A name or an address. Any but loopback needs `api_key_file`.
    pub host: String,
    /// Zero lets the system choose.
    pub port: u16,
    /// The clients' tokens, one a line.
    pub api_key_file: Option<PathBuf>,
    /// Tokens that read the metrics of all clients together, and nothing else.
    pub metrics_key_file: Option<PathBuf>,
    /// A certificate chain and its private key, as PEM files.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Whether a job may ask for the next token's logits. A classifier gives its labels either way.
    pub scoring: bool,
    /// What one client may take.
    pub limits: Limits,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 8750,
            api_key_file: None,
            metrics_key_file: None,
            tls: None,
            scoring: true,
            limits: Limits::default(),
        }
    }
}

/// Counts are for each client apart, so that a refusal says nothing about other clients.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Key sets, unfinished uploads included.
    pub keys: u32,
    /// Unfinished jobs.
    pub queue: u32,
    /// Kept caches, with the estimates of unfinished jobs that will keep one. At zero no job may keep its cache.
    pub cache_bytes: u64,
    /// How long unused keys and ended jobs are kept.
    pub keep: Duration,
    /// How long a connection may stay silent.
    pub idle: Duration,
}

impl Limits {
    pub(crate) const DAY: Duration = Duration::from_secs(24 * 60 * 60);
    /// Open connections of all clients together. With their files they fit the usual 1024 descriptors.
    pub(crate) const CONNECTIONS: usize = 512;
    /// Uploads and submissions that one token may have under way.
    pub(crate) const TRANSFERS: usize = 16;
    /// One token's requests beyond this rate are delayed, so that polling cannot take the job's processors.
    pub(crate) const REQUESTS_PER_SECOND: u32 = 100;

    /// How long an upload is kept after its latest bytes.
    pub(crate) fn keep_upload(&self) -> Duration {
        self.keep.min(Self::DAY)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            keys: 16,
            queue: 64,
            cache_bytes: 32 << 30,
            keep: 14 * Self::DAY,
            idle: Duration::from_secs(30),
        }
    }
}
