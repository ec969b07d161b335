//! Where a checkpoint's files come from: this program, a folder, or the hub.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use hushloop_base::terminal_excerpt;
use memmap2::Mmap;
use serde_json::{Map, Value};

use crate::file_names::{CONFIG, INDEX, TOKENIZER, WEIGHTS};
use crate::hub::{self, Repository};
use crate::{Hub, ModelError};

const PICKLE_ENDINGS: [&str; 4] = [".pt", ".pth", ".ckpt", ".pkl"];

pub(crate) const RANDOM: &str = "random:";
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
            Ok(map) if map.starts_with(b"GGUF") => Err(ModelError::Gguf(name)),
            // What `torch.save` writes today: a zip archive.
            Ok(map) if map.starts_with(b"PK\x03\x04") => Err(ModelError::PickleOnly(name)),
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

    pub fn text(&self) -> Result<&str, ModelError> {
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

/// What the name of a model stands for.
pub(crate) enum Origin<'a> {
    /// Random weights in this shape.
    Random(&'a str),
    Files(Source<'a>),
}

impl<'a> Origin<'a> {
    pub fn find(spec: Option<&'a str>, hub: &'a Hub) -> Result<Self, ModelError> {
        let origin = match spec.and_then(|spec| spec.strip_prefix(RANDOM)) {
            Some(shape) => Self::Random(shape),
            None => Self::Files(Source::find(spec, hub)?),
        };
        let kind = match origin {
            Self::Random(_) => "made of random weights",
            Self::Files(Source::Bundled) => "the model inside the program",
            Self::Files(Source::Folder(_)) => "a folder",
            Self::Files(Source::Hub(_)) => return Ok(origin),
        };
        let Some(revision) = &hub.revision else { return Ok(origin) };
        let model = terminal_excerpt(spec.unwrap_or(BUNDLED_NAME));
        Err(ModelError::NoRevisions { model, kind, revision: terminal_excerpt(revision) })
    }
}

pub(crate) enum Source<'a> {
    Bundled,
    Folder(PathBuf),
    Hub(Repository<'a>),
}

impl<'a> Source<'a> {
    /// A folder that exists wins over any other reading of `spec`.
    fn find(spec: Option<&'a str>, hub: &'a Hub) -> Result<Self, ModelError> {
        let Some(spec) = spec else { return Ok(Self::Bundled) };
        match fs::metadata(spec) {
            Ok(found) if found.is_dir() => Ok(Self::Folder(spec.into())),
            Ok(_) => {
                let label = terminal_excerpt(spec);
                Err(foreign_format(&[spec.to_owned()], &label).unwrap_or(ModelError::NotAFolder(label)))
            }
            Err(_) if spec == BUNDLED_NAME => Ok(Self::Bundled),
            Err(_) if hub::is_model_id(spec) => Ok(Self::Hub(Repository::new(hub, spec)?)),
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
            Self::Hub(repository) => repository.id.to_owned(),
        }
    }

    /// Opens a file that the checkpoint must have.
    pub fn open(&self, file: &str, progress: &dyn Fn(f64)) -> Result<File, ModelError> {
        self.open_if_present(file, progress)?.ok_or_else(|| self.missing(file))
    }

    /// Opens a small file that the checkpoint may lack.
    pub fn optional(&self, file: &str) -> Result<Option<File>, ModelError> {
        match self {
            Self::Hub(repository) => repository.optional(file)?.map(|path| File::map(&path)).transpose(),
            _ => self.open_if_present(file, &|_| {}),
        }
    }

    /// Opens the one weights file, or every shard that the index lists.
    pub fn weights(&self, progress: &dyn Fn(f64)) -> Result<Vec<File>, ModelError> {
        // Asking the hub for the single file first would make a cached sharded model need the network.
        let known_sharded = !self.at_hand(WEIGHTS) && self.at_hand(INDEX);
        if !known_sharded && let Some(file) = self.open_if_present(WEIGHTS, progress)? {
            return Ok(vec![file]);
        }
        let index = self.open_if_present(INDEX, &|_| {})?.ok_or_else(|| self.missing(WEIGHTS))?;
        let shards = shard_names(&index)?;
        let count = shards.len() as f64;
        let open = |(done, shard): (usize, &String)| {
            self.open_if_present(shard, &|share| progress((done as f64 + share) / count))?
                .ok_or_else(|| ModelError::MissingShard { model: self.label(), file: shard.clone() })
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
            Self::Hub(repository) => repository.fetch(file, progress)?,
        };
        path.map(|path| File::map(&path)).transpose()
    }

    /// Whether the file can be opened without a download.
    fn at_hand(&self, file: &str) -> bool {
        match self {
            Self::Bundled => BUNDLED.iter().any(|(name, _)| *name == file),
            Self::Folder(folder) => folder.join(file).is_file(),
            Self::Hub(repository) => repository.cached(file).is_some(),
        }
    }

    /// The names of the model's files, as far as they can be learnt.
    fn listing(&self) -> Vec<String> {
        match self {
            Self::Bundled => Vec::new(),
            Self::Folder(folder) => {
                let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
            }
            Self::Hub(repository) => repository.listing().unwrap_or_default(),
        }
    }

    /// The model as the user named it.
    fn label(&self) -> String {
        if let Self::Folder(folder) = self { printable(folder) } else { self.name() }
    }

    /// Why `file` is not there, as far as the other files tell.
    fn missing(&self, file: &str) -> ModelError {
        let (files, model) = (self.listing(), self.label());
        if let Self::Hub(repository) = self
            && file == CONFIG
            && files.is_empty()
        {
            return repository.not_found();
        }
        let shard = files.iter().any(|name| name.starts_with("model-") && name.ends_with(".safetensors"));
        let foreign =
            foreign_format(&files, &model).filter(|_| !shard && !files.iter().any(|name| name == WEIGHTS));
        foreign.unwrap_or(match file {
            TOKENIZER => ModelError::MissingTokenizer(model),
            WEIGHTS if shard => ModelError::MissingFile { model, file: INDEX.to_owned() },
            _ => ModelError::MissingFile { model, file: file.to_owned() },
        })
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

/// The refusal for weights in a format that is not read, if `files` has any.
fn foreign_format(files: &[String], model: &str) -> Option<ModelError> {
    let is_pickle = |file: &String| {
        file.contains("pytorch_model") || PICKLE_ENDINGS.iter().any(|ending| file.ends_with(ending))
    };
    if files.iter().any(|file| file.to_lowercase().ends_with(".gguf")) {
        Some(ModelError::Gguf(model.to_owned()))
    } else {
        files.iter().any(is_pickle).then(|| ModelError::PickleOnly(model.to_owned()))
    }
}

fn printable(path: &Path) -> String {
    hushloop_base::terminal_safe(&path.to_string_lossy())
}
