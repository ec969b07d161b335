//! The crate's error.

use hushloop_base::{Cause, ErrorKind};

/// Why a preset could not be had.
#[derive(Debug, thiserror::Error)]
pub enum ParamsError {
    /// No preset has this name.
    #[error("unknown preset {name:?}: use {secure}, or {for_tests} for tests that need no secrecy")]
    UnknownPreset {
        /// The start of the name that was asked for.
        name: String,
        /// The names of the secure presets.
        secure: String,
        /// The names of the others.
        for_tests: String,
    },
    /// A literal breaks a rule that the schemes rely on.
    #[error("the preset {name} is not valid: {rule}")]
    InvalidLiteral {
        /// The literal's name.
        name: &'static str,
        /// The rule that it breaks.
        rule: &'static str,
    },
}

impl Cause for ParamsError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Params
    }
}
