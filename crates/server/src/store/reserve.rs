//! Room on a full disk for the changes that free some: SQLite must write to record even a deletion.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rand::RngCore;
use rusqlite::ErrorCode;

use super::{Store, StoreError, Stored};

const FILE: &str = "reserve";
const RESERVE_BYTES: u64 = 2 << 20;
/// Enough for the pages of a few transactions. Others may take what is given up, so it goes in steps.
const STEP_BYTES: u64 = 128 << 10;

/// Makes `change`, which must be safe to repeat, giving up the reserve of `folder` for as long as it finds no room.
pub(super) fn drawing_on<T>(folder: &Path, mut change: impl FnMut() -> Stored<T>) -> Stored<T> {
    loop {
        match change() {
            Err(error) if lacks_room(&error) && shrink(&folder.join(FILE)).unwrap_or(false) => {}
            outcome => return outcome,
        }
    }
}

/// SQLite reports an exhausted quota, or a limit on the size of files, as a failure of the system.
fn lacks_room(error: &StoreError) -> bool {
    let StoreError::Database(error) = error else { return false };
    matches!(error.sqlite_error_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
}

/// Says whether there was anything left to give up.
fn shrink(path: &Path) -> io::Result<bool> {
    let file = File::options().write(true).open(path)?;
    let length = file.metadata()?.len();
    file.set_len(length.saturating_sub(STEP_BYTES))?;
    file.sync_all().map(|()| length > 0)
}

impl Store {
    /// Makes a change that must work on a full disk, and is safe to repeat.
    pub(super) fn making_room<T>(&self, change: impl Fn() -> Stored<T>) -> Stored<T> {
        match change() {
            // After a checkpoint, SQLite writes over its log from the start. So later changes need no new space.
            Err(error) if lacks_room(&error) => drawing_on(&self.folder, || {
                self.database().query_row("PRAGMA wal_checkpoint(RESTART)", [], |_| Ok(()))?;
                change()
            }),
            outcome => outcome,
        }
    }

    /// Brings the reserve back to its size, if the disk has room for that.
    pub(super) fn refill_reserve(&self) -> io::Result<()> {
        let mut file = File::options().append(true).create(true).open(self.folder.join(FILE))?;
        let missing = RESERVE_BYTES.saturating_sub(file.metadata()?.len());
        self.require_space(missing)?;
        // Zeros would take no room on a disk that compresses.
        let mut filler = vec![0; missing as usize];
        rand::rng().fill_bytes(&mut filler);
        file.write_all(&filler)
    }
}
