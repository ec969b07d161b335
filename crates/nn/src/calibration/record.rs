//! The activations of each calibration position.

use hushloop_approx::Interval;
use hushloop_model::{Matrix, Observer};
use rayon::prelude::*;

use super::profile::Profile;
use super::sketch::Sketch;
use crate::Selection;

/// Attention's temperatures end at 1.
pub(super) const SCORE_TEMPERATURES: usize = 5;
/// The encrypted argmax's temperatures end at 1/128. Its colder rounds need no measuring.
pub(super) const LOGIT_TEMPERATURES: usize = 12;
pub(super) const FLOATS_A_HEAD: usize = size_of::<Profile<SCORE_TEMPERATURES>>() / 4;

/// Fewer take less time than handing them to another thread.
const SCORES_A_TASK: usize = 1024;

/// Where in the text a position is.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin {
    pub sequence: usize,
    /// Counting the prefix.
    pub position: usize,
    pub token: u32,
    /// The end token that closed an answer, at this position or before it.
    pub after_end: Option<u32>,
    /// Whether it is the model's own sample or an operator's text, and so like a prompt.
    pub is_natural: bool,
}

/// One position of one sequence.
pub(super) struct Row {
    pub origin: Origin,
    pub variances: Vec<f32>,
    pub layers: Vec<LayerRow>,
    /// For each layer with head norms, the mean squares of the query's heads and of the key's.
    pub head_squares: Vec<[Vec<f32>; 2]>,
    /// Centred.
    pub logits: Profile<LOGIT_TEMPERATURES>,
    /// The logits again, if CutMax was chosen.
    pub sketch: Option<Sketch>,
}

pub(super) struct LayerRow {
    /// The positions that it attends to, itself included.
    pub length: usize,
    pub query: Vec<f32>,
    pub heads: Vec<Profile<SCORE_TEMPERATURES>>,
    pub hidden: Interval,
}

/// Watches one call of the forward pass.
pub(super) struct Recorder {
    heads: usize,
    rows: Vec<Row>,
}

impl Recorder {
    /// For rows of these sequences.
    pub fn new(heads: usize, origins: &[Origin]) -> Self {
        let logits = Profile::new(&[0.0], 0.0);
        let row = |&origin| Row {
            origin,
            variances: Vec::new(),
            layers: Vec::new(),
            head_squares: Vec::new(),
            logits,
            sketch: None,
        };
        Self { heads, rows: origins.iter().map(row).collect() }
    }

    pub fn finish(mut self, logits: &Matrix, selection: Selection) -> Vec<Row> {
        self.rows.par_iter_mut().enumerate().for_each(|(index, row)| {
            let logits = logits.row(index);
            let mean = logits.iter().map(|&x| f64::from(x)).sum::<f64>() / logits.len() as f64;
            row.logits = Profile::new(logits, mean as f32);
            row.sketch = (selection == Selection::CutMax).then(|| Sketch::new(logits));
        });
        self.rows
    }
}

impl Observer for Recorder {
    fn variance(&mut self, _: usize, variances: &[f32]) {
        self.rows.iter_mut().zip(variances).for_each(|(row, &variance)| row.variances.push(variance));
    }

    fn scores(&mut self, _: usize, row: usize, query: &[f32], scores: &[f32]) {
        let (row, length) = (&mut self.rows[row], scores.len() / self.heads);
        let heads = scores
            .par_chunks(length)
            .with_min_len(SCORES_A_TASK.div_ceil(length))
            .map(|scores| Profile::new(scores, 0.0))
            .collect();
        row.layers.push(LayerRow { length, query: query.to_vec(), heads, hidden: Interval::new(0.0, 0.0) });
    }

    fn head_squares(&mut self, _: usize, query: &Matrix, key: &Matrix) {
        for (index, row) in self.rows.iter_mut().enumerate() {
            row.head_squares.push([query, key].map(|squares| squares.row(index).to_vec()));
        }
    }

    fn activation_input(&mut self, layer: usize, values: &Matrix) {
        self.rows.par_iter_mut().enumerate().for_each(|(index, row)| {
            row.layers[layer].hidden = Interval::enclosing(values.row(index).iter().map(|&x| x.into()));
        });
    }
}
