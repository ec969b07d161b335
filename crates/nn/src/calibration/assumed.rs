//! Ranges for a model whose weights are not at hand. They are typical of GPT-2's layers, margins included, and
//! are good only for projecting a cost.

use hushloop_approx::Interval;
use hushloop_model::Config;

use super::cutmax::ASSUMED_BITS;
use super::profile::temperature;
use super::record::{LOGIT_TEMPERATURES, SCORE_TEMPERATURES};
use super::{ArgmaxRanges, Calibration, CutMaxRanges, LayerRanges, PositionZeroRanges, ScoreRange};
use crate::Selection;

const VARIANCE: Interval = Interval::new(1.0, 24.0);
const FINAL_VARIANCE: Interval = Interval::new(1.0, 200.0);
const HIDDEN: Interval = Interval::new(-24.0, 24.0);
/// The span of the soft maximum, and the lowest score under its top, in nats.
const SCORES: (f64, f64) = (30.0, -90.0);
const LOGITS: (f64, f64) = (50.0, -120.0);

impl Calibration {
    /// The default ranges in words, for a report.
    pub fn assumptions() -> String {
        format!(
            "a variance spans a factor of {} ({} before the head), the MLP's input lies within ±{}, and a softmax's \
             log-sum-exp spans {} nats in attention and {} in selection (CutMax takes {} rounds instead)",
            VARIANCE.high,
            FINAL_VARIANCE.high,
            HIDDEN.high,
            SCORES.0,
            LOGITS.0,
            ASSUMED_BITS.len()
        )
    }

    /// The default ranges for `context` positions after a prefix of this length.
    pub(crate) fn assumed(config: &Config, prefix: usize, context: usize, selection: Selection) -> Self {
        let score_ranges = |count: usize, heads: usize, (span, lowest): (f64, f64)| {
            let score_range = |index| ScoreRange {
                temperature: temperature(index),
                offsets: vec![[0.0; 3]; heads],
                span,
                lowest,
            };
            (0..count).map(score_range).collect()
        };
        let layer = LayerRanges {
            key_shift: vec![0.0; config.heads * config.head_dim],
            scores: score_ranges(SCORE_TEMPERATURES, config.heads, SCORES),
            head_squares: config
                .head_norms
                .then(|| [config.heads, config.kv_heads].map(|heads| vec![VARIANCE; heads])),
            hidden: HIDDEN,
        };
        // A hot softmax is nearly uniform, and a cold one is spread over a few tokens at most.
        let squares = |index: usize| {
            let (uniform, temperature) = (1.0 / config.vocabulary as f64, temperature(index));
            let spread = if temperature >= 1.0 {
                uniform
            } else {
                (0.1 * (-6.0 * temperature).exp() * (1.0 - temperature).powi(2)).max(uniform)
            };
            Interval::new(spread, if temperature > 4.0 { (uniform * 100.0).min(1.0) } else { 1.0 })
        };
        let starts = LOGIT_TEMPERATURES - 1;
        let variances = [vec![VARIANCE; 2 * config.layers], vec![FINAL_VARIANCE]].concat();
        let position_zero = PositionZeroRanges {
            variances: variances.clone(),
            hidden: vec![HIDDEN; config.layers],
            key_squares: vec![vec![VARIANCE; config.kv_heads]; config.layers],
        };
        Self {
            position_zero: (prefix == 0).then_some(position_zero),
            greedy: None,
            replacements: Vec::new(),
            prefix: vec![config.start_token; prefix],
            context,
            variances,
            layers: vec![layer; config.layers],
            argmax: ArgmaxRanges {
                temperature: 0.0,
                logits: score_ranges(starts, 1, LOGITS),
                squares: (0..starts).map(squares).collect(),
            },
            cutmax: (selection == Selection::CutMax).then(CutMaxRanges::assumed),
        }
    }
}
