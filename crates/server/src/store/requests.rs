//! Requests that arrive in parts, as uploads, and the jobs that they become.

use std::fs;

use rusqlite::{Connection, params};

use super::jobs::NewJob;
use super::{Store, StoreError, Stored, Upload, discard, now, sync_name};
use crate::Limits;
use crate::owner::Owner;

/// A request that has had no bytes for so many seconds may be dropped to make room for another.
const ABANDONED_AFTER: i64 = 60;

impl Store {
    /// Checks that `owner` may start to upload one more request. Those of killed clients never stand in the way.
    pub(super) fn admit_request(&self, database: &Connection, owner: &Owner) -> Stored<()> {
        self.require_room_in_queue(database, owner)?;
        let requests = "FROM uploads WHERE owner = ?1 AND id GLOB 'request_*'";
        let count: u32 =
            database.query_row(&format!("SELECT count(*) {requests}"), [&owner.0], |row| row.get(0))?;
        if count < self.limits.queue.max(Limits::TRANSFERS as u32) {
            return Ok(());
        }
        let oldest = format!("SELECT id {requests} AND used_at < ?2 ORDER BY used_at LIMIT 1");
        let id: String = database
            .query_row(&oldest, params![owner.0, now() - ABANDONED_AFTER], |row| row.get(0))
            .map_err(|_| StoreError::ManyRequests)?;
        database.execute("DELETE FROM uploads WHERE id = ?1", [&id])?;
        discard(&self.upload_file(&id));
        Ok(())
    }

    /// Turns a complete and checked upload into a job, at one stroke.
    pub fn queue_upload(&self, upload: &Upload, job: &NewJob, request_digest: &str) -> Stored<()> {
        let (source, target) = (self.upload_file(&upload.id), self.job_files(job.id).request);
        // Copying onto a link that an earlier attempt left would empty the upload.
        discard(&target);
        let commit = || {
            // With two names the upload survives a crash before the commit. Not every disk has links.
            fs::hard_link(&source, &target).or_else(|_| fs::copy(&source, &target).map(drop))?;
            fs::File::open(&target)?.sync_all()?;
            sync_name(&target);
            let mut database = self.database();
            let transaction = database.transaction()?;
            self.insert_job(&transaction, job, request_digest)?;
            transaction.execute("DELETE FROM uploads WHERE id = ?1", [&upload.id])?;
            Ok(transaction.commit()?)
        };
        let outcome = commit();
        discard(if outcome.is_ok() { &source } else { &target });
        outcome
    }
}
