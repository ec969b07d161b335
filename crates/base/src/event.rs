//! What long calls report while they work.

use std::fmt;

use crate::Token;

/// News from a call in progress.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The checks have passed, and an encrypted run will need this much. Comes before any long work.
    #[non_exhaustive]
    Accepted {
        /// An estimate of the peak memory.
        memory_bytes: u64,
        /// The size of the evaluation keys as a file.
        key_bytes: u64,
    },
    /// An encrypted run has been planned. Comes after calibration and before keys are made or loaded.
    #[non_exhaustive]
    Planned {
        /// The exact count for the whole run.
        bootstraps: u64,
        /// The exact count of values that go through tables.
        lookups: u64,
        /// The cost table's time, scaled by a short measurement of this machine, as in `plan`.
        estimated_seconds: f64,
        /// The peak memory, now from the calibrated circuit.
        memory_bytes: u64,
    },
    /// The request has this text before the prompt, in the clear, so the server can read it: a chat template's
    /// opening and any public system text. Not reported for a start token alone.
    PublicText(&'a str),
    /// A request has been encrypted, and has this random id. `Options::answering` takes it.
    RequestId(&'a str),
    /// A stage has advanced.
    #[non_exhaustive]
    Progress {
        /// What is being done.
        stage: Stage,
        /// How much of it is done, from 0 to 1.
        share: f64,
    },
    /// A line for a log: a run resumes, a call is tried again, or a server's job has moved on.
    Notice(&'a str),
    /// The answer has a new token. Its text follows, if it completes a character.
    Token(&'a Token),
    /// The answer's text has grown by this much. It is the model's own, control characters included.
    Text(&'a str),
}

#[doc(hidden)]
impl Event<'_> {
    pub fn accepted(memory_bytes: u64, key_bytes: u64) -> Self {
        Self::Accepted { memory_bytes, key_bytes }
    }

    pub fn planned(bootstraps: u64, lookups: u64, estimated_seconds: f64, memory_bytes: u64) -> Self {
        Self::Planned { bootstraps, lookups, estimated_seconds, memory_bytes }
    }

    pub fn progress(stage: Stage, share: f64) -> Self {
        Self::Progress { stage, share }
    }
}

/// A part of the work that reports its progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Fetching weights from Hugging Face.
    Download,
    /// Checking a file against its checksums.
    Check,
    /// Measuring the ranges of the model's activations, unless they are cached.
    Calibration,
    /// Making the evaluation keys.
    KeyGeneration,
    /// Reading the evaluation keys.
    KeyLoading,
    /// Encrypting the prompt.
    Encryption,
    /// Running the model.
    Generation,
    /// Scoring a text.
    Evaluation,
    /// Placing the bootstraps of a job.
    Planning,
    /// Making the further plans that a report shows.
    Report,
    /// Sending the evaluation keys to a server.
    Upload,
    /// Sending a request to a server.
    Submission,
    /// Receiving a manifest or a result from a server.
    Fetch,
    /// Running a benchmark.
    Measurement,
}

impl Stage {
    /// This stage's progress, as the internal crates report it.
    #[doc(hidden)]
    pub fn reporter(self, on_event: &mut dyn FnMut(Event)) -> impl FnMut(f64) {
        move |share| on_event(Event::Progress { stage: self, share })
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Download => "Downloading the model",
            Self::Check => "Checking the file",
            Self::Calibration => "Calibrating",
            Self::KeyGeneration => "Making keys",
            Self::KeyLoading => "Loading keys",
            Self::Encryption => "Encrypting",
            Self::Generation => "Generating",
            Self::Evaluation => "Scoring the text",
            Self::Planning => "Planning",
            Self::Report => "Drawing the report",
            Self::Upload => "Uploading keys",
            Self::Submission => "Sending the request",
            Self::Fetch => "Fetching",
            Self::Measurement => "Measuring",
        })
    }
}
