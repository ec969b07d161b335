//! The key folder: `secret.key`, `eval.keys` and `manifest`.
//!
//! They get their names in that order. So a folder with no manifest can be completed from its secret, and one that has
//! the others and no secret has lost it.

use std::fs;
use std::io::Write;
use std::path::Path;

use hushloop_ckks::SecretKey;
use hushloop_protocol::{EvaluationKeysReader, Fault, FileError, Kind, Manifest, Output, Reader, Stamp};

use crate::secret::{Secret, is_protected, write_keys, write_secret};
use crate::{Client, ClientError, Passphrase};

/// The name of the secret key in a key folder.
pub const SECRET_FILE: &str = "secret.key";
/// The name of the evaluation keys in a key folder.
pub const EVALUATION_FILE: &str = "eval.keys";
/// The name of the manifest in a key folder.
pub const MANIFEST_FILE: &str = "manifest";

/// What git, and tools that upload a working directory as Ray does, must leave out of a key folder.
const IGNORED: &str = "/secret.key\n/eval.keys\n/ids/\n/labels/\n/proxy/\n/requests\n";

/// The folder of one key set, which need not exist.
#[derive(Clone, Copy)]
pub struct KeyFolder<'a>(pub &'a Path);

impl KeyFolder<'_> {
    /// Whether a file of this name is there, in whatever state.
    pub fn has(self, name: &str) -> bool {
        self.0.join(name).symlink_metadata().is_ok()
    }

    /// Fails if the folder has one of these `files` and no secret.
    pub fn require_secret_beside(self, files: &[&str]) -> Result<(), ClientError> {
        // The secret is looked for last, since a process that is making the keys names it first.
        let is_lost = files.iter().any(|name| self.has(name)) && !self.has(SECRET_FILE);
        if is_lost { Err(ClientError::LostSecret(self.0.into())) } else { Ok(()) }
    }

    /// Whether its secret can be read only with a passphrase.
    pub fn needs_passphrase(self) -> bool {
        is_protected(&self.0.join(SECRET_FILE))
    }

    /// Whether the secret's permissions let other users read it.
    pub fn is_exposed(self) -> bool {
        #[cfg(unix)]
        let is_open = |about: fs::Metadata| std::os::unix::fs::MetadataExt::mode(&about) & 0o044 != 0;
        #[cfg(not(unix))]
        let is_open = |_| false;
        fs::metadata(self.0.join(SECRET_FILE)).is_ok_and(is_open)
    }

    /// Makes the evaluation keys again from the secret alone, unless they are there and intact. Returns their stamp.
    pub fn restore_evaluation_keys(
        self,
        passphrase: Option<&Passphrase>,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Stamp, ClientError> {
        let secret = self.secret(passphrase)?;
        self.restore(&secret.stamp, &secret.key, progress).map(|()| secret.stamp)
    }

    fn secret(self, passphrase: Option<&Passphrase>) -> Result<Secret, ClientError> {
        self.require_secret_beside(&[EVALUATION_FILE, MANIFEST_FILE])?;
        Secret::read(&self.0.join(SECRET_FILE), passphrase)
    }

    fn restore(
        self,
        stamp: &Stamp,
        key: &SecretKey,
        progress: &mut dyn FnMut(f64),
    ) -> Result<(), ClientError> {
        let path = self.0.join(EVALUATION_FILE);
        let own = || {
            let keys = EvaluationKeysReader::new(Reader::open(&path).ok()?).ok()?;
            keys.stamp().require_same(stamp).is_ok().then_some(keys)
        };
        // An intact file of other keys, or of a later version, is not ours to remove.
        let is_damaged = |error: FileError| {
            matches!(error.fault, Fault::Foreign | Fault::Truncated(_) | Fault::Corrupted(_))
        };
        let must_go = match own().map(|keys| keys.check(key.context())) {
            Some(Ok(())) => return Ok(()),
            Some(Err(_)) => true,
            None => Reader::open(&path).is_err_and(is_damaged),
        };
        if must_go {
            fs::remove_file(&path).map_err(|error| Fault::Write(error).of(path.display()))?;
        }
        let mut file = Output::create(&path, Kind::EvaluationKeys)?;
        file.require_space(stamp.public.key_bytes(key.context()))?;
        progress(0.0);
        write_keys(&mut file, stamp, key, progress).map_err(|error| file.failed(error))?;
        // Another process may have made them meanwhile.
        Ok(file.commit().or_else(|error| own().map(drop).ok_or(error))?)
    }
}

