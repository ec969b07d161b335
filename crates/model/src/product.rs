//! Matrix products. Work is cut into tiles by shape alone, so results do not depend on the thread count.

use hushloop_dense::{View, multiply};
use rayon::prelude::*;

use crate::{Linear, Matrix};

/// Columns in a tile: a multiple of every kernel's register block, and a panel fits the second-level cache.
const PANEL_COLUMNS: usize = 192;
/// Rows in a tile: enough that reading a panel from memory costs little beside using it.
const TILE_ROWS: usize = 192;

/// A linear map stored as contiguous panels of columns, for repeated use.
pub(crate) struct PackedLinear {
    panels: Vec<Matrix>,
    bias: Vec<f32>,
}

impl PackedLinear {
    pub fn new(Linear { weight, bias }: Linear) -> Self {
        Self::pack(weight.rows, bias, |input, first, row| {
            row.copy_from_slice(&weight.row(input)[first..][..row.len()]);
        })
    }

    /// The map without bias whose outputs are the products with the rows of `matrix`.
    pub fn from_rows(matrix: &Matrix) -> Self {
        Self::pack(matrix.columns, vec![0.0; matrix.rows], |input, first, row| {
            for (output, weight) in (first..).zip(row) {
                *weight = matrix.data[output * matrix.columns + input];
            }
        })
    }

    /// `fill(input, first, row)` writes the weights from `input` to the outputs from `first` on.
    fn pack(inputs: usize, bias: Vec<f32>, fill: impl Fn(usize, usize, &mut [f32]) + Sync) -> Self {
        let panel = |(index, outputs): (usize, &[f32])| {
            let mut panel = Matrix::zeros(inputs, outputs.len());
            (0..inputs).for_each(|input| fill(input, index * PANEL_COLUMNS, panel.row_mut(input)));
            panel
        };
        Self { panels: bias.par_chunks(PANEL_COLUMNS).enumerate().map(panel).collect(), bias }
    }

    /// Maps each row of `x`.
    pub fn apply(&self, x: &Matrix) -> Matrix {
        let mut y = Matrix::zeros(x.rows, self.bias.len());
        // Tile `band * panels + panel` owns its piece of each row in the band.
        let mut tiles: Vec<Vec<&mut [f32]>> = Vec::new();
        tiles.resize_with(x.rows.div_ceil(TILE_ROWS) * self.panels.len(), Vec::new);
        for (index, row) in y.data.chunks_mut(self.bias.len()).enumerate() {
            let band = &mut tiles[index / TILE_ROWS * self.panels.len()..];
            band.iter_mut().zip(row.chunks_mut(PANEL_COLUMNS)).for_each(|(tile, piece)| tile.push(piece));
        }
        tiles.into_par_iter().enumerate().for_each_init(Vec::new, |product, (index, pieces)| {
            let (band, index) = (index / self.panels.len(), index % self.panels.len());
            let (panel, bias) = (&self.panels[index], &self.bias[index * PANEL_COLUMNS..]);
            let left = View::new(&x.data[band * TILE_ROWS * x.columns..], pieces.len(), x.columns, x.columns);
            multiply(left, View::new(&panel.data, panel.rows, panel.columns, panel.columns), product);
            for (piece, sums) in pieces.into_iter().zip(product.chunks(panel.columns)) {
                piece.iter_mut().zip(sums.iter().zip(bias)).for_each(|(y, (sum, bias))| *y = sum + bias);
            }
        });
        y
    }
}
