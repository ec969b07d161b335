//! Where a rank keeps its checkpoints.
//!
//! Rank 0 has the one file of a single process. Under `layers` the other ranks run ahead of it, so each keeps a file
//! for every pass from the last that rank 0 has saved.

use std::fs;
use std::path::{Path, PathBuf};

use hushloop_engine::{checkpoint_of, forget};
use hushloop_plan::{Division, Plan};
use hushloop_protocol::{Hex, Origin};

pub(crate) struct Store<'a> {
    rank: usize,
    pub response: &'a Path,
    pub origin: Origin,
}

impl<'a> Store<'a> {
    pub fn new(rank: usize, division: &Division, plan: &Plan, request: Hex<32>, response: &'a Path) -> Self {
        // A part of the cache must never pass for the whole, or for another part.
        let plan = match division {
            Division::Layers(ranks) if ranks.len() > 1 => {
                let mut hasher = blake3::Hasher::new_derive_key("hushloop layers 1");
                for word in ranks.iter().map(|own| own.start).chain([rank]) {
                    hasher.update(&(word as u64).to_le_bytes());
                }
                hasher.update(&plan.digest()).finalize().into()
            }
            _ => plan.digest(),
        };
        Self { rank, response, origin: Origin { request, plan: Hex(plan) } }
    }

    pub fn path(response: &Path, rank: usize, passes: usize) -> PathBuf {
        let mut path = checkpoint_of(response).into_os_string();
        if rank > 0 {
            path.push(format!(".{rank}.{passes}"));
        }
        path.into()
    }

    /// This rank's file after so many passes.
    pub fn after(&self, passes: usize) -> PathBuf {
        Self::path(self.response, self.rank, passes)
    }

    /// Removes the job's checkpoints that this rank can see, those of an earlier try with more ranks included.
    pub fn clear(&self) {
        let first = checkpoint_of(self.response);
        let Some(stem) = first.file_name() else { return };
        let is_ours = |name: &[u8]| {
            let rest = str::from_utf8(name.strip_prefix(stem.as_encoded_bytes())?).ok()?;
            let (rank, passes) = rest.strip_prefix('.')?.split_once('.')?;
            rank.parse::<usize>().and(passes.parse::<usize>()).ok()
        };
        for entry in fs::read_dir(first.with_file_name(".")).into_iter().flatten().flatten() {
            if is_ours(entry.file_name().as_encoded_bytes()).is_some() {
                forget(&entry.path());
            }
        }
        if self.rank == 0 {
            forget(&first);
        }
    }
}
