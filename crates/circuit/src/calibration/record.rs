//! The activations of each calibration position.

use hushloop_approx::Interval;
use hushloop_model::{Matrix, Observer};
use rayon::prelude::*;

use super::profile::Profile;

/// Attention's temperatures end at 1.
pub(super) const SCORE_TEMPERATURES: usize = 5;
/// Selection's end at 1/128, where a lead of 0.02 is enough for a clean one-hot vector.
pub(super) const LOGIT_TEMPERATURES: usize = 12;
pub(super) const FLOATS_A_HEAD: usize = size_of::<Profile<SCORE_TEMPERATURES>>() / 4;

/// One position of one sequence.
pub(super) struct Row {
    pub sequence: usize,
    /// The positions that it attends to, itself included.
    pub length: usize,
    pub variances: Vec<f32>,
    pub layers: Vec<LayerRow>,
    /// Centred.
    pub logits: Profile<LOGIT_TEMPERATURES>,
}

pub(super) struct LayerRow {
    pub query: Vec<f32>,
    pub heads: Vec<Profile<SCORE_TEMPERATURES>>,
    pub hidden: Interval,
}

/// Watches one call of the forward pass.
pub(super) struct Recorder {
    rows: Vec<Row>,
}

impl Recorder {
    /// For rows with these sequence numbers and lengths.
    pub fn new(places: impl Iterator<Item = (usize, usize)>) -> Self {
        let logits = Profile::new(&[0.0], 0.0);
        let row =
            |(sequence, length)| Row { sequence, length, variances: Vec::new(), layers: Vec::new(), logits };
        Self { rows: places.map(row).collect() }
    }

    pub fn finish(mut self, logits: &Matrix) -> Vec<Row> {
        self.rows.par_iter_mut().enumerate().for_each(|(index, row)| {
            let logits = logits.row(index);
            let mean = logits.iter().map(|&x| f64::from(x)).sum::<f64>() / logits.len() as f64;
            row.logits = Profile::new(logits, mean as f32);
        });
        self.rows
    }
}

impl Observer for Recorder {
    fn variance(&mut self, _: usize, variances: &[f32]) {
        self.rows.iter_mut().zip(variances).for_each(|(row, &variance)| row.variances.push(variance));
    }

    fn scores(&mut self, _: usize, row: usize, query: &[f32], scores: &[f32]) {
        let row = &mut self.rows[row];
        let heads = scores.chunks(row.length).map(|scores| Profile::new(scores, 0.0)).collect();
        row.layers.push(LayerRow { query: query.to_vec(), heads, hidden: Interval::new(0.0, 0.0) });
    }

    fn hidden(&mut self, layer: usize, values: &Matrix) {
        self.rows.par_iter_mut().enumerate().for_each(|(index, row)| {
            row.layers[layer].hidden = Interval::enclosing(values.row(index).iter().map(|&x| x.into()));
        });
    }
}
