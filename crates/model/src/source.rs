//! Where a checkpoint's files come from: this program, a folder, or the hub.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use hushloop_text::terminal_excerpt;
use memmap2::Mmap;
use serde_json::{Map, Value};

use crate::{Hub, ModelError, hub};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const PICKLES: [&str; 2] = ["pytorch_model.bin", "pytorch_model.bin.index.json"];

const BUNDLED_NAME: &str = "bundled";
const BUNDLED: [(&str, &[u8]); 3] = [
    (CONFIG, include_bytes!("../bundled/config.json")),
    (TOKENIZER, include_bytes!("../bundled/tokenizer.json")),
    (WEIGHTS, include_bytes!("../bundled/model.safetensors")),
];

/// Several times the size of the largest published tokenizers.
const MOST_JSON_BYTES: usize = 128 << 20;

/// One file of a checkpoint.
pub(crate) struct File {
    name: String,
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
}

impl File {
    #[allow(unsafe_code)]
    pub fn map(path: &Path) -> Result<Self, ModelError> {
        let name = printable(path);
        let map = fs::File::open(path).and_then(|file| {
            // SAFETY: the map is read-only and is only read as bytes. It relies on no other process
            // rewriting a checkpoint that is in use; the hub's cache replaces files and never edits them.
            unsafe { Mmap::map(&file) }
        });
        match map {
            Ok(map) if map.starts_with(b"version https://git-lfs") => Err(ModelError::LfsPointer(name)),
            Ok(map) => Ok(Self { name, bytes: Box::new(map) }),
            Err(cause) => Err(ModelError::Read { file: name, cause }),
        }
    }

    /// The file's path, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    fn text(&self) -> Result<&str, ModelError> {
        if self.bytes().len() > MOST_JSON_BYTES {
            return Err(ModelError::damaged(&self.name, "it is far too large"));
        }
        let text = str::from_utf8(self.bytes()).map_err(|_| ModelError::NotUtf8(self.name.clone()))?;
        Ok(text.trim_start_matches('\u{feff}'))
    }

    pub fn json(&self) -> Result<Map<String, Value>, ModelError> {
        serde_json::from_str(self.text()?)
            .map_err(|error| ModelError::damaged(&self.name, format!("not a JSON object: {error}")))
    }
}

pub(crate) enum Source<'a> {
    Bundled,
    Folder(PathBuf),
    Hub(&'a Hub, &'a str),
}

impl<'a> Source<'a> {
    /// A folder that exists wins over any other reading of `spec`.
    pub fn find(spec: Option<&'a str>, hub: &'a Hub) -> Result<Self, ModelError> {
        let Some(spec) = spec else { return Ok(Self::Bundled) };
        match fs::metadata(spec) {
            Ok(found) if found.is_dir() => Ok(Self::Folder(spec.into())),
            Ok(_) => Err(ModelError::NotAFolder(terminal_excerpt(spec))),
            Err(_) if spec == BUNDLED_NAME => Ok(Self::Bundled),
            Err(_) if hub::is_model_id(spec) => Ok(Self::Hub(hub, spec)),
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                Err(ModelError::Read { file: terminal_excerpt(spec), cause })
            }
            Err(_) => Err(ModelError::NoSuchFolder(terminal_excerpt(spec))),
        }
    }

    /// The model's name. Clients see it, so it tells nothing of where a folder lies.
    pub fn name(&self) -> String {
        match self {
            Self::Bundled => BUNDLED_NAME.to_owned(),
            Self::Folder(folder) => {
                let whole = fs::canonicalize(folder).unwrap_or_default();
                printable(Path::new(folder.file_name().or(whole.file_name()).unwrap_or("model".as_ref())))
            }
            Self::Hub(_, id) => (*id).to_owned(),
        }
    }

    /// Opens a file that the checkpoint must have.
    pub fn open(&self, file: &str, progress: &dyn Fn(f64)) -> Result<File, ModelError> {
        self.open_if_present(file, progress)?.ok_or_else(|| self.missing(file))
    }

    /// Opens the one weights file, or every shard that the index lists.
    pub fn weights(&self, progress: &dyn Fn(f64)) -> Result<Vec<File>, ModelError> {
        // Asking the hub for the single file first would make a cached sharded model need the network.
        let known_sharded = !self.at_hand(WEIGHTS) && self.at_hand(INDEX);
        if !known_sharded && let Some(file) = self.open_if_present(WEIGHTS, progress)? {
            return Ok(vec![file]);
        }
        let Some(index) = self.open_if_present(INDEX, &|_| {})? else {
            return Err(if PICKLES.iter().any(|file| self.offers(file)) {
                ModelError::PickleOnly(self.label())
            } else {
                self.missing(WEIGHTS)
            });
        };
        let shards = shard_names(&index)?;
        let count = shards.len() as f64;
        let open = |(done, shard): (usize, &String)| {
            self.open(shard, &|share| progress((done as f64 + share) / count))
        };
        shards.iter().enumerate().map(open).collect()
    }

    fn open_if_present(&self, file: &str, progress: &dyn Fn(f64)) -> Result<Option<File>, ModelError> {
        let path = match self {
            Self::Bundled => {
                let found = BUNDLED.iter().find(|(name, _)| *name == file);
                return Ok(found.map(|&(name, bytes)| File { name: name.to_owned(), bytes: Box::new(bytes) }));
            }
            Self::Folder(folder) => Some(folder.join(file)).filter(|path| path.is_file()),
            Self::Hub(hub, id) => hub.fetch(id, file, progress)?,
        };
        path.map(|path| File::map(&path)).transpose()
    }

    /// Whether the file can be opened without a download.
    fn at_hand(&self, file: &str) -> bool {
        match self {
            Self::Bundled => BUNDLED.iter().any(|(name, _)| *name == file),
            Self::Folder(folder) => folder.join(file).is_file(),
            Self::Hub(hub, id) => hub.cached(id, file).is_some(),
        }
    }

    fn offers(&self, file: &str) -> bool {
        self.at_hand(file) || matches!(self, Self::Hub(hub, id) if hub.offers(id, file))
    }

    /// The model as the user named it.
    fn label(&self) -> String {
        if let Self::Folder(folder) = self { printable(folder) } else { self.name() }
    }

    fn missing(&self, file: &str) -> ModelError {
        match self {
            Self::Hub(..) if file == CONFIG => ModelError::Unknown { model: self.label(), status: 404 },
            _ => ModelError::MissingFile { model: self.label(), file: file.to_owned() },
        }
    }
}

/// The files that an index lists. They must lie beside it.
fn shard_names(index: &File) -> Result<BTreeSet<String>, ModelError> {
    let json = index.json()?;
    let Some(Value::Object(shards)) = json.get("weight_map") else {
        return Err(ModelError::damaged(index.name(), "it has no weight_map"));
    };
    let plain_name = |shard: &Value| match shard.as_str() {
        Some(name) if hub::is_plain_name(name) => Ok(name.to_owned()),
        _ => Err(ModelError::damaged(index.name(), format!("{shard} is not a plain file name"))),
    };
    shards.values().map(plain_name).collect()
}

fn printable(path: &Path) -> String {
    hushloop_text::terminal_safe(&path.to_string_lossy())
}
