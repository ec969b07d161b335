//! The released versions of the database. A folder of an earlier version is upgraded when it is opened, so no other
//! module knows more than the present schema, which is `schema.sql`.

use std::path::Path;

use rusqlite::Connection;

/// The statements that turn version 1 into version 2, and so on.
const UPGRADES: [&str; 2] = [
    "ALTER TABLE jobs ADD COLUMN request_id TEXT;",
    "ALTER TABLE jobs ADD COLUMN cache_bytes INTEGER;
     ALTER TABLE jobs ADD COLUMN after_request TEXT;
     ALTER TABLE jobs ADD COLUMN parent TEXT;
     ALTER TABLE jobs ADD COLUMN followed_at INTEGER NOT NULL DEFAULT 0;",
];
/// The version of the schema and of the folder's layout.
pub(super) const VERSION: i64 = UPGRADES.len() as i64 + 1;

/// Opens or makes the database, and returns its version too.
pub(super) fn connect(path: &Path) -> rusqlite::Result<(Connection, i64)> {
    // SQLite would read a relative path that starts with `file:` as a URI.
    let mut database = Connection::open(Path::new(".").join(path))?;
    database
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
    match database.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => reach_present(&mut database, include_str!("schema.sql")).map(|()| (database, VERSION)),
        version => Ok((database, version)),
    }
}

/// Brings a database from `version`, which must be from 1 to [`VERSION`], to the present one.
pub(super) fn upgrade(database: &mut Connection, version: i64) -> rusqlite::Result<()> {
    match &UPGRADES[version as usize - 1..] {
        [] => Ok(()),
        steps => reach_present(database, &steps.concat()),
    }
}

/// Runs the statements that bring the schema to the present version, all or none.
fn reach_present(database: &mut Connection, statements: &str) -> rusqlite::Result<()> {
    let transaction = database.transaction()?;
    transaction.execute_batch(&format!("{statements} PRAGMA user_version = {VERSION}"))?;
    transaction.commit()
}
