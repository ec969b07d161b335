//! Weights and activations as plain single-precision data.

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
    /// One value for each output.
    pub bias: Vec<f32>,
}

/// The map `(x - mean) / sqrt(variance + epsilon) * gain + bias`.
#[derive(Clone, Debug, PartialEq)]
pub struct Norm {
    /// One factor for each channel.
    pub gain: Vec<f32>,
    /// One offset for each channel.
    pub bias: Vec<f32>,
}

/// One pre-norm block.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    /// The norm before attention.
    pub attention_norm: Norm,
    /// `[width, heads * head_width]`, head by head, without the score scale.
    pub query: Linear,
    /// Laid out like `query`.
    pub key: Linear,
    /// Laid out like `query`.
    pub value: Linear,
    /// `[heads * head_width, width]`.
    pub output: Linear,
    /// The norm before the MLP.
    pub mlp_norm: Norm,
    /// `[width, hidden]`.
    pub up: Linear,
    /// `[hidden, width]`.
    pub down: Linear,
}
