//! Products with plain matrices, by the diagonal method with baby steps and giant steps (BSGS).
//!
//! With `b` baby steps, and rotations counted in the matrix's own steps (Halevi and Shoup,
//! <https://eprint.iacr.org/2018/244>):
//!
//! ```text
//! Σ_m P_m · rot_m(x) = Σ_g rot_(g·b)( Σ_(j<b) rot_(-g·b)(P_(g·b+j)) · rot_j(x) )
//! ```
//!
//! So `n` diagonals take about `b + n/b` key switches. Rotating a plaintext is free. The baby steps are hoisted, and
//! the giant steps follow Horner's rule, so they all use one key.

use std::collections::BTreeMap;

use hushloop_params::{KeyPurpose, Preset};
use hushloop_ring::{Complex, Factor, ModUp, Poly, SHORTEST_PERIOD, Sum};
use rayon::prelude::*;

use crate::diagonals::Term;
use crate::evaluator::in_pool;
use crate::pair::Pair;
use crate::{Ciphertext, Diagonals, Evaluator, Resident};

/// Diagonals that are encoded at a time. More would leave the last-level cache.
const BATCH: usize = 7;

/// Periodic diagonals are small, so this many giant steps share each pass over the baby steps.
const GIANTS_AT_ONCE: usize = 4;

impl Evaluator {
    /// `out[o] = Σ_i Σ_m rotate(inputs[i], m·step) · P[o][i][m]`, followed by [`Self::rotate_and_sum`] over
    /// `sum_steps`. It spends one level.
    ///
    /// Diagonals are encoded as they are needed, and those that are all zero are skipped.
    pub fn matrix_product(
        &self,
        inputs: &[&Ciphertext],
        matrix: &Diagonals<'_>,
        sum_steps: &[isize],
    ) -> Vec<Ciphertext> {
        in_pool(|| self.diagonal_product(inputs, matrix, None, sum_steps))
    }

    /// [`Self::matrix_product`] with the same result, for which the host makes no diagonal.
    pub fn resident_product(
        &self,
        inputs: &[&Ciphertext],
        matrix: &Diagonals<'_>,
        resident: &Resident<'_>,
        sum_steps: &[isize],
    ) -> Vec<Ciphertext> {
        self.diagonal_product(inputs, matrix, Some(resident), sum_steps)
    }

    fn diagonal_product(
        &self,
        inputs: &[&Ciphertext],
        matrix: &Diagonals<'_>,
        resident: Option<&Resident<'_>>,
        sum_steps: &[isize],
    ) -> Vec<Ciphertext> {
        let &Diagonals { outputs, step, count, period, fill } = matrix;
        assert!(step.is_power_of_two() && period.is_power_of_two() && count > 0);
        let level = inputs.iter().map(|input| input.level()).min().expect("a matrix product needs an input");
        let babies = baby_steps(self.preset(), inputs.len(), outputs, count, level);
        let rotated: Vec<Vec<Pair>> =
            inputs.par_iter().map(|input| self.rotations(self.lower(input, level), step, babies)).collect();
        let terms = |first: usize| {
            let of_input =
                move |(input, pairs)| (first..count).zip(pairs).map(move |(m, pair)| (input, m, pair));
            rotated.iter().enumerate().flat_map(of_input)
        };

        let is_periodic = period < self.preset().slots();
        let firsts: Vec<usize> = (0..count).step_by(babies).collect();
        let output = |output: usize| {
            let fill = |input, m, slots: &mut [f64]| fill(output, input, m, slots);
            let giants = |firsts: &[usize]| {
                if let Some(resident) = resident {
                    let sum = |&first: &usize| {
                        let terms = Vec::from_iter(terms(first));
                        self.resident_sum(resident, (output, period), &terms, first * step, level)
                    };
                    return firsts.iter().map(sum).collect();
                }
                if is_periodic {
                    let giants: Vec<_> =
                        firsts.iter().map(|&first| (first * step, terms(first).collect())).collect();
                    return self.periodic_sums(&giants, &fill, period.max(SHORTEST_PERIOD), level);
                }
                firsts
                    .par_iter()
                    .map(|&first| self.weighted_sum(terms(first), &fill, first * step, level))
                    .collect()
            };
            let at_once = match resident {
                Some(_) => 1,
                None if is_periodic => GIANTS_AT_ONCE,
                None => firsts.len(),
            };
            let giants = firsts.chunks(at_once).rev().flat_map(|firsts| giants(firsts).into_iter().rev());
            let sum =
                giants.reduce(|sum, next| self.rotate_and_add(&sum, (babies * step) as isize, Some(&next)));
            self.rescale(&self.rotate_and_sum_pair(sum.expect("there is a diagonal"), sum_steps), level)
        };
        // A device has one queue, so threads would only hold more sums at once.
        if resident.is_some() {
            return (0..outputs).map(output).collect();
        }
        (0..outputs).into_par_iter().map(output).collect()
    }

