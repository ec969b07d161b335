//! Calibrations on disk. A default one can be recomputed, so if it is damaged or outdated it is replaced.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hushloop_model::Model;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::TUNED;
use crate::Selection;

/// Change the number whenever a field changes its meaning. That also hides every calibration that an operator made.
const RECIPE: &str = "hushloop calibration 2";

/// Change this whenever the corpus or a margin changes. Only default calibrations are then made again.
const DEFAULTS: &[u8] = b"defaults 3";

/// The place of one calibration. Its file holds a checksum line and then JSON.
pub(crate) struct Entry {
    folder: PathBuf,
    key: blake3::Hash,
}

impl Entry {
    pub fn new(folder: &Path, model: &Model, prefix: &[u32], context: usize, selection: Selection) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key(RECIPE);
        hasher.update(&[selection as u8]).update(&model.digest()).update(&(context as u64).to_le_bytes());
        for token in prefix {
            hasher.update(&token.to_le_bytes());
        }
        if context != TUNED {
            hasher.update(DEFAULTS);
            model.chat_tail().iter().for_each(|token| _ = hasher.update(&token.to_le_bytes()));
        }
        Self { folder: folder.to_owned(), key: hasher.finalize() }
    }

    /// That of the ranges of position 0.
    pub fn position_zero(folder: &Path, model: &Model) -> Self {
        let key = blake3::Hasher::new_derive_key(RECIPE).update(&model.digest()).update(DEFAULTS).finalize();
        Self { folder: folder.to_owned(), key }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let text = fs::read_to_string(self.path()).ok()?;
        let (checksum, json) = text.split_once('\n')?;
        (checksum == self.checksum(json)).then(|| serde_json::from_str(json).ok())?
    }

    pub fn write(&self, ranges: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_string(ranges)?;
        let mut file = self.draft()?;
        write!(file, "{}\n{json}", self.checksum(&json))?;
        file.as_file().sync_all()?;
        file.persist(self.path())?;
        Ok(())
    }

    /// An empty file beside this one, which goes away unless it is kept.
    pub fn draft(&self) -> io::Result<tempfile::NamedTempFile> {
        fs::create_dir_all(&self.folder)?;
        tempfile::NamedTempFile::new_in(&self.folder)
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(format!("{}.calibration", &self.key.to_hex()[..32]))
    }

    /// Keyed, so that a file under another's name does not pass.
    fn checksum(&self, json: &str) -> String {
        blake3::keyed_hash(self.key.as_bytes(), json.as_bytes()).to_string()
    }
}
