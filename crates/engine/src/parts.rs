//! How many prompts of a batch share each ciphertext.
//!
//! More lanes share more bootstraps, which speeds up decoding and short prompts. But they leave each prompt fewer positions
//! in a block, which slows a long prefill, and they take more memory. So a batch runs in *parts*, one after another.

use hushloop_base::Error;
use hushloop_memory as memory;
use hushloop_nn::most_sequences;
use hushloop_ring::device::Device;

use crate::{Footprint, Length, Outline};

/// The choice rests on assumed ranges, so more lanes must promise to take at most this share of the time.
const CLEAR_GAIN: f64 = 0.97;

impl Outline<'_> {
    /// The quickest number of lanes, up to its own, whose footprint `fits`. If none does, it is one lane, which is the prompts
    /// one by one.
    pub fn quickest_lanes(&self, length: Length, fits: &dyn Fn(Footprint) -> bool) -> Result<usize, Error> {
        let most = self.lanes.min(most_sequences(self.config, self.preset.slots()));
        let (mut best, mut least) = (1, f64::INFINITY);
        for lanes in (0..=most.ilog2()).map(|bits| 1 << bits).filter(|_| most > 1) {
            let outline = Self { lanes, ..*self };
            let plan = outline.plan(&outline.transformer(self.positions(length))?, length)?;
            let seconds: f64 = plan.steps().iter().map(|step| step.estimated_seconds).sum();
            // If it would lose even with no spare lane, so would any more lanes.
            let is_hopeless = seconds * self.prompts as f64 > least * (plan.parts() * lanes) as f64;
            if is_hopeless {
                break;
            }
            // Fewer lanes need not take less memory, since each part has finished tokens of its own.
            if seconds < CLEAR_GAIN * least && fits(outline.footprint_of(&plan)) {
                (best, least) = (lanes, seconds);
            }
        }
        Ok(best)
    }
}

impl Footprint {
    /// Whether this machine, and the device if there is one, have room for it now.
    pub fn fits(self, device: Option<&Device>) -> bool {
        device.is_none_or(|device| device.require(self.device).is_ok())
            && memory::require(self.data()).is_ok()
    }
}