    /// [`Self::weighted_sum`] for several `(pending, terms)` at once.
    fn periodic_sums(
        &self,
        giants: &[(usize, Vec<Term>)],
        fill: &(dyn Fn(usize, usize, &mut [f64]) + Sync),
        period: usize,
        level: usize,
    ) -> Vec<Pair> {
        let (ring, slots, basis) = (self.ring(), self.preset().slots(), self.context().basis(level));
        let encode = |&(input, m, _): &Term| {
            let mut values = vec![0.0; period];
            fill(input, m, &mut values);
            let encoded = || ring.encode(period, values.iter().map(Complex::from), self.chain().scale(level));
            values.iter().any(|&value| value != 0.0).then(|| ring.to_poly(&encoded(), &basis))
        };
        let encoded: Vec<Vec<Option<Poly>>> =
            giants.iter().map(|(_, terms)| terms.par_iter().map(encode).collect()).collect();
        let sums = giants.iter().zip(&encoded).flat_map(|((pending, terms), diagonals)| {
            [0, 1].map(|part| {
                let products = terms
                    .iter()
                    .zip(diagonals)
                    .filter_map(|((.., pair), diagonal)| Some((pair, diagonal.as_ref()?)));
                products.fold(Sum::default(), |sum, (pair, diagonal)| {
                    sum.plus(&pair[part], Factor::from(diagonal).rotated(slots - pending % slots))
                })
            })
        });
        let mut parts = ring.evaluate_nested(&basis, &[], &sums.collect::<Vec<_>>()).into_iter();
        std::iter::from_fn(|| Some([parts.next()?, parts.next()?])).collect()
    }

    /// `a` rotated by each of the first `count` multiples of `step`. Each comes from an earlier one by
    /// one key switch, and those that come from the same one share its ModUp.
    fn rotations(&self, a: Ciphertext, step: usize, count: usize) -> Vec<Pair> {
        let (slots, routes) = (self.preset().slots(), self.routes(a.level()));
        let has_key = |multiple: usize| routes[multiple * step % slots] == multiple * step % slots;
        let mut pairs = vec![a.pair];
        let mut digits = BTreeMap::new();
        for index in 1..count {
            let parent = if has_key(index) { 0 } else { index & (index - 1) };
            let [body, mask] = &pairs[parent];
            let rotated = match (index - parent) * step % slots {
                0 => pairs[parent].clone(),
                steps => {
                    let digits = digits.entry(parent).or_insert_with(|| self.switcher.decompose(mask));
                    let sums = self.switcher.switch(body, digits, KeyPurpose::Rotation(steps));
                    self.switcher.mod_down(&self.ring().evaluate(&self.switcher.extended(body), sums))
                }
            };
            pairs.push(rotated);
        }
        pairs
    }

    /// The sum of each `(input, m, pair)` times its diagonal, rotated to the right by `pending`.
    fn weighted_sum<'a>(
        &self,
        terms: impl Iterator<Item = Term<'a>>,
        fill: &dyn Fn(usize, usize, &mut [f64]),
        pending: usize,
        level: usize,
    ) -> Pair {
        let (slots, basis) = (self.preset().slots(), self.context().basis(level));
        let mut values = vec![0.0; slots];
        let mut encoded = terms.filter_map(|(input, m, pair)| {
            fill(input, m, &mut values);
            let is_zero = values.iter().all(|&value| value == 0.0);
            (!is_zero).then(|| (pair, self.context().encode(self.ring(), &values, level)))
        });

        let mut total: Option<Pair> = None;
        loop {
            let batch: Vec<(&Pair, ModUp)> =
                encoded.by_ref().take(BATCH + usize::from(total.is_none())).collect();
            if let Some(total) = total.take_if(|_| batch.is_empty()) {
                return total;
            }
            let sums = [0, 1].map(|part| {
                let start =
                    total.as_ref().map_or_else(Sum::default, |total| Sum::of(&total[part], Factor::ONE));
                batch.iter().fold(start, |sum, (pair, diagonal)| {
                    sum.plus(&pair[part], Factor::from(diagonal).rotated(slots - pending % slots))
                })
            });
            total = Some(self.ring().evaluate(&basis, sums));
        }
    }
}

/// The power of two that takes the fewest rotations, within the working memory. All outputs share the
/// baby steps, and all inputs the giant steps. Giant steps win a tie, as they add no noise.
fn baby_steps(preset: &Preset, inputs: usize, outputs: usize, diagonals: usize, level: usize) -> usize {
    let fits = |babies: &usize| {
        inputs * (babies - 1) * 2 * preset.chain().length_at(level) <= preset.working_limbs()
    };
    let candidates = (0..=diagonals.ilog2()).map(|bit| 1 << bit).filter(fits);
    candidates.min_by_key(|&babies| inputs * babies + outputs * diagonals.div_ceil(babies)).unwrap_or(1)
}
