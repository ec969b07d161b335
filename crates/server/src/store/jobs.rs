//! The queue's rows.

use std::fs;

use hushloop_protocol::JobHeader;
use hushloop_protocol::wire::JobStatus;
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::caches::NEEDED;
use super::keys::digest_of;
use super::{CacheError, Store, StoreError, Stored, discard, now};
use crate::owner::Owner;

/// A job that was cut off this often without saving any work lets the others go first. It may be what
/// brings the process down, but it is never given up, since the cause may lie elsewhere.
const STARTS_BEFORE_YIELDING: u32 = 3;

pub(crate) struct JobRow {
    pub id: String,
    pub owner: Owner,
    pub request_digest: String,
    pub keys_digest: String,
    pub key_id: String,
    pub request_id: Option<String>,
    /// In a follow-up, the request id of the turn before.
    pub after_request: Option<String>,
    /// In a follow-up, the job whose cache it goes on from.
    pub parent: Option<String>,
    /// The size of its kept cache. Until the job ends, this is an upper estimate.
    pub cache_bytes: Option<u64>,
    pub prompt_tokens: usize,
    pub new_tokens: usize,
    pub status: JobStatus,
    pub tokens_done: usize,
    pub error: Option<String>,
    pub created_at: i64,
    pub started_at: Option<i64>,
    pub ended_at: Option<i64>,
    /// The time from which an ended job's expiry counts. Each follow-up renews it.
    pub used_at: Option<i64>,
    /// Jobs with a lower count go first. See [`STARTS_BEFORE_YIELDING`].
    pub yields: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct NewJob<'a> {
    pub id: &'a str,
    pub owner: &'a Owner,
    pub idempotency_key: Option<&'a str>,
    pub header: &'a JobHeader,
    /// For a job that keeps its cache, an upper estimate of the size, once it has been worked out.
    pub cache_bytes: Option<u64>,
}

impl<'a> NewJob<'a> {
    pub fn new(id: &'a str, owner: &'a Owner, header: &'a JobHeader) -> Self {
        Self { id, owner, idempotency_key: None, header, cache_bytes: None }
    }
}

/// How a job would enter the queue.
enum Entry {
    Repeats(Box<JobRow>),
    New { keys: String, parent: Option<String> },
}

/// A status is stored under its name in JSON.
fn status_in(row: &Row, column: usize) -> rusqlite::Result<JobStatus> {
    let name = row.get_ref(column)?.as_str()?;
    Ok(JobStatus::ALL.into_iter().find(|status| status.name() == name).ok_or(FromSqlError::InvalidType)?)
}

pub(super) fn select(database: &Connection, condition: &str, values: impl Params) -> Stored<Vec<JobRow>> {
    let job_of = |row: &Row| {
        Ok(JobRow {
            id: row.get(0)?,
            owner: Owner(row.get(1)?),
            request_digest: row.get(2)?,
            keys_digest: row.get(3)?,
            key_id: row.get(4)?,
            prompt_tokens: row.get(5)?,
            new_tokens: row.get(6)?,
            status: status_in(row, 7)?,
            tokens_done: row.get(8)?,
            error: row.get(9)?,
            created_at: row.get(10)?,
            started_at: row.get(11)?,
            ended_at: row.get(12)?,
            yields: row.get::<_, u32>(13)? / STARTS_BEFORE_YIELDING,
            request_id: row.get(14)?,
            after_request: row.get(15)?,
            parent: row.get(16)?,
            cache_bytes: row.get(17)?,
            used_at: row.get(18)?,
        })
    };
    let mut query = database.prepare_cached(&format!(
        "SELECT id, owner, request_digest, keys_digest, key_id, prompt_tokens, new_tokens, status, tokens_done,
                error, created_at, started_at, ended_at, starts, request_id, after_request, parent, cache_bytes,
                max(ended_at, followed_at) FROM jobs WHERE {condition}"
    ))?;
    let jobs = query.query_map(values, job_of)?.collect::<Result<_, _>>()?;
    Ok(jobs)
}

/// Starts anew the time for which a follow-up's `parent` is kept. Other jobs have none.
fn renew(database: &Connection, parent: Option<&str>) -> Stored<()> {
    database.execute("UPDATE jobs SET followed_at = ?2 WHERE id = ?1", params![parent, now()])?;
    Ok(())
}

