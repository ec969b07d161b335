//! Files from Hugging Face, through the cache and the settings that its other clients use.
//!
//! The `hf-hub` crate is not used, because its downloads trust the server. Versions 0.4 and 0.5 send the token on
//! to the storage, make paths of unchecked headers and have no timeout. Version 1.0 makes the same paths, does
//! not resume, and stores an error page as the file.

mod download;
mod http;
mod names;
mod proxy;
mod repository;
mod retry;
mod store;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

pub(crate) use names::{is_model_id, is_plain_name};
pub use proxy::Proxies;
pub(crate) use repository::Repository;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);
const DEFAULT_BACKOFF: Duration = Duration::from_secs(1);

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
    /// The wait before a request is first repeated to an overloaded hub. It doubles each time.
    pub backoff: Duration,
    /// The branch, tag or commit to load, or `None` for the main branch.
    pub revision: Option<String>,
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
            backoff: DEFAULT_BACKOFF,
            revision: None,
        }
    }

    /// Loads models at a branch, tag or commit, in place of the main branch. Loading then refuses a model that
    /// is not on the hub.
    #[must_use]
    pub fn revision(self, revision: &str) -> Self {
        Self { revision: Some(revision.to_owned()), ..self }
    }
}
