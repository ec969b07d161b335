//! What a header says of the conversation that its job belongs to.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Hex;

/// The lengths that the server saw of one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Turn {
    /// Its encrypted tokens, padding included.
    pub prompt_tokens: usize,
    /// The tokens that it generated. A scoring job counts as one.
    pub new_tokens: usize,
}

impl Turn {
    /// The positions that it left in the KV cache. Its last token was never fed back.
    pub fn positions(self) -> usize {
        self.prompt_tokens.saturating_add(self.new_tokens.saturating_sub(1))
    }
}

/// The turns before a follow-up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct After {
    /// The id of the last one's request, which names its kept cache.
    pub request_id: Hex<16>,
    /// All of them, from the first.
    pub turns: Vec<Turn>,
}

/// A client's sealed note to itself, with the true lengths of a conversation's turns. The server copies it into the
/// response, and can neither read nor change it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Memo(pub Vec<u8>);

impl Memo {
    /// Its length after so many turns: a byte of flags, two numbers for each turn, and the seal.
    pub fn bytes(turns: usize) -> usize {
        1 + 2 * size_of::<u32>() * turns + 16
    }

    /// One of the right length that says nothing, for a header that is only measured.
    pub fn blank(turns: usize) -> Self {
        Self(vec![0; Self::bytes(turns)])
    }
}

impl Serialize for Memo {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Memo {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(Self).map_err(|_| de::Error::custom("a memo is not Base64"))
    }
}
