//! Weights and activations as plain single-precision data.

use crate::Config;

/// Gives a fresh copy of any part of a model.
pub(crate) trait Weights: Send + Sync {
    fn layer(&self, config: &Config, index: usize) -> Layer;
    fn final_norm(&self, config: &Config) -> Norm;
    fn token_vector(&self, config: &Config, token: usize) -> Vec<f32>;
    fn position_vector(&self, config: &Config, position: usize) -> Vec<f32>;
    fn head(&self, config: &Config) -> Matrix;
    fn classifier_head(&self, config: &Config) -> Option<Matrix>;
}

/// A row-major matrix.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matrix {
    /// The number of rows.
    pub rows: usize,
    /// The length of a row.
    pub columns: usize,
    /// `rows * columns` values.
    pub data: Vec<f32>,
}

impl Matrix {
    /// A matrix of zeros.
    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self { rows, columns, data: vec![0.0; rows * columns] }
    }

    /// One row.
    pub fn row(&self, row: usize) -> &[f32] {
        &self.data[row * self.columns..][..self.columns]
    }

    /// One row, to change.
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.data[row * self.columns..][..self.columns]
    }
}

/// The map `x · weight + bias`.
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    /// Shape `[inputs, outputs]`.
    pub weight: Matrix,
    /// One value for each output: zeros if the model has no bias.
    pub bias: Vec<f32>,
}

/// The map `(x - mean) / sqrt(variance + epsilon) * gain + bias`. An RMS norm takes the mean to be 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Norm {
    /// One factor for each channel.
    pub gain: Vec<f32>,
    /// One offset for each channel.
    pub bias: Vec<f32>,
}

impl Norm {
    pub(crate) fn unbiased(gain: Vec<f32>) -> Self {
        Self { bias: vec![0.0; gain.len()], gain }
    }
}

/// One pre-norm block.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    /// The norm before attention.
    pub attention_norm: Norm,
    /// `[hidden_size, heads * head_dim]`, head by head, without the score scale.
    pub query: Linear,
    /// `[hidden_size, kv_heads * head_dim]`, head by head.
    pub key: Linear,
    /// Laid out like `key`.
    pub value: Linear,
    /// The gain `[head_dim]` of the RMS norm on each head's query, if [`Config::head_norms`].
    pub query_norm: Option<Vec<f32>>,
    /// The same for keys.
    pub key_norm: Option<Vec<f32>>,
    /// `[heads * head_dim, hidden_size]`.
    pub output: Linear,
    /// The norm before the MLP.
    pub mlp_norm: Norm,
    /// `[hidden_size, intermediate_size]`, if [`Config::gated`].
    pub gate: Option<Linear>,
    /// `[hidden_size, intermediate_size]`.
    pub up: Linear,
    /// `[intermediate_size, hidden_size]`.
    pub down: Linear,
}
