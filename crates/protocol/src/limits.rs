//! The largest sizes that a file may state. They bound what a header can make its reader allocate or print.

/// The most prompts in a batch.
pub const MAX_BATCH: usize = 64;
/// The most positions that a manifest may offer.
pub const MAX_CONTEXT: usize = 1 << 20;
pub(crate) const MAX_VOCABULARY: usize = 1 << 20;
