//! Tidying: after a crash, and as things expire.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;

use hushloop_protocol::PublicParams;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::caches::NEEDED;
use super::{FOLDERS, Store, Stored, discard, now, seconds};
use crate::owner::Owner;

/// How the names of this service's files start. It removes no others.
const OWN_NAMES: [&str; 5] = ["keys_", "upload_", "request_", "job_", ".hushloop-partial-"];

fn rows<T>(database: &Connection, query: &str, values: impl Params) -> Stored<Vec<T>>
where
    T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
{
    let mut query = database.prepare(query)?;
    let rows = query.query_map(values, |row| row.try_into())?.collect::<Result<_, _>>()?;
    Ok(rows)
}

impl Store {
    pub(super) fn params_of_unfinished_jobs(&self) -> Stored<Option<PublicParams>> {
        let query = "SELECT terms FROM offer WHERE EXISTS (SELECT 1 FROM jobs WHERE ended_at IS NULL)";
        let public: Option<String> = self.database().query_row(query, [], |row| row.get(0)).optional()?;
        Ok(public.map(|json| serde_json::from_str(&json)).transpose().map_err(io::Error::from)?)
    }

    /// Records the public parameters, and makes files and rows agree. On a tidy folder it writes nothing, so that a
    /// server can start on a full disk.
    pub(super) fn recover(&self, public: &PublicParams) -> Stored<()> {
        let database = self.database();
        let public = serde_json::to_string(public).map_err(io::Error::from)?;
        if !database.prepare("SELECT 1 FROM offer WHERE terms = ?1")?.exists([&public])? {
            database.execute("REPLACE INTO offer (rowid, terms) VALUES (1, ?1)", [&public])?;
        }

        let mut named = HashSet::new();
        for (id, received) in
            rows::<(String, u64)>(&database, "SELECT id, received FROM uploads WHERE digest IS NULL", [])?
        {
            let path = self.upload_file(&id);
            let length = File::options().append(true).create(true).open(&path)?.metadata()?.len();
            if length < received {
                database.execute("UPDATE uploads SET received = ?2 WHERE id = ?1", params![id, length])?;
            }
            named.insert(path);
        }
        for (owner, digest) in rows::<(String, String)>(&database, "SELECT owner, digest FROM keys", [])? {
            let path = self.keys_file(&Owner(owner.clone()), &digest);
            // Keys may be left out of a backup. Their owner then uploads them again.
            if !path.try_exists()? {
                database.execute("DELETE FROM keys WHERE owner = ?1 AND digest = ?2", [owner, digest])?;
            }
            named.insert(path);
        }
        let jobs = "SELECT id, ended_at IS NULL, cache_bytes IS NOT NULL FROM jobs";
        for (id, unfinished, keeps) in rows::<(String, bool, bool)>(&database, jobs, [])? {
            let files = self.job_files(&id);
            named.insert(files.response);
            if unfinished {
                named.extend([files.request, files.checkpoint]);
            }
            if keeps {
                // Caches may be left out of a backup too. They then stop counting against the quota.
                if !unfinished && !files.cache.try_exists()? {
                    database.execute("UPDATE jobs SET cache_bytes = NULL WHERE id = ?1", [&id])?;
                }
                named.insert(files.cache);
            }
        }

        for folder in FOLDERS {
            for entry in fs::read_dir(self.folder.join(folder))? {
                let entry = entry?;
                let own =
                    OWN_NAMES.iter().any(|start| entry.file_name().to_string_lossy().starts_with(start));
                if own && !named.contains(&entry.path()) {
                    discard(&entry.path());
                }
            }
        }
        Ok(())
    }

    /// Removes the uploads, and the unneeded jobs and keys, that have been kept long enough.
    pub fn expire(&self) -> Stored<()> {
        // On a full disk there is nothing to be done about it.
        let _ = self.refill_reserve();
        self.making_room(|| self.remove_expired())
    }

    fn remove_expired(&self) -> Stored<()> {
        let database = self.database();
        let [before, uploads_before] =
            [self.limits.keep, self.limits.keep_upload()].map(|keep| [now() - seconds(keep)]);
        let uploads = "DELETE FROM uploads WHERE used_at < ?1 RETURNING id";
        for (id,) in rows::<(String,)>(&database, uploads, uploads_before)? {
            discard(&self.upload_file(&id));
        }
        let jobs = format!(
            "DELETE FROM jobs WHERE ended_at < ?1 AND followed_at < ?1 AND id NOT IN ({NEEDED}) RETURNING id"
        );
        for (id,) in rows::<(String,)>(&database, &jobs, before)? {
            self.discard_results(&id);
        }
        let keys = "DELETE FROM keys WHERE used_at < ?1 AND NOT EXISTS (
                        SELECT 1 FROM jobs WHERE owner = keys.owner AND keys_digest = digest AND ended_at IS NULL
                    ) RETURNING owner, digest";
        for (owner, digest) in rows::<(String, String)>(&database, keys, before)? {
            discard(&self.keys_file(&Owner(owner), &digest));
        }
        Ok(())
    }
}