impl Store {
    /// Checks that the job could be added, before the rest of its request is read.
    pub fn foresee(&self, job: &NewJob) -> Stored<()> {
        self.entry(&self.database(), job).map(drop)
    }

    /// Adds a job whose request is on the disk. Returns its id, or that of the job which it repeats.
    pub fn add_job(&self, job: &NewJob, request_digest: &str) -> Stored<String> {
        let mut database = self.database();
        let transaction = database.transaction()?;
        let id = self.insert_job(&transaction, job, request_digest)?;
        transaction.commit()?;
        Ok(id)
    }

    pub(super) fn insert_job(
        &self,
        database: &Connection,
        job: &NewJob,
        request_digest: &str,
    ) -> Stored<String> {
        let (keys, parent) = match self.entry(database, job)? {
            Entry::Repeats(earlier) if earlier.request_digest == request_digest => return Ok(earlier.id),
            Entry::Repeats(_) => return Err(StoreError::IdempotencyKeyReused),
            Entry::New { keys, parent } => (keys, parent),
        };
        let NewJob { id, owner, idempotency_key, header, cache_bytes } = *job;
        let JobHeader { stamp, prompt_tokens, new_tokens, .. } = header;
        let (key_id, request_id) = (stamp.key_id.to_string(), header.request_id.map(|id| id.to_string()));
        let after = header.after.as_ref().map(|after| after.request_id.to_string());
        database.execute(
            "INSERT INTO jobs (id, owner, idempotency_key, request_digest, keys_digest, key_id, prompt_tokens,
                               new_tokens, created_at, request_id, after_request, parent, cache_bytes)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)",
            params![
                id, owner.0, idempotency_key, request_digest, keys, key_id, prompt_tokens, new_tokens, now(), request_id,
                after, parent, cache_bytes
            ],
        )?;
        renew(database, parent.as_deref())?;
        Ok(id.into())
    }

    fn entry(&self, database: &Connection, job: &NewJob) -> Stored<Entry> {
        let values = params![job.owner.0, job.idempotency_key];
        if let Some(earlier) = select(database, "owner = ?1 AND idempotency_key = ?2", values)?.pop() {
            return Ok(Entry::Repeats(earlier.into()));
        }
        let keys = digest_of(database, job.owner, &job.header.stamp.key_id.to_string())?;
        let keys = keys.ok_or(StoreError::NoKeys)?;
        let parent =
            job.header.after.as_ref().map(|after| self.parent_of(database, job, after)).transpose()?;
        self.require_room_in_queue(database, job.owner)?;
        if let Some(needed) = job.cache_bytes {
            self.require_room_for_cache(database, job.owner, needed)?;
        }
        Ok(Entry::New { keys, parent })
    }

    pub(super) fn require_room_in_queue(&self, database: &Connection, owner: &Owner) -> Stored<()> {
        let query = "SELECT count(*) FROM jobs WHERE owner = ?1 AND ended_at IS NULL";
        let waiting: u32 = database.query_row(query, [&owner.0], |row| row.get(0))?;
        if waiting < self.limits.queue { Ok(()) } else { Err(StoreError::QueueFull) }
    }

    pub fn job(&self, owner: &Owner, id: &str) -> Stored<Option<JobRow>> {
        Ok(select(&self.database(), "owner = ?1 AND id = ?2", [&owner.0, id])?.pop())
    }

    /// The owner's jobs, newest first, from the one that follows `after`.
    pub fn jobs(&self, owner: &Owner, after: Option<&str>, count: usize) -> Stored<Vec<JobRow>> {
        let page =
            "owner = ?1 AND (?2 IS NULL OR place < (SELECT place FROM jobs WHERE owner = ?1 AND id = ?2))
                    ORDER BY place DESC LIMIT ?3";
        select(&self.database(), page, params![owner.0, after, count])
    }

    /// Everyone's unfinished jobs, oldest first.
    pub fn unfinished_jobs(&self) -> Stored<Vec<JobRow>> {
        select(&self.database(), "ended_at IS NULL ORDER BY place", [])
    }

    /// The owners of jobs that have started, the latest last.
    pub fn served(&self) -> Stored<Vec<Owner>> {
        let database = self.database();
        let mut query = database.prepare(
            "SELECT owner FROM jobs WHERE started_at IS NOT NULL GROUP BY owner ORDER BY max(started_at)",
        )?;
        let owners = query.query_map([], |row| row.get(0).map(Owner))?;
        Ok(owners.collect::<Result<_, _>>()?)
    }

    pub fn start_job(&self, id: &str) -> Stored<()> {
        let change = "UPDATE jobs SET status = 'in_progress', started_at = coalesce(started_at, ?2),
                      starts = starts + 1 WHERE id = ?1 AND ended_at IS NULL";
        self.database().execute(change, params![id, now()])?;
        Ok(())
    }

    /// Records that work was saved, and that the job's response now holds `tokens_done` tokens.
    pub fn advance_job(&self, id: &str, tokens_done: usize) -> Stored<()> {
        let change = "UPDATE jobs SET tokens_done = max(tokens_done, ?2), starts = 0 WHERE id = ?1";
        self.database().execute(change, params![id, tokens_done])?;
        Ok(())
    }

    /// Ends a job unless it has ended, and removes what only running it needs. Only a completed job keeps its cache.
    pub fn end_job(&self, id: &str, status: JobStatus, error: Option<&str>) -> Stored<()> {
        let has_cache = self.making_room(|| self.record_end(id, status, error))?;
        let files = self.job_files(id);
        discard(&files.request);
        discard(&files.checkpoint);
        if !has_cache {
            discard(&files.cache);
        }
        Ok(())
    }

    /// Says whether the job has a kept cache, be it from now or from an earlier end.
    fn record_end(&self, id: &str, status: JobStatus, error: Option<&str>) -> Stored<bool> {
        let cache = fs::metadata(self.job_files(id).cache).ok().filter(|_| status == JobStatus::Completed);
        let cache_bytes = cache.map(|file| file.len());
        let mut database = self.database();
        let transaction = database.transaction()?;
        let change = "UPDATE jobs SET status = ?2, error = ?3, ended_at = ?4, cache_bytes = ?5,
                      tokens_done = iif(?2 = 'completed', new_tokens, tokens_done)
                      WHERE id = ?1 AND ended_at IS NULL RETURNING owner, keys_digest, parent";
        let used: Option<(String, String, Option<String>)> = transaction
            .query_row(change, params![id, status.name(), error, now(), cache_bytes], |row| row.try_into())
            .optional()?;
        if let Some((owner, digest, parent)) = used {
            let touch = "UPDATE keys SET used_at = ?3 WHERE owner = ?1 AND digest = ?2";
            transaction.execute(touch, params![owner, digest, now()])?;
            renew(&transaction, parent.as_deref())?;
        }
        let has_cache = !select(&transaction, "id = ?1 AND cache_bytes IS NOT NULL", [id])?.is_empty();
        transaction.commit()?;
        Ok(has_cache)
    }

    /// Forgets a job that has ended, with its result and its cache.
    pub fn delete_job(&self, id: &str) -> Stored<()> {
        self.making_room(|| {
            let database = self.database();
            if database.prepare(&format!("{NEEDED} AND parent = ?1"))?.exists([id])? {
                return Err(CacheError::InUse.into());
            }
            Ok(database.execute("DELETE FROM jobs WHERE id = ?1", [id])?)
        })?;
        self.discard_results(id);
        Ok(())
    }

    /// Removes the files that outlast a job, once its row is gone.
    pub(super) fn discard_results(&self, id: &str) {
        let files = self.job_files(id);
        discard(&files.response);
        discard(&files.cache);
    }

    /// For each status that occurs, the number of jobs and of their finished tokens: one owner's, or everyone's.
    pub fn job_totals(&self, owner: Option<&Owner>) -> Stored<Vec<(JobStatus, u64, u64)>> {
        let database = self.database();
        let mut query = database.prepare_cached(
            "SELECT status, count(*), sum(tokens_done) FROM jobs WHERE owner = coalesce(?1, owner) GROUP BY status",
        )?;
        let totals_of = |row: &Row| Ok((status_in(row, 0)?, row.get(1)?, row.get(2)?));
        let rows = query.query_map([owner.map(|owner| &owner.0)], totals_of)?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
