//! The released versions of the file format. Every file is written in the latest one, and all of them are read.
//!
//! | Version | What it added | How an earlier file is read |
//! |---|---|---|
//! | 2 | `terms.tables`, `batch`, `lookups` | It has no TFHE keys, one prompt and no lookups |
//! | 3 | `request_id` | Its response is matched to its keys alone |
//! | 3 | `form`, `padded` and the section `ids` | Its request has a one-hot vector for each token, and shows each prompt's length |
//! | 3 | The section `sketches` | Its response has a one-hot vector for each token |
//! | 3 | `lanes` | Its batch is one part |
//! | 3 | `logits`, `classifier` | It generates tokens |
//! | 3 | `keep`, `after`, `memo` and kept caches | It is no turn of a conversation |
//! | 3 | `start_token` | It does not ask for the start token |
//! | 3 | `template` | Its manifest has a [`FixedChat`](hushloop_text::FixedChat) in that place |
//! | 3 | [`HEALTH_UNIT`] | Its health vectors are not scaled |
//!
//! A header field that a version added has a default, so only a change of meaning needs code. That code belongs here:
//! no other module looks at a file's version.

/// The format version that this release writes.
pub const VERSION: u32 = 3;

/// A response's health vector, which sums its step's range checks, is multiplied by this. The vector needs little
/// precision. Scaling it down lets a range violation grow much larger before it overflows the modulus and spoils the
/// other prompts of a batch.
pub const HEALTH_UNIT: f64 = 1.0 / 65536.0;

pub(crate) fn is_readable(version: u32) -> bool {
    (1..=VERSION).contains(&version)
}

/// What the health vectors of a response in this `version` are multiplied by.
pub(crate) fn health_unit(version: u32) -> f64 {
    if version < 3 { 1.0 } else { HEALTH_UNIT }
}
