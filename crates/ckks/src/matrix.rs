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
//!
//! Inputs and weights are real, which leaves the imaginary parts of the slots free to halve the work. Two inputs to one
//! matrix go through it as `x + i·y`. A lone input is *folded*: with `h` half of the diagonals, the sum is the real part of
//!
//! ```text
//! Σ_(m<h) (P_m + i·P_(m+h)) · rot_m(x - i·rot_h(x))
//! ```

use std::collections::BTreeMap;

use hushloop_params::{FEWEST_FOLDED, KeyPurpose, Preset};
use hushloop_ring::{Complex, Factor, ModUp, Poly, SHORTEST_PERIOD, Sum};
use rayon::prelude::*;

use crate::diagonals::{Encoding, Term};
use crate::evaluator::in_pool;
use crate::pair::Pair;
use crate::{Ciphertext, Diagonals, Evaluator, Resident};

/// Diagonals that are encoded at a time. More would leave the last-level cache.
const BATCH: usize = 7;

/// A product with more diagonals than this counts as long.
const LONG_PRODUCT: usize = 1024;

/// Periodic diagonals are small, so several giant steps share each pass over the baby steps.
const FEWEST_AT_ONCE: usize = 4;
const MOST_AT_ONCE: usize = 8;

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
        self.matrix_products(&[inputs], matrix, None, sum_steps)
    }

    /// The outputs of [`Self::matrix_product`] for each set of inputs in turn. The host makes no diagonal of a
    /// `resident` matrix, and the result is the same.
    pub fn matrix_products(
        &self,
        sets: &[&[&Ciphertext]],
        matrix: &Diagonals<'_>,
        resident: Option<&Resident<'_>>,
        sum_steps: &[isize],
    ) -> Vec<Ciphertext> {
        let &Diagonals { step, count, period, .. } = matrix;
        assert!(step.is_power_of_two() && period.is_power_of_two() && count > 0);
        let levels = sets.iter().flat_map(|inputs| inputs.iter().map(|input| input.level()));
        let level = levels.min().expect("a matrix product needs an input");
        let whole = Encoding { matrix, resident, count, level, scale: self.chain().scale(level) };
        // Adding the conjugate doubles the result.
        let halved = Encoding { scale: whole.scale / 2.0, ..whole };
        let real_part = |sum: &Pair| self.rescale(&self.plus_conjugate(sum), level);
        let lowered = |x: &Ciphertext| self.lower(x, level);

        let of_sets = |sets: &[&[&Ciphertext]]| match *sets {
            [first, second] => {
                let inputs = first.iter().zip(second).map(|(x, y)| self.join(&lowered(x), &lowered(y)));
                let both =
                    |sum: &Pair| rayon::join(|| real_part(sum), || real_part(&self.times_minus_i(sum)));
                let outputs = self.diagonal_sums(inputs.collect(), halved, sum_steps, both);
                let (first, second): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
                [first, second].concat()
            }
            [only] if count >= FEWEST_FOLDED => {
                let half = count.div_ceil(2);
                let fold = |x: Ciphertext| self.join_conjugated(&x, &self.rotate(&x, (half * step) as isize));
                let inputs = only.iter().map(|x| fold(lowered(x))).collect();
                self.diagonal_sums(inputs, Encoding { count: half, ..halved }, sum_steps, real_part)
            }
            _ => {
                let inputs = sets[0].iter().map(|x| lowered(x)).collect();
                self.diagonal_sums(inputs, whole, sum_steps, |sum| self.rescale(sum, level))
            }
        };
        let all = || sets.chunks(2).flat_map(of_sets).collect();
        if resident.is_some() { all() } else { in_pool(all) }
    }

    /// `out[o] = Σ_i inputs[i] · P[o][i]`, where `weight(o, i, s)` is slot `s` of a complex vector `P[o][i]` that repeats
    /// after `period` slots. It spends one level.
    pub fn combinations(
        &self,
        inputs: &[Ciphertext],
        outputs: usize,
        period: usize,
        weight: &(dyn Fn(usize, usize, usize) -> [f64; 2] + Sync),
    ) -> Vec<Ciphertext> {
        let (level, period) = (inputs[0].level(), period.max(SHORTEST_PERIOD));
        let (ring, basis) = (self.ring(), self.context().basis(level));
        let encode = |output: usize, &(input, ..): &Term| {
            let slots = (0..period).map(|slot| weight(output, input, slot));
            let slots = slots.map(|[re, im]| Complex::new(re, im));
            Some(ring.to_poly(&ring.encode(period, slots, self.chain().scale(level)), &basis))
        };
        let terms = Vec::from_iter(inputs.iter().enumerate().map(|(input, x)| (input, 0, &x.pair)));
        let (sums, at_once) = (vec![(0, terms); outputs], self.sums_at_once(period));
        let some = |(chunk, sums): (usize, &[(usize, Vec<Term>)])| {
            let sums = self.periodic_sums(sums, &|index, term| encode(chunk * at_once + index, term), level);
            sums.par_iter().map(|sum| self.rescale(sum, level)).collect::<Vec<_>>()
        };
        in_pool(|| sums.chunks(at_once).enumerate().flat_map(some).collect())
    }

    /// What `finish` makes of each output's sum, which is not yet rescaled and may be extended.
    fn diagonal_sums<T: Send>(
        &self,
        inputs: Vec<Ciphertext>,
        encoding: Encoding,
        sum_steps: &[isize],
        finish: impl Fn(&Pair) -> T + Sync,
    ) -> Vec<T> {
        let Encoding { matrix: &Diagonals { outputs, step, period, .. }, resident, count, level, scale } =
            encoding;
        let babies = baby_steps(self.preset(), inputs.len(), outputs, count, level);
        let rotated: Vec<Vec<Pair>> =
            inputs.into_par_iter().map(|input| self.rotations(input, step, babies)).collect();
        let terms = |first: usize| {
            let of_input =
                move |(input, pairs)| (first..count).zip(pairs).map(move |(m, pair)| (input, m, pair));
            rotated.iter().enumerate().flat_map(of_input)
        };

        let (is_periodic, period) = (period < self.preset().slots(), period.max(SHORTEST_PERIOD));
        let (ring, basis) = (self.ring(), self.context().basis(level));
        let firsts: Vec<usize> = (0..count).step_by(babies).collect();
        let output = |output: usize| {
            let encode = |_, &(input, m, _): &Term| {
                let mut parts = [vec![0.0; period], vec![0.0; period]];
                let slots = encoding.slots((output, input, m), &mut parts)?;
                Some(ring.to_poly(&ring.encode(period, slots, scale), &basis))
            };
            let giants = |firsts: &[usize]| {
                if let Some(resident) = resident {
                    let sum = |&first: &usize| {
                        self.resident_sum(
                            resident,
                            encoding,
                            output,
                            &Vec::from_iter(terms(first)),
                            first * step,
                        )
                    };
                    return firsts.iter().map(sum).collect();
                }
                if is_periodic {
                    let giants: Vec<_> =
                        firsts.iter().map(|&first| (first * step, terms(first).collect())).collect();
                    return self.periodic_sums(&giants, &encode, level);
                }
                firsts
                    .par_iter()
                    .map(|&first| self.weighted_sum(terms(first), encoding, output, first * step))
                    .collect()
            };
            let at_once = match resident {
                Some(_) => 1,
                None if is_periodic => self.sums_at_once(period),
                None => firsts.len(),
            };
            let giants = firsts.chunks(at_once).rev().flat_map(|firsts| giants(firsts).into_iter().rev());
            let sum =
                giants.reduce(|sum, next| self.rotate_and_add(&sum, (babies * step) as isize, Some(&next)));
            finish(&self.rotate_and_sum_pair(sum.expect("there is a diagonal"), sum_steps))
        };
        // A device has one queue, so threads would only hold more sums at once.
        if resident.is_some() {
            return (0..outputs).map(output).collect();
        }
        (0..outputs).into_par_iter().map(output).collect()
    }

    /// The sums that share each pass over their inputs, when their diagonals have this period.
    fn sums_at_once(&self, period: usize) -> usize {
        (self.preset().slots() / period / 2).clamp(FEWEST_AT_ONCE, MOST_AT_ONCE)
    }

    /// [`Self::weighted_sum`] for several `(pending, terms)` at once. `encode` gives a term's diagonal in one of them.
    fn periodic_sums(
        &self,
        giants: &[(usize, Vec<Term>)],
        encode: &(dyn Fn(usize, &Term) -> Option<Poly> + Sync),
        level: usize,
    ) -> Vec<Pair> {
        let (ring, slots, basis) = (self.ring(), self.preset().slots(), self.context().basis(level));
        let of_giant = |(index, (_, terms)): (usize, &(usize, Vec<Term>))| {
            terms.par_iter().map(|term| encode(index, term)).collect()
        };
        let encoded: Vec<Vec<Option<Poly>>> = giants.iter().enumerate().map(of_giant).collect();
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
    pub(crate) fn rotations(&self, a: Ciphertext, step: usize, count: usize) -> Vec<Pair> {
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
        encoding: Encoding,
        output: usize,
        pending: usize,
    ) -> Pair {
        let (slots, basis) = (self.preset().slots(), self.context().basis(encoding.level));
        let mut parts = [vec![0.0; slots], vec![0.0; slots]];
        let mut encoded = terms.filter_map(|(input, m, pair)| {
            let values = encoding.slots((output, input, m), &mut parts)?;
            Some((pair, self.ring().plaintext(slots, values, encoding.scale)))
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
    // A long product has so many giant steps that it is worth a quarter more.
    let room = preset.working_limbs() + if diagonals > LONG_PRODUCT { preset.working_limbs() / 4 } else { 0 };
    let fits = |babies: &usize| inputs * (babies - 1) * 2 * preset.chain().length_at(level) <= room;
    let candidates = (0..=diagonals.ilog2()).map(|bit| 1 << bit).filter(fits);
    candidates.min_by_key(|&babies| inputs * babies + outputs * diagonals.div_ceil(babies)).unwrap_or(1)
}
