//! Kept caches. Each is a file of the job that made it, and is deleted with that job.

use std::io;

use hushloop_base::units::bytes;
use hushloop_protocol::{After, CacheReader, Fault, FileError, JobHeader, Mismatch, Reader};
use rusqlite::{Connection, params};

use super::jobs::{NewJob, select};
use super::{Store, Stored};
use crate::owner::Owner;

/// The ids of the jobs whose caches an unfinished follow-up needs, as a query.
pub(super) const NEEDED: &str = "SELECT parent FROM jobs WHERE parent IS NOT NULL AND ended_at IS NULL";

/// Why a cache cannot be used, kept or deleted. A text that comes first is the id of its job.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CacheError {
    /// The same for what does not exist as for what is another's.
    #[error(
        "this token has no job for the turn that the request follows. It may have expired or been deleted. \
         Check the token, or submit the whole conversation again with --keep"
    )]
    Unknown,
    #[error("{0} has not completed, so its cache is not there yet. Wait for it, and submit again")]
    Unfinished(String),
    #[error(
        "{0} has no kept cache. Only a job that was submitted with --keep and has completed has one. \
         Submit the whole conversation again with --keep"
    )]
    NotKept(String),
    #[error(
        "the kept cache of {0} is damaged, or of a version that this server does not read. \
         Submit the whole conversation again with --keep"
    )]
    Unreadable(String),
    #[error(
        "the request and the kept cache of {0} do not belong together: {1}. \
         The cache stays on the server. Submit the whole conversation again with --keep"
    )]
    Foreign(String, Mismatch),
    #[error(
        "the kept cache of {0} holds other turns than those that the request follows. \
         Make the request from that job's whole result"
    )]
    OtherTurns(String),
    #[error(
        "this job's cache would take up to {}, and this server keeps at most {} for one token. \
         Shorten the conversation, or ask the operator for a higher --max-cache",
        bytes(*.needed), bytes(*.most)
    )]
    TooLarge { needed: u64, most: u64 },
    #[error(
        "this job's cache would take up to {}, and this token's other caches take {} of the {} that it may keep. \
         Delete jobs whose caches you no longer need",
        bytes(*.needed), bytes(*.taken), bytes(*.most)
    )]
    Quota { needed: u64, taken: u64, most: u64 },
    #[error("an unfinished follow-up needs this job's cache. Wait for it, or cancel it")]
    InUse,
}

impl Store {
    /// The id of the job whose cache the follow-up `job` goes on from.
    pub(super) fn parent_of(&self, database: &Connection, job: &NewJob, after: &After) -> Stored<String> {
        // A request that was submitted more than once has several jobs, and any that has a cache will do.
        let best = "owner = ?1 AND request_id = ?2
                    ORDER BY key_id = ?3 DESC, cache_bytes IS NULL, ended_at IS NULL, place DESC LIMIT 1";
        let values = params![job.owner.0, after.request_id.to_string(), job.header.stamp.key_id.to_string()];
        let parent = select(database, best, values)?.pop().ok_or(CacheError::Unknown)?;
        if parent.cache_bytes.is_none() {
            return Err(CacheError::NotKept(parent.id).into());
        }
        if !parent.status.has_ended() {
            return Err(CacheError::Unfinished(parent.id).into());
        }
        let kept = self.last_turn_in_cache(&parent.id)?;
        if let Err(mismatch) = job.header.stamp.require_same(&kept.stamp) {
            return Err(CacheError::Foreign(parent.id, mismatch).into());
        }
        if kept.turns() != after.turns || kept.prefix != job.header.prefix {
            return Err(CacheError::OtherTurns(parent.id).into());
        }
        Ok(parent.id)
    }

    fn last_turn_in_cache(&self, id: &str) -> Stored<JobHeader> {
        match Reader::open(&self.job_files(id).cache).and_then(CacheReader::new) {
            Ok(cache) => Ok(cache.job().clone()),
            Err(FileError { fault: Fault::Read(error), .. }) if error.kind() != io::ErrorKind::NotFound => {
                Err(error.into())
            }
            Err(_) => Err(CacheError::Unreadable(id.into()).into()),
        }
    }

    /// Checks that `owner` may keep `needed` bytes more. Unfinished jobs count with their estimates.
    pub(super) fn require_room_for_cache(
        &self,
        database: &Connection,
        owner: &Owner,
        needed: u64,
    ) -> Stored<()> {
        let query = "SELECT coalesce(sum(cache_bytes), 0) FROM jobs WHERE owner = ?1";
        let taken: u64 = database.query_row(query, [&owner.0], |row| row.get(0))?;
        match self.limits.cache_bytes {
            most if needed > most => Err(CacheError::TooLarge { needed, most }.into()),
            most if taken > most - needed => Err(CacheError::Quota { needed, taken, most }.into()),
            _ => Ok(()),
        }
    }

    /// The number and the bytes of one owner's kept caches, or of everyone's.
    pub fn cache_totals(&self, owner: Option<&Owner>) -> Stored<(u64, u64)> {
        let query = "SELECT count(cache_bytes), coalesce(sum(cache_bytes), 0) FROM jobs
                     WHERE owner = coalesce(?1, owner) AND ended_at IS NOT NULL";
        Ok(self.database().query_row(query, [owner.map(|owner| &owner.0)], |row| row.try_into())?)
    }
}
