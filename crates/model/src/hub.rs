//! Files from Hugging Face, through the cache and the settings that its other clients use.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{env, fs, thread};

use hf_hub::api::Progress;
use hf_hub::api::sync::{Api, ApiBuilder, ApiError};
use hushloop_text::terminal_excerpt;

use crate::ModelError;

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
}

impl Hub {
    /// The settings in this process's environment.
    pub fn from_env() -> Self {
        Self::from_variables(&|name| env::var_os(name))
    }

    /// The settings that `variable` gives for `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_TOKEN`,
    /// `HF_HUB_OFFLINE` and their like. An empty variable counts as unset.
    pub fn from_variables(variable: &dyn Fn(&str) -> Option<OsString>) -> Self {
        let text =
            |name| variable(name)?.to_str().map(str::trim).filter(|v| !v.is_empty()).map(str::to_owned);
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
        }
    }

    pub(crate) fn cached(&self, model: &str, file: &str) -> Option<PathBuf> {
        hf_hub::Cache::new(self.cache.clone()).model(model.to_owned()).get(file)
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
        let (repository, name) = (model.to_owned(), file.to_owned());
        self.request(model, file, progress, move |api, reporter| {
            api.model(repository).download_with_progress(&name, reporter)
        })
    }

    /// Whether the hub says that the model has the file, which is not downloaded.
    pub(crate) fn offers(&self, model: &str, file: &str) -> bool {
        let repository = model.to_owned();
        let listing = self.request(model, file, &|_| {}, move |api, _| api.model(repository).info());
        matches!(listing, Ok(Some(info)) if info.siblings.iter().any(|sibling| sibling.rfilename == file))
    }

    /// Runs `call` on a thread of its own, because the client has no timeout for a stalled connection.
    fn request<T: Send + 'static>(
        &self,
        model: &str,
        file: &str,
        progress: &dyn Fn(f64),
        call: impl FnOnce(Api, Reporter) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<Option<T>, ModelError> {
        if self.offline {
            return Err(ModelError::Offline { model: model.to_owned(), file: file.to_owned() });
        }
        // The HTTP client would quote a malformed header, token included, in its error.
        if self.token.as_ref().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(network(model, file, "HF_TOKEN holds characters that no token has"));
        }
        let builder = ApiBuilder::from_cache(hf_hub::Cache::new(self.cache.clone()))
            .with_endpoint(self.endpoint.trim_end_matches('/').to_owned())
            .with_token(self.token.clone());
        let (shares, received) = mpsc::channel();
        let worker = thread::spawn(move || call(builder.build()?, Reporter { shares, done: 0, size: 0 }));
        let mut reported = -1.0;
        loop {
            match received.recv_timeout(self.patience) {
                Ok(share) if share > reported => {
                    reported = share;
                    progress(share);
                }
                Ok(_) => {}
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    return Err(network(model, file, &format!("no answer for {:?}", self.patience)));
                }
            }
        }
        match worker.join() {
            Ok(Ok(answer)) => Ok(Some(answer)),
            Ok(Err(error)) => self.explain(model, file, error).map_or(Ok(None), Err),
            Err(_) => Err(network(model, file, "the answer was not understood")),
        }
    }

    /// The error to report, or `None` if the hub only said that there is no such file.
    fn explain(&self, model: &str, file: &str, error: ApiError) -> Option<ModelError> {
        use ErrorKind::{NotADirectory, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        Some(match error {
            ApiError::RequestError(error) => match *error {
                ureq::Error::Status(_, answer) if answer.header("x-error-code") == Some("GatedRepo") => {
                    ModelError::Gated(model.to_owned())
                }
                ureq::Error::Status(404, _) => return None,
                // The hub does not reveal whether a model that it refuses exists.
                ureq::Error::Status(status @ (401 | 403), _) => {
                    ModelError::Unknown { model: model.to_owned(), status }
                }
                ureq::Error::Status(status, _) => {
                    network(model, file, &format!("the hub answered HTTP {status}"))
                }
                ureq::Error::Transport(failure) => network(model, file, &describe(&failure)),
            },
            ApiError::LockAcquisition(_) => ModelError::Busy(model.to_owned()),
            ApiError::IoError(cause)
                if [NotADirectory, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull]
                    .contains(&cause.kind()) =>
            {
                let folder = terminal_excerpt(&self.cache.to_string_lossy());
                ModelError::Cache { file: file.to_owned(), folder, cause }
            }
            other => network(model, file, &other.to_string()),
        })
    }
}

/// A failed connection, without its address, which may carry a signature or a password.
fn describe(failure: &ureq::Transport) -> String {
    let detail = std::error::Error::source(failure).map(ToString::to_string);
    format!("{} ({})", failure.kind(), detail.as_deref().or(failure.message()).unwrap_or("no detail"))
}

fn network(model: &str, file: &str, cause: &str) -> ModelError {
    ModelError::Network { model: model.to_owned(), file: file.to_owned(), cause: terminal_excerpt(cause) }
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

/// Sends the downloaded share of a file, in thousandths, to the waiting thread.
struct Reporter {
    shares: Sender<f64>,
    done: usize,
    size: usize,
}

impl Progress for Reporter {
    fn init(&mut self, size: usize, _file: &str) {
        (self.done, self.size) = (0, size);
    }

    fn update(&mut self, bytes: usize) {
        self.done += bytes;
        let share = (1000.0 * self.done as f64 / self.size.max(1) as f64).floor() / 1000.0;
        // Nobody listens once the download has been given up.
        let _ = self.shares.send(share.min(1.0));
    }

    fn finish(&mut self) {}
}
