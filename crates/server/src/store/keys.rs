//! Uploads, and the evaluation keys that they become.

use std::fs::{self, File};

use hushloop_protocol::Kind;
use hushloop_protocol::wire::{StoredKeys, job_of_upload};
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{Store, StoreError, Stored, discard, new_id, now, seconds, sync_name};
use crate::owner::Owner;

pub(crate) struct Upload {
    pub id: String,
    pub metadata: Option<String>,
    pub length: u64,
    /// For keys, it equals `length` only once they are checked and stored.
    pub received: u64,
    pub used_at: i64,
}

impl Upload {
    /// The kind of file that it must be.
    pub fn kind(&self) -> Kind {
        if job_of_upload(&self.id).is_some() { Kind::Request } else { Kind::EvaluationKeys }
    }
}

const UPLOAD: &str = "SELECT id, metadata, length, received, used_at FROM uploads WHERE owner = ?1";

fn upload_of(row: &Row) -> rusqlite::Result<Upload> {
    Ok(Upload {
        id: row.get(0)?,
        metadata: row.get(1)?,
        length: row.get(2)?,
        received: row.get(3)?,
        used_at: row.get(4)?,
    })
}

/// The digest of the owner's keys with this id.
pub(super) fn digest_of(database: &Connection, owner: &Owner, key_id: &str) -> Stored<Option<String>> {
    let query = "SELECT digest FROM keys WHERE owner = ?1 AND key_id = ?2";
    Ok(database.query_row(query, [&owner.0, key_id], |row| row.get(0)).optional()?)
}

impl Store {
    /// Starts an upload, or finds the one that was started with the same idempotency key.
    pub fn start_upload(
        &self,
        owner: &Owner,
        kind: Kind,
        length: u64,
        metadata: Option<&str>,
        idempotency_key: Option<&str>,
    ) -> Stored<Upload> {
        let database = self.database();
        let query = format!("{UPLOAD} AND idempotency_key = ?2");
        match database.query_row(&query, params![owner.0, idempotency_key], upload_of).optional()? {
            Some(earlier) if (earlier.kind(), earlier.length) == (kind, length) => return Ok(earlier),
            Some(_) => return Err(StoreError::IdempotencyKeyReused),
            None => {}
        }
        let taken = "SELECT (SELECT count(*) FROM keys WHERE owner = ?1)
                          + (SELECT count(*) FROM uploads WHERE owner = ?1 AND digest IS NULL AND id GLOB 'upload_*')";
        if kind == Kind::Request {
            self.admit_request(&database, owner)?;
        } else if database.query_row(taken, [&owner.0], |row| row.get::<_, u32>(0))? >= self.limits.keys {
            return Err(StoreError::KeyQuota);
        }
        self.require_space(length)?;
        let (id, used_at) = (new_id(if kind == Kind::Request { "request" } else { "upload" }), now());
        File::create_new(self.upload_file(&id))?;
        sync_name(&self.upload_file(&id));
        database.execute(
            "INSERT INTO uploads (id, owner, idempotency_key, metadata, length, used_at)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            params![id, owner.0, idempotency_key, metadata, length, used_at],
        )?;
        Ok(Upload { id, metadata: metadata.map(Into::into), length, received: 0, used_at })
    }

    pub fn upload(&self, owner: &Owner, id: &str) -> Stored<Option<Upload>> {
        Ok(self
            .database()
            .query_row(&format!("{UPLOAD} AND id = ?2"), [&owner.0, id], upload_of)
            .optional()?)
    }

    /// Records that the first `received` bytes have reached the disk.
    pub fn advance_upload(&self, id: &str, received: u64) -> Stored<()> {
        let change = "UPDATE uploads SET received = ?2, used_at = ?3 WHERE id = ?1";
        self.database().execute(change, params![id, received, now()])?;
        Ok(())
    }

    /// Stores a complete and checked upload under its digest.
    pub fn finish_upload(&self, owner: &Owner, upload: &Upload, digest: &str, key_id: &str) -> Stored<()> {
        let mut database = self.database();
        let (source, target) = (self.upload_file(&upload.id), self.keys_file(owner, digest));
        match digest_of(&database, owner, key_id)? {
            Some(stored) if stored != digest => return Err(StoreError::KeyIdTaken),
            // Stored keys are replaced too, which mends them if the disk has damaged them.
            Some(_) => fs::rename(&source, &target)?,
            // With two names the upload survives a crash before the commit. Not every disk has links.
            None => fs::hard_link(&source, &target).or_else(|_| fs::rename(&source, &target))?,
        }
        sync_name(&target);
        let transaction = database.transaction()?;
        transaction.execute(
            "INSERT INTO keys VALUES (?1, ?2, ?3, ?4, ?5, ?5) ON CONFLICT DO UPDATE SET used_at = ?5",
            params![owner.0, digest, key_id, upload.length, now()],
        )?;
        let change = "UPDATE uploads SET received = length, digest = ?2, used_at = ?3 WHERE id = ?1";
        transaction.execute(change, params![upload.id, digest, now()])?;
        transaction.commit()?;
        drop(database);
        discard(&source);
        Ok(())
    }

    /// Forgets an upload. The keys of a finished one stay.
    pub fn delete_upload(&self, owner: &Owner, id: &str) -> Stored<()> {
        let change = "DELETE FROM uploads WHERE owner = ?1 AND id = ?2";
        if self.making_room(|| Ok(self.database().execute(change, [&owner.0, id])?))? > 0 {
            discard(&self.upload_file(id));
        }
        Ok(())
    }

    pub fn keys(&self, owner: &Owner) -> Stored<Vec<StoredKeys>> {
        let database = self.database();
        let mut query = database.prepare_cached(
            "SELECT digest, key_id, bytes, created_at, used_at + ?2 FROM keys WHERE owner = ?1 ORDER BY rowid",
        )?;
        let rows = query.query_map(params![owner.0, seconds(self.limits.keep)], |row| {
            Ok(StoredKeys {
                id: row.get(0)?,
                object: "keys".into(),
                key_id: row.get(1)?,
                bytes: row.get(2)?,
                created_at: row.get(3)?,
                expires_at: row.get(4)?,
            })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Says whether there were such keys.
    pub fn delete_keys(&self, owner: &Owner, digest: &str) -> Stored<bool> {
        self.making_room(|| self.remove_keys(owner, digest))
    }

    fn remove_keys(&self, owner: &Owner, digest: &str) -> Stored<bool> {
        let database = self.database();
        let needed = "SELECT 1 FROM jobs WHERE owner = ?1 AND keys_digest = ?2 AND ended_at IS NULL";
        if database.prepare(needed)?.exists([&owner.0, digest])? {
            return Err(StoreError::KeysInUse);
        }
        let found =
            database.execute("DELETE FROM keys WHERE owner = ?1 AND digest = ?2", [&owner.0, digest])? > 0;
        if found {
            // Under the lock, since a new upload of the same keys would take the same name.
            discard(&self.keys_file(owner, digest));
        }
        Ok(found)
    }

    /// The number and the bytes of one owner's stored keys, or of everyone's.
    pub fn key_totals(&self, owner: Option<&Owner>) -> Stored<(u64, u64)> {
        let query = "SELECT count(*), coalesce(sum(bytes), 0) FROM keys WHERE owner = coalesce(?1, owner)";
        Ok(self.database().query_row(query, [owner.map(|owner| &owner.0)], |row| row.try_into())?)
    }
}
