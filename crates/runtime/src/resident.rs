//! The weights that a job keeps on a device.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use hushloop_ckks::device::{DeviceMatrix, Diagonal, SlotIndex};
use hushloop_ckks::{Ciphertext, Diagonals, Evaluator, Resident};
use hushloop_graph::{Direction, LinearMap, Weights};

use crate::lanes::Lanes;

/// Each matrix, from its first use until the job ends. The key is the address of the weights, which are kept
/// so that no others can get it.
#[derive(Default)]
pub(crate) struct ResidentWeights(RefCell<HashMap<usize, (Arc<Weights>, DeviceMatrix)>>);

impl ResidentWeights {
    /// The product of each set of inputs with the `diagonals` of `map`, and its final rotate-and-sum, wherever the
    /// evaluator computes.
    pub fn products(
        &self,
        evaluator: &Evaluator,
        sets: &[&[&Ciphertext]],
        map: &LinearMap,
        diagonals: &Diagonals,
        lanes: Lanes,
    ) -> Vec<Ciphertext> {
        let rotations = lanes.steps(&map.gather());
        let Some(device) = evaluator.context().device() else {
            return evaluator.matrix_products(sets, diagonals, None, &rotations);
        };
        let (weights, mut known) = (map.weights(), self.0.borrow_mut());
        let upload =
            || (weights.clone(), DeviceMatrix::new(device, weights.rows, weights.columns, &weights.data));
        let (_, matrix) = known.entry(Arc::as_ptr(weights).addr()).or_insert_with(upload);
        let matrix = &matrix.with_gains(device, map.gains());
        let resident =
            Resident { matrix, diagonal: &|output, input, m| diagonal(map, lanes, output + input, m) };
        evaluator.matrix_products(sets, diagonals, Some(&resident), &rotations)
    }
}

/// What [`LinearMap::fill_diagonal`] writes in every lane, as a rule that a kernel can follow.
fn diagonal(map: &LinearMap, Lanes(lanes): Lanes, piece: usize, m: usize) -> Diagonal {
    let (direction, [slots, stride, period]) = map.form();
    let [in_period, in_stride, in_rows] = [period, stride, slots / stride].map(|size| size as u32 - 1);
    let (stride_bits, offset, m) = (stride.ilog2(), m as i32 - map.shift() as i32, m as i32);
    let index =
        |shift: u32, keep, offset, wrap| SlotIndex { shift: shift + lanes.ilog2(), keep, offset, wrap };
    let entry = index(0, in_period, 0, !0);
    let (row, column) = match direction {
        Direction::FromExpanded => (index(stride_bits, !0, m, in_rows), entry),
        Direction::ToExpanded => (index(stride_bits, !0, 0, !0), index(0, !0, m << stride_bits, in_period)),
        Direction::FromTokenBlock => (SlotIndex { offset, ..entry }, entry),
        Direction::ToTokenBlock => (entry, SlotIndex { offset, ..entry }),
        Direction::ToEveryStripe => (index(0, in_stride, 0, !0), index(0, !0, m, in_period)),
    };
    let vacant =
        if direction == Direction::ToExpanded { (in_stride & !in_period) << lanes.ilog2() } else { 0 };
    Diagonal { row, column, first_column: piece * period, width: period, vacant }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rule_gives_the_diagonals_that_the_host_writes() {
        let (rows, columns, slots) = (13, 70, 256);
        let data: Vec<f32> = (1..=rows * columns).map(|weight| weight as f32).collect();
        let weights = Arc::new(Weights { rows, columns, data });
        let of_one_position = [Direction::FromExpanded, Direction::ToExpanded, Direction::ToEveryStripe];
        let forms = (of_one_position
            .into_iter()
            .flat_map(|direction| [4, 16, 128].map(|period| (direction, period))))
        .chain([(Direction::FromTokenBlock, 16), (Direction::ToTokenBlock, 16)]);
        for ((direction, period), lanes) in forms.flat_map(|form| [(form, Lanes(1)), (form, Lanes(4))]) {
            let map = LinearMap::new(direction, weights.clone(), slots, 16, period);
            for (piece, m) in
                (0..columns.div_ceil(period)).flat_map(|piece| (0..map.diagonals()).map(move |m| (piece, m)))
            {
                let (mut written, rule) = (vec![0.0; slots * lanes.0], diagonal(&map, lanes, piece, m));
                lanes.fill(&mut written, |own| map.fill_diagonal(piece, 0, m, own));
                let gathered =
                    Vec::from_iter((0..written.len()).map(|slot| rule.weight(slot, columns, &weights.data)));
                assert_eq!(gathered, written, "{direction:?}, period {period}, piece {piece}, diagonal {m}");
            }
        }
    }
}
