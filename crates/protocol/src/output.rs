//! Output files that appear whole or not at all, and never in the place of a secret key.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::{Fault, FileError, Kind};

const TEMPORARY_PREFIX: &str = ".hushloop-partial-";

/// A file being written. Dropping it leaves nothing behind.
///
/// Where the system allows it the file has no name until [`Output::commit`], so that nothing is left
/// even when the process is killed. Elsewhere it has a hidden temporary name.
pub struct Output {
    file: File,
    temporary: Option<tempfile::TempPath>,
    path: PathBuf,
    /// None for a file that is not in our container.
    kind: Option<Kind>,
}

impl Output {
    /// Checks that a file of `kind` may be written at `path`, and starts it.
    pub fn create(path: &Path, kind: Kind) -> Result<Self, FileError> {
        Self::beside(path, Some(kind))
    }

    /// Like [`Output::create`] for a file of another format, which replaces none of ours.
    pub fn create_other(path: &Path) -> Result<Self, FileError> {
        Self::beside(path, None)
    }

    fn beside(path: &Path, kind: Option<Kind>) -> Result<Self, FileError> {
        // A symbolic link is followed, as by any other program, and not replaced.
        let path =
            if path.is_symlink() { fs::canonicalize(path).unwrap_or(path.into()) } else { path.into() };
        Self::start(folder_of(&path), &path, kind)
    }

    /// Like [`Output::create`] for a path whose folder will be made before the commit. `staging` is
    /// an existing folder on the same disk.
    pub fn create_in(staging: &Path, path: &Path, kind: Kind) -> Result<Self, FileError> {
        Self::start(staging, path, Some(kind))
    }

    fn start(staging: &Path, path: &Path, kind: Option<Kind>) -> Result<Self, FileError> {
        let fail = |error| Fault::Write(error).of(path.display());
        if path.file_name().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(fail(io::Error::other("the path does not name a file")));
        }
        check_replaceable(path, kind).map_err(|fault| fault.of(path.display()))?;
        let mode = if kind == Some(Kind::SecretKey) { 0o600 } else { 0o666 };
        let (file, temporary) = match system::unnamed_file(staging, mode) {
            Some(file) => (file, None),
            None => named_file(staging, mode).map(|(file, name)| (file, Some(name))).map_err(fail)?,
        };
        Ok(Self { file, temporary, path: path.into(), kind })
    }

    /// Fails if the disk is known to have less than `needed` bytes free.
    pub fn require_space(&self, needed: u64) -> Result<(), FileError> {
        match system::free_bytes(&self.file) {
            Some(free) if free < needed => Err(Fault::NoSpace { needed, free }.of(self.path.display())),
            _ => Ok(()),
        }
    }

    /// Attributes an error to the writing of this file.
    pub fn failed(&self, error: io::Error) -> FileError {
        Fault::Write(error).of(self.path.display())
    }

    /// Waits until what was written is on the disk.
    pub fn sync(&self) -> Result<(), FileError> {
        self.file.sync_all().map_err(|error| self.failed(error))
    }

    /// Gives the complete file its name. A key never takes the place of another file.
    pub fn commit(mut self) -> Result<(), FileError> {
        self.sync()?;
        check_replaceable(&self.path, self.kind).map_err(|fault| fault.of(self.path.display()))?;
        self.link().map_err(|error| self.failed(error))?;
        // The new name is durable once its folder is. Not every system can synchronise one.
        let _ = File::open(folder_of(&self.path)).and_then(|folder| folder.sync_all());
        Ok(())
    }

    fn link(&mut self) -> io::Result<()> {
        let persisted = match self.temporary.take() {
            Some(temporary) if is_key(self.kind) => temporary.persist_noclobber(&self.path),
            Some(temporary) => temporary.persist(&self.path),
            None => return self.name_unnamed(),
        };
        persisted.map_err(|failure| failure.error)
    }

    fn name_unnamed(&self) -> io::Result<()> {
        // Only a rename replaces a file atomically, and it needs a name to start from. That name follows from the
        // file's own, so what a process leaves when it is killed in between goes when the file is next written.
        let hash = blake3::hash(self.path.file_name().unwrap_or_default().as_encoded_bytes());
        let passing = folder_of(&self.path).join(format!("{TEMPORARY_PREFIX}{:.16}", hash.to_hex()));
        let _ = fs::remove_file(&passing);
        match system::link(&self.file, &self.path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && !is_key(self.kind) => {
                system::link(&self.file, &passing)?;
                fs::rename(&passing, &self.path).inspect_err(|_| drop(fs::remove_file(&passing)))
            }
            outcome => outcome,
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// The bytes that may still be written to the disk that holds `file`, if the system tells.
pub fn free_bytes(file: &File) -> Option<u64> {
    system::free_bytes(file)
}

fn is_key(kind: Option<Kind>) -> bool {
    matches!(kind, Some(Kind::SecretKey | Kind::EvaluationKeys))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// An existing file may be replaced unless it is a key, one of our files of another kind (surely an
/// input, named by mistake), or a device or folder.
fn check_replaceable(path: &Path, kind: Option<Kind>) -> Result<(), Fault> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(Fault::Write(error)),
        Ok(about) if !about.is_file() => return Err(Fault::Protected("a folder or a device")),
        Ok(_) => {}
    }
    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(Kind::CLAIM_BYTES as u64).read_to_end(&mut start))
        .map_err(Fault::Write)?;
    match Kind::claimed_by(&start) {
        Some(found) if Some(found) != kind || is_key(kind) => Err(Fault::Protected(found.noun())),
        // A secret key whose first bytes are damaged can still be mended.
        _ if path.ends_with("secret.key") => Err(Fault::Protected(Kind::SecretKey.noun())),
        _ if is_key(kind) => Err(Fault::Protected("in the way of a new key")),
        _ => Ok(()),
    }
}

#[cfg_attr(not(unix), allow(unused_variables))]
fn named_file(folder: &Path, mode: u32) -> io::Result<(File, tempfile::TempPath)> {
    let mut options = File::options();
    options.write(true).create_new(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    Ok(tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .make_in(folder, |name| options.open(name))?
        .into_parts())
}

#[cfg(target_os = "linux")]
mod system {
    use std::os::fd::AsRawFd;
    use std::{fs::File, io, path::Path};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    fn alias(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    pub fn unnamed_file(folder: &Path, mode: u32) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)).ok()?);
        Path::new(&alias(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, alias(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    pub fn free_bytes(file: &File) -> Option<u64> {
        // Some network and virtual file systems report no size at all.
        let disk = rustix::fs::fstatvfs(file).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::{fs::File, io, path::Path};

    pub fn unnamed_file(_: &Path, _: u32) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn free_bytes(_: &File) -> Option<u64> {
        None
    }
}
