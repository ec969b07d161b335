//! The framing that all kinds of file share.
//!
//! A file is a chain of pieces: a preamble, a JSON header, then for each section a head and its
//! blocks, and last an end mark. Each piece is followed by its BLAKE3 hash, keyed with the hash
//! before it. A piece's length is known from pieces that were already checked, and no byte is handed
//! on before its own piece is checked, so a stream can be validated as it arrives and damage never
//! reaches a parser.

mod reader;
mod writer;

pub use reader::Reader;
pub use writer::Writer;
pub(crate) use writer::measure;

use serde::{Serialize, de::DeserializeOwned};

/// The format version that this release writes. It reads every one up to it.
pub const VERSION: u32 = 3;
/// The length of every block of a section but its last, and the most that a header may take.
pub const BLOCK_BYTES: usize = 1 << 20;

const MAGIC: &[u8; 8] = b"HUSHLOOP";
const PREAMBLE_BYTES: usize = 24;
const SECTION_HEAD_BYTES: usize = 16;
const END: SectionName = *b"end     ";

/// Eight ASCII characters, padded with spaces.
pub type SectionName = [u8; 8];

type Checksum = [u8; blake3::OUT_LEN];

fn checksum(previous: &Checksum, piece: &[u8]) -> Checksum {
    blake3::keyed_hash(previous, piece).into()
}

/// The JSON header of one kind of file. Implementations deny unknown fields, so that a field from a
/// later release is refused and never ignored.
pub trait Header: Serialize + DeserializeOwned {
    /// Says why the values cannot be accepted, if so.
    fn check(&self) -> Result<(), String>;
}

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
}

impl Kind {
    const ALL: [Self; 6] = [
        Self::Manifest,
        Self::SecretKey,
        Self::EvaluationKeys,
        Self::Request,
        Self::Response,
        Self::Checkpoint,
    ];

    fn tag(self) -> &'static [u8; 4] {
        match self {
            Self::Manifest => b"MANI",
            Self::SecretKey => b"SKEY",
            Self::EvaluationKeys => b"EKEY",
            Self::Request => b"REQU",
            Self::Response => b"RESP",
            Self::Checkpoint => b"CKPT",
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
        }
    }
}
