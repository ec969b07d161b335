//! Files from Hugging Face, through the cache and the settings that its other clients use.

mod download;
mod http;
mod proxy;
mod store;

use std::ffi::OsString;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use hushloop_text::terminal_excerpt;
use serde_json::Value;

use crate::ModelError;
use http::Failure;
pub use proxy::Proxies;
use store::Store;

const MOST_LISTING_BYTES: u64 = 16 << 20;
const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

/// Where models are downloaded from and kept. It is not `Debug`, because it holds a token.
#[derive(Clone)]
pub struct Hub {
    /// The folder of cached models.
    pub cache: PathBuf,
    /// The address of the hub or of a mirror.
    pub endpoint: String,
    /// The access token for private and gated models.
    pub token: Option<String>,
    /// Whether downloads are forbidden.
    pub offline: bool,
    /// How long the hub may stay silent before a download is given up.
    pub patience: Duration,
    /// The proxies that requests go through.
    pub proxies: Proxies,
}

impl Hub {
    /// The settings in this process's environment.
    pub fn from_env() -> Self {
        Self::from_variables(&|name| env::var_os(name))
    }

    /// The settings that `variable` gives for `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_TOKEN`,
    /// `HF_HUB_OFFLINE`, `NO_PROXY` and their like. An empty variable counts as unset.
    pub fn from_variables(variable: &dyn Fn(&str) -> Option<OsString>) -> Self {
        let text =
            |name: &str| variable(name)?.to_str().map(str::trim).filter(|v| !v.is_empty()).map(str::to_owned);
        let user = env::home_dir().unwrap_or_default();
        let path = |name| {
            let path = PathBuf::from(variable(name).filter(|value| !value.is_empty())?);
            Some(path.strip_prefix("~").map_or(path.clone(), |rest| user.join(rest)))
        };
        let home = path("HF_HOME")
            .unwrap_or_else(|| path("XDG_CACHE_HOME").unwrap_or(user.join(".cache")).join("huggingface"));
        let saved_token = || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        Self {
            cache: path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or(home.join("hub")),
            endpoint: text("HF_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.into()),
            token: text("HF_TOKEN")
                .or_else(saved_token)
                .map(|t| t.trim().to_owned())
                .filter(|t| !t.is_empty()),
            offline: text("HF_HUB_OFFLINE")
                .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str())),
            patience: text("HF_HUB_DOWNLOAD_TIMEOUT")
                .and_then(|seconds| seconds.parse().ok())
                .filter(|&seconds| seconds > 0)
                .map_or(DEFAULT_PATIENCE, Duration::from_secs),
            proxies: Proxies::from_variables(&text),
        }
    }

    pub(crate) fn cached(&self, model: &str, file: &str) -> Option<PathBuf> {
        Store::new(&self.cache, model).get(file)
    }

    /// The file's place in the cache, after downloading it if need be, or `None` if the model lacks it.
    pub(crate) fn fetch(
        &self,
        model: &str,
        file: &str,
        progress: &dyn Fn(f64),
    ) -> Result<Option<PathBuf>, ModelError> {
        if let Some(path) = self.cached(model, file) {
            return Ok(Some(path));
        }
        if self.offline {
            return Err(ModelError::Offline { model: model.to_owned(), file: file.to_owned() });
        }
        let failure = match self.download(model, file, progress) {
            Ok(path) => return Ok(Some(path)),
            Err(failure) => failure,
        };
        let (model, file) = (model.to_owned(), file.to_owned());
        Err(match failure {
            Failure::Status(_, code) if code == "GatedRepo" => ModelError::Gated(model),
            Failure::Status(404, _) => return Ok(None),
            // The hub does not reveal whether a model that it refuses exists.
            Failure::Status(status @ (401 | 403), _) => ModelError::Unknown { model, status },
            Failure::Status(status, _) => {
                ModelError::Network { model, file, cause: format!("the hub answered HTTP {status}") }
            }
            Failure::Network(cause) => ModelError::Network { model, file, cause: terminal_excerpt(&cause) },
            Failure::Busy => ModelError::Busy(model),
            Failure::Cache(cause) => {
                ModelError::Cache { file, folder: terminal_excerpt(&self.cache.to_string_lossy()), cause }
            }
        })
    }

    /// The names of the model's files, if the hub tells them.
    pub(crate) fn listing(&self, model: &str) -> Option<Vec<String>> {
        let answer = (!self.offline).then(|| self.request("GET", &format!("api/models/{model}"), 0))?.ok()?;
        let listing: Value =
            serde_json::from_reader(answer.response.into_reader().take(MOST_LISTING_BYTES)).ok()?;
        listing["siblings"]
            .as_array()?
            .iter()
            .map(|file| Some(file["rfilename"].as_str()?.to_owned()))
            .collect()
    }
}

/// Whether `spec` has the form `name` or `owner/name`.
pub(crate) fn is_model_id(spec: &str) -> bool {
    spec.split('/').count() <= 2 && spec.split('/').all(is_plain_name)
}

/// Whether `name` is safe as one segment of both a path and an address.
pub(crate) fn is_plain_name(name: &str) -> bool {
    (1..=96).contains(&name.len())
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
