//! Why a model cannot be turned into a circuit.

use hushloop_base::{Cause, ErrorKind};

/// A model or a job that no circuit can serve.
#[derive(Debug, thiserror::Error)]
pub enum CircuitError {
    /// One position does not fit in one ciphertext.
    #[error(
        "the model needs {needed} slots for one position and these parameters have {slots}; use larger parameters or a narrower model"
    )]
    TooWide {
        /// The padded width.
        needed: usize,
        /// The slots of a ciphertext.
        slots: usize,
    },
    /// The job has more positions than the model, or none after the prefix.
    #[error(
        "a context of {context} does not fit between the public prefix ({prefix} tokens) and the model's limit of {limit}"
    )]
    Context {
        /// The positions asked for.
        context: usize,
        /// The length of the public prefix.
        prefix: usize,
        /// The model's positions.
        limit: usize,
    },
    /// The prefix holds a token that the model does not have.
    #[error("the public prefix holds token {0}, which is not in the model's vocabulary")]
    UnknownToken(u32),
    /// The plain model overflowed on the calibration text.
    #[error("the model gives infinite or undefined activations on ordinary text; check its weights")]
    NotFinite,
    /// An activation spans more than the approximations cover.
    #[error(
        "the values at {stage} span too wide a range to approximate ({detail}); this model cannot run under encryption"
    )]
    Range {
        /// The place in the model.
        stage: String,
        /// What was tried.
        detail: String,
    },
    /// Only position 0 has such an activation.
    #[error(
        "at position 0, the values at {stage} span too wide a range to approximate ({detail}); pass --start-token, \
         which keeps that position in the clear"
    )]
    PositionZeroRange {
        /// The place in the model.
        stage: String,
        /// What was tried.
        detail: String,
    },
    /// CutMax's ranges are measured on logits without noise.
    #[error("CutMax only takes the best token; for a temperature above 0, choose the selection `square`")]
    CutMaxSampling,
    /// The margin is no sensible factor.
    #[error("a margin of {0} is not offered; choose one from 0.1 to 16, where 1 keeps the default ranges")]
    Margin(f64),
    /// An operator's calibration is of no use unless it is kept.
    #[error(
        "cannot write the calibration to the cache folder ({0}); set HUSHLOOP_CACHE to one that can be written"
    )]
    Unkept(std::io::Error),
    /// An operator's calibration is there but cannot be used.
    #[error(
        "the ranges that `calibrate` left in {0} are damaged or cannot be read; run it again, or delete that file"
    )]
    TunedUnreadable(std::path::PathBuf),
    /// The tokenizer failed on the calibration text.
    #[error(transparent)]
    Text(#[from] hushloop_text::TextError),
}

impl Cause for CircuitError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Model
    }
}

impl CircuitError {
    pub(crate) fn range(stage: impl ToString, detail: impl ToString) -> Self {
        Self::Range { stage: stage.to_string(), detail: detail.to_string() }
    }

    /// The same error, if it was position 0's range that was too wide.
    pub(crate) fn at_position_zero(self) -> Self {
        match self {
            Self::Range { stage, detail } => Self::PositionZeroRange { stage, detail },
            other => other,
        }
    }
}
