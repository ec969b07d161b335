//! The tokens with which a prompt is padded.
//!
//! No answer depends on them, but they run through the model and its range checks like any others. So they are ordinary
//! text: markers and runs of one token are what drives activations out of their calibrated ranges.

use hushloop_protocol::ManifestHeader;
use hushloop_text::Tokenizer;

/// It opens with a space, so that it continues a text, and keeps to the letters, commas and full stops that even a
/// vocabulary of characters has.
const PASSAGE: &str = " The road from the village follows the river for a mile or so, and then turns up the hill \
    toward an old stone house. A woman has lived there for many years with her brother, who keeps bees and mends \
    whatever the neighbours bring him. In the morning she opens the windows, lights the fire, and walks down to the \
    market to buy bread and milk. She knows most of the people she meets on the way, and often stops to ask after their \
    children or to talk about the weather. When the days grow longer, there is more work in the garden than two can do, \
    so a boy from the next farm comes over to help. He carries water, pulls weeds, and is paid with a good dinner and a \
    jar of honey to take home. Last summer was dry, but the well held out, and the apples were better than anyone had \
    hoped. They sold some in town and stored the rest under the roof, where the air is cool. Winter is a quiet time. \
    Snow seldom lies for more than a week, though the wind can be bitter, and few travellers pass the gate after dark. \
    Then the two of them sit at the kitchen table, read their letters aloud, and make plans for the coming year. He would \
    like to build a new shed before the spring, while she thinks that the fence should come first. They have not \
    settled the matter yet, and neither seems to be in any hurry.";

/// How many ids stand in for the passage if a tokenizer cannot spell it.
const SUBSTITUTES: usize = 256;

/// A sequence of ordinary tokens, which repeats as often as needed.
pub(crate) struct Filler(Vec<u32>);

impl Filler {
    pub fn new(tokenizer: &Tokenizer, manifest: &ManifestHeader) -> Self {
        let is_ordinary = |id: &u32| {
            manifest.public.has_ids(&[*id])
                && !tokenizer.is_special(*id)
                && !manifest.end_tokens.contains(id)
                && !manifest.prefix.contains(id)
        };
        let mut ids = tokenizer.encode_lossy(PASSAGE).unwrap_or_default();
        ids.retain(is_ordinary);
        // A tokenizer that was not made for English gives nothing, or its token for unknown words over and over.
        if ids.iter().all(|id| *id == ids[0]) {
            ids = (0..manifest.public.vocabulary as u32).filter(is_ordinary).take(SUBSTITUTES).collect();
        }
        Self(ids)
    }

    /// `prompt`, continued to `length` tokens. The padding does not open by repeating the prompt's last token, since a
    /// repeat of position 0 can blow up as that position does.
    pub fn pad(&self, prompt: &[u32], length: usize) -> Vec<u32> {
        // A vocabulary may have nothing but markers.
        let source = if self.0.is_empty() { prompt } else { &self.0 };
        let start = source.iter().position(|id| Some(id) != prompt.last()).unwrap_or(0);
        prompt.iter().chain(source.iter().cycle().skip(start)).take(length).copied().collect()
    }
}
