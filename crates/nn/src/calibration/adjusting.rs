//! Ranges that are widened after they were measured.

use hushloop_approx::Interval;

use super::{ArgmaxRanges, Calibration, ScoreRange};
use crate::NOISE_RANGE;

/// A narrowed variance range still spans this factor on each side of its middle.
const NARROWEST: f64 = 1.05;

impl Calibration {
    /// Widens the encrypted argmax's ranges for logits to which `temperature` times the client's noise is added.
    pub fn for_sampling(mut self, temperature: f64) -> Self {
        if temperature > 0.0 {
            self.greedy.get_or_insert_with(|| self.argmax.clone());
            let ArgmaxRanges { logits, squares, .. } = &mut self.argmax;
            for score_range in logits {
                score_range.widen(temperature * NOISE_RANGE.high, -temperature * NOISE_RANGE.low);
            }
            // Independent noise can gather all the weight on one token, but it hardly ever spreads it.
            squares.iter_mut().for_each(|sum| *sum = Interval::new(sum.low / 2.0, 1.0));
            self.argmax.temperature = temperature;
        }
        self
    }

    /// Makes every range `margin` times as wide. A variance's ends each move by that factor. The sums in
    /// the encrypted argmax's rounds are of normalised vectors, and keep their ranges.
    pub fn with_margin(mut self, margin: f64) -> Self {
        let stretch = |variance: &mut Interval| {
            let middle = (variance.low * variance.high).sqrt();
            let factor = (variance.high / middle * margin).max(NARROWEST);
            *variance = Interval::new(middle / factor, middle * factor);
        };
        let widen = |score_range: &mut ScoreRange| {
            let (each_side, lowest) = (score_range.span * (margin - 1.0) / 2.0, score_range.lowest * margin);
            score_range.widen(each_side, each_side);
            score_range.lowest = lowest;
        };
        let scale =
            |hidden: &mut Interval| *hidden = Interval::new(hidden.low * margin, hidden.high * margin);
        self.variances.iter_mut().for_each(stretch);
        // Those of position 0 hold for the whole vocabulary or nearly so, and are never narrowed.
        for position_zero in self.position_zero.iter_mut().filter(|_| margin > 1.0) {
            position_zero
                .variances
                .iter_mut()
                .chain(position_zero.key_squares.iter_mut().flatten())
                .for_each(stretch);
            position_zero.hidden.iter_mut().for_each(scale);
        }
        self.argmax.logits.iter_mut().for_each(widen);
        self.cutmax.iter_mut().for_each(|cutmax| stretch(&mut cutmax.logits));
        for layer in &mut self.layers {
            layer.head_squares.iter_mut().flatten().flatten().for_each(stretch);
            layer.scores.iter_mut().for_each(widen);
            scale(&mut layer.hidden);
        }
        self
    }
}

impl ScoreRange {
    /// Makes room for scores that are up to `above` higher, or up to `below` lower.
    fn widen(&mut self, above: f64, below: f64) {
        self.offsets.iter_mut().for_each(|offset| offset[0] += above);
        self.span += above + below;
        self.lowest -= above + below;
    }
}

#[cfg(test)]
mod tests {
    use hushloop_model::Config;

    use super::*;
    use crate::Selection;

    #[test]
    fn a_margin_widens_the_logits_of_cutmax_too() {
        let ranges = Calibration::assumed(&Config::shape("nanogpt").unwrap(), 1, 8, Selection::CutMax);
        let [before, after] = [ranges.clone(), ranges.with_margin(2.0)].map(|own| own.cutmax.unwrap().logits);
        assert!((after.high / before.high - 2.0).abs() < 1e-9 && (before.low / after.low - 2.0).abs() < 1e-9);
    }
}
