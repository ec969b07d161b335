//! Where the files of one job are.

use std::path::Path;

/// The files of one job.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Files<'a> {
    pub keys: &'a Path,
    pub request: &'a Path,
    pub checkpoint: &'a Path,
    pub response: &'a Path,
    /// The kept cache that a follow-up goes on from.
    pub from_cache: Option<&'a Path>,
    /// Where to keep this job's cache.
    pub save_cache: Option<&'a Path>,
}