impl Client {
    /// Loads the secret key and its manifest. The evaluation keys need not be there.
    pub fn open(folder: &Path, passphrase: Option<&Passphrase>) -> Result<Self, ClientError> {
        let secret = KeyFolder(folder).secret(passphrase)?;
        if !KeyFolder(folder).has(MANIFEST_FILE) {
            return Err(ClientError::NoManifest(folder.into()));
        }
        Self::of(secret, Manifest::read(Reader::open(&folder.join(MANIFEST_FILE))?)?, folder)
    }

    /// Loads the secret key, and takes `manifest` for its own.
    pub fn open_for(
        folder: &Path,
        manifest: Manifest,
        passphrase: Option<&Passphrase>,
    ) -> Result<Self, ClientError> {
        Self::of(KeyFolder(folder).secret(passphrase)?, manifest, folder)
    }

    fn of(mut secret: Secret, mut manifest: Manifest, folder: &Path) -> Result<Self, ClientError> {
        manifest.header.public.settle_on(secret.stamp.public.preset);
        let same = secret.stamp.public.require_suited(&manifest.header.public);
        same.map_err(|mismatch| ClientError::ForeignManifest(folder.into(), mismatch))?;
        // Keys serve any context.
        secret.stamp.public.context = manifest.header.public.context;
        Self::new(secret, manifest)
    }

    /// Makes the evaluation keys again, unless the folder has them and they are intact.
    pub fn restore_evaluation_keys(
        &self,
        folder: &Path,
        progress: &mut dyn FnMut(f64),
    ) -> Result<(), ClientError> {
        KeyFolder(folder).restore(&self.stamp, &self.secret, progress)
    }

    /// Writes the manifest into the folder.
    pub fn save_manifest(&self, folder: &Path) -> Result<(), ClientError> {
        let mut file = Output::create(&folder.join(MANIFEST_FILE), Kind::Manifest)?;
        self.manifest.write(&mut file).map_err(|error| file.failed(error))?;
        Ok(file.commit()?)
    }

    /// Generates the evaluation keys and writes all three files, or none. The folder is made last,
    /// if it is missing. `progress` is first called once the checks have passed.
    pub fn save(
        &self,
        folder: &Path,
        passphrase: Option<&Passphrase>,
        progress: &mut dyn FnMut(f64),
    ) -> Result<(), ClientError> {
        KeyFolder(folder).require_secret_beside(&[EVALUATION_FILE])?;
        let staging = folder.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok());
        let start =
            |name, kind| Output::create_in(staging.unwrap_or(Path::new(".")), &folder.join(name), kind);
        let mut secret = start(SECRET_FILE, Kind::SecretKey)?;
        let mut evaluation = start(EVALUATION_FILE, Kind::EvaluationKeys)?;
        let mut manifest = start(MANIFEST_FILE, Kind::Manifest)?;
        evaluation.require_space(self.evaluation_key_bytes())?;

        progress(0.0);
        write_secret(&mut secret, &self.stamp, &self.secret, passphrase)
            .map_err(|error| secret.failed(error))?;
        self.manifest.write(&mut manifest).map_err(|error| manifest.failed(error))?;
        self.write_evaluation_keys(&mut evaluation, progress).map_err(|error| evaluation.failed(error))?;
        publish(folder, [(SECRET_FILE, secret), (EVALUATION_FILE, evaluation), (MANIFEST_FILE, manifest)])?;
        // The keys are whole without this file, and one that is there already is its owner's.
        let _ = fs::File::create_new(folder.join(".gitignore"))
            .and_then(|mut file| file.write_all(IGNORED.as_bytes()));
        Ok(())
    }
}

/// Names the files in order. The secret key goes first, so that of two racing processes one gets
/// the whole folder.
fn publish(folder: &Path, files: [(&str, Output); 3]) -> Result<(), FileError> {
    // The slow part comes before any name appears, which leaves an interruption almost no time.
    files.iter().try_for_each(|(_, file)| file.sync())?;
    fs::create_dir_all(folder).map_err(|error| Fault::Write(error).of(folder.display()))?;
    let mut published = Vec::new();
    for (name, file) in files {
        if let Err(error) = file.commit() {
            for path in published {
                // The first error is the one to report.
                let _ = fs::remove_file(path);
            }
            return Err(error);
        }
        published.push(folder.join(name));
    }
    Ok(())
}
