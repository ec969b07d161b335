//! The kinds of file, and the first bytes by which each is known.

/// How every file starts. Its kind's tag follows.
pub(crate) const MAGIC: &[u8; 8] = b"HUSHLOOP";

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The server's description of its model.
    Manifest,
    /// The client's secret.
    SecretKey,
    /// The public keys that the server computes with.
    EvaluationKeys,
    /// An encrypted prompt.
    Request,
    /// Encrypted generated tokens.
    Response,
    /// The encrypted state of an unfinished job.
    Checkpoint,
    /// The encrypted KV cache of a finished job.
    Cache,
}

impl Kind {
    const ALL: [Self; 7] = [
        Self::Manifest,
        Self::SecretKey,
        Self::EvaluationKeys,
        Self::Request,
        Self::Response,
        Self::Checkpoint,
        Self::Cache,
    ];

    pub(crate) fn tag(self) -> &'static [u8; 4] {
        match self {
            Self::Manifest => b"MANI",
            Self::SecretKey => b"SKEY",
            Self::EvaluationKeys => b"EKEY",
            Self::Request => b"REQU",
            Self::Response => b"RESP",
            Self::Checkpoint => b"CKPT",
            Self::Cache => b"KVCA",
        }
    }

    /// The bytes at the start of a file that state its kind.
    pub const CLAIM_BYTES: usize = 12;

    /// The kind that a file's first bytes claim, unchecked.
    pub fn claimed_by(start: &[u8]) -> Option<Self> {
        let rest = start.strip_prefix(MAGIC)?;
        Self::ALL.into_iter().find(|kind| rest.starts_with(kind.tag()))
    }

    /// Its name in a sentence.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Manifest => "a manifest",
            Self::SecretKey => "a secret key",
            Self::EvaluationKeys => "a set of evaluation keys",
            Self::Request => "a request",
            Self::Response => "a response",
            Self::Checkpoint => "a checkpoint",
            Self::Cache => "a kept cache",
        }
    }
}
