//! What the ranks are asked to do, and what they report.

use std::path::{Path, PathBuf};

use hushloop_engine::Step;
use serde::{Deserialize, Serialize};

/// How the ranks share a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// Rank 0 runs the model, and the others take bootstraps and other work that needs no weights.
    Barriers,
    /// Each rank holds some of the layers.
    Layers,
}

/// What to run.
pub struct Assignment<'a> {
    /// How it is shared.
    pub split: Split,
    /// The evaluation keys of all the requests.
    pub keys: &'a Path,
    /// Each request, and its response.
    pub jobs: &'a [[PathBuf; 2]],
}

/// What one rank held and did.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RankReport {
    pub(crate) weight_bytes: u64,
    pub(crate) cache_bytes: u64,
    pub(crate) key_bytes: u64,
    pub(crate) bootstraps: u64,
    pub(crate) sent_bytes: u64,
}

/// What rank 0 knows at the end.
#[derive(Debug)]
pub struct ClusterReport {
    /// For each request.
    pub steps: Vec<Vec<Step>>,
    /// For each rank.
    pub ranks: Vec<RankReport>,
}
