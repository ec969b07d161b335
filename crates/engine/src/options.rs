//! The choices that the server's side makes.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hushloop_nn::Selection;
use hushloop_params::Preset;
use hushloop_plan::{Schemes, Settings};
use hushloop_protocol::PublicParams;

use crate::{Device, EngineError};

/// A switch by which any thread can stop a job. Its clones are the same switch.
///
/// A job looks at it after each operation on ciphertexts, but not while it calibrates or loads keys.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// A switch that is off.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes every job that has this switch fail with `ErrorKind::Cancelled`, until it is [reset](Self::reset).
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Lets later jobs run.
    pub fn reset(&self) {
        self.0.store(false, Ordering::Relaxed);
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<(), EngineError> {
        if self.0.load(Ordering::Relaxed) { Err(EngineError::Cancelled) } else { Ok(()) }
    }
}

/// The part of a caller's options that planning and running read.
#[derive(Clone, Debug)]
pub struct RunOptions {
    /// The preset, if the caller named one.
    pub named_preset: Option<&'static Preset>,
    /// The planner's settings. They never ask for probes.
    pub settings: Settings,
    /// Whether the caller chose the schemes.
    pub has_schemes: bool,
    /// The method of the encrypted argmax.
    pub selection: Selection,
    /// The folder in which calibrations are kept.
    pub cache: Option<PathBuf>,
    /// Where the arithmetic runs.
    pub device: Device,
    /// The switch that stops a job.
    pub cancellation: Cancellation,
}

impl RunOptions {
    /// The defaults, with calibrations kept in `cache`.
    pub fn new(cache: Option<PathBuf>) -> Self {
        Self {
            named_preset: None,
            settings: Settings { schemes: Schemes::Ckks, ..Settings::default() },
            has_schemes: false,
            selection: Selection::default(),
            cache,
            device: Device::default(),
            cancellation: Cancellation::default(),
        }
    }

    /// The preset of a job that has no keys yet.
    pub fn preset(&self) -> &'static Preset {
        self.named_preset.unwrap_or_else(Preset::secure_default)
    }

    /// Whether a manifest asks for the keys for lookup tables.
    pub fn offers_tables(&self) -> bool {
        self.settings.schemes != Schemes::Ckks
    }

    /// The settings for a run with keys of these public parameters.
    pub fn settings_for(&self, keys: &PublicParams) -> Result<Settings, EngineError> {
        match self.settings.schemes {
            _ if keys.tables && !self.has_schemes => Ok(Settings { schemes: Schemes::Auto, ..self.settings }),
            _ if keys.tables => Ok(self.settings),
            Schemes::Tfhe => Err(EngineError::NoTableKeys),
            _ => Ok(Settings { schemes: Schemes::Ckks, ..self.settings }),
        }
    }

    /// Checks the preset that `file` came with. An insecure one passes only if the caller named it.
    pub fn accept(&self, preset: &'static Preset, file: impl Display) -> Result<(), EngineError> {
        let (file, found) = (file.to_string(), preset.name());
        match self.named_preset {
            Some(named) if named.takes(preset) => Ok(()),
            _ if !preset.is_secure() => Err(EngineError::Insecure { file, found }),
            Some(named) => Err(EngineError::OtherParams { file, found, named: named.name() }),
            None => Ok(()),
        }
    }
}
