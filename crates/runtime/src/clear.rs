//! The large nodes on clear slots, without their rotations.

use hushloop_approx::{Interval, Series};
use hushloop_dense::vectorized;
use hushloop_graph::{Pair, Pairing, TokenTable};

/// The slots that a loop keeps in registers. Every vector's length is a multiple of it.
const SIMD_WIDTH: usize = 32;
type SimdBlock = [f64; SIMD_WIDTH];

/// Slots this close are copies of one value but for their noise. Over such a distance a parabola follows a series far
/// more closely than a ciphertext does.
const NEAR: f64 = 1.0 / (1 << 18) as f64;

/// Each stripe whose query attends to the key that `pair` brings, and that key's stripe.
fn meetings(pairing: &Pairing, pair: Pair) -> Vec<(usize, usize)> {
    let tokens_per_block = pairing.layout.tokens_per_block();
    let attending = (0..tokens_per_block).filter(|&stripe| pairing.attends(pair, stripe));
    attending.map(|stripe| (stripe, (stripe + pair.offset) % tokens_per_block)).collect()
}

/// Room for whole rows of heads, and long enough for vector instructions.
fn stretch(pairing: &Pairing) -> Vec<f64> {
    vec![0.0; pairing.layout.period().min(4 * SIMD_WIDTH).max(pairing.layout.heads)]
}

/// Adds the scores of pair number `column` of a group, times `slope`, to its packed vector.
pub(crate) fn add_scores(
    pairing: &Pairing,
    (column, pair): (usize, Pair),
    query: &[f64],
    keys: &[f64],
    slope: f64,
    packed: &mut [f64],
) {
    let (period, mut sums) = (pairing.layout.period(), stretch(pairing));
    for (stripe, key) in
        meetings(pairing, pair).into_iter().filter(|&(stripe, _)| pairing.scores(pair, stripe))
    {
        sums.fill(0.0);
        sum_products(&mut sums, &query[stripe * period..][..period], &keys[key * period..][..period]);
        let scores = &mut packed[pairing.packed_slot(column, stripe, 0)..][..pairing.heads()];
        for sums in sums.chunks_exact(pairing.layout.heads) {
            scores.iter_mut().zip(sums).for_each(|(score, sum)| *score += slope * sum);
        }
    }
}

/// Adds the values of pair number `column` of a group, times their weights, to the stripes of `mixed`.
pub(crate) fn add_values(
    pairing: &Pairing,
    (column, pair): (usize, Pair),
    packed: &[f64],
    values: &[f64],
    mixed: &mut [f64],
) {
    let (period, heads, mut weights) = (pairing.layout.period(), pairing.heads(), stretch(pairing));
    for (stripe, key) in meetings(pairing, pair) {
        for copy in weights.chunks_exact_mut(pairing.layout.heads) {
            copy[..heads].copy_from_slice(&packed[pairing.packed_slot(column, stripe, 0)..][..heads]);
        }
        let (mixed, values) = (&mut mixed[stripe * period..][..period], &values[key * period..][..period]);
        vectorized(
            #[inline(always)]
            || {
                for (mixed, values) in mixed.chunks_mut(weights.len()).zip(values.chunks(weights.len())) {
                    add_products(mixed, &weights, values);
                }
            },
        );
    }
}

/// The embedding of the id whose `bits` each slot has. A bit's error mixes in that much of the id with the other bit.
pub(crate) fn embed(table: &TokenTable, bits: &[&[f64]]) -> Vec<f64> {
    let of_slot = |slot: usize| {
        let id: usize = bits.iter().enumerate().map(|(bit, x)| usize::from(x[slot] > 0.5) << bit).sum();
        let error = |(bit, x): (usize, &&[f64])| {
            let [without, with] = [id & !(1 << bit), id | 1 << bit].map(|id| table.weight(id, slot));
            (x[slot] - (id >> bit & 1) as f64) * (with - without)
        };
        table.weight(id, slot) + bits.iter().enumerate().map(error).sum::<f64>()
    };
    (0..bits[0].len()).map(of_slot).collect()
}

/// Adds each `a[i] · b[i]` to entry `i` of `sums`, counting around.
fn sum_products(sums: &mut [f64], a: &[f64], b: &[f64]) {
    vectorized(
        #[inline(always)]
        || {
            for (a, b) in a.chunks(sums.len()).zip(b.chunks(sums.len())) {
                add_products(sums, a, b);
            }
        },
    );
}

#[inline(always)]
fn add_products(sums: &mut [f64], a: &[f64], b: &[f64]) {
    for (sum, (a, b)) in sums.iter_mut().zip(a.iter().zip(b)) {
        *sum += a * b;
    }
}

pub(crate) fn mean_square(x: &[f64]) -> f64 {
    let mut sums = [0.0; 4 * SIMD_WIDTH];
    sum_products(&mut sums, x, x);
    sums.iter().sum::<f64>() / x.len() as f64
}

/// The first slot whose value is not in `domain`.
pub(crate) fn first_outside(domain: Interval, x: &[f64]) -> Option<usize> {
    // A loop that never stops early is several times quicker, and nearly always settles it.
    let inside = vectorized(
        #[inline(always)]
        || x.iter().map(|&x| usize::from((domain.low <= x) & (x <= domain.high))).sum::<usize>(),
    );
    if inside == x.len() { None } else { x.iter().position(|&x| !domain.contains(x)) }
}

pub(crate) fn pairwise<'a>(
    a: &'a [f64],
    b: &'a [f64],
    combine: impl Fn(f64, f64) -> f64 + 'a,
) -> impl Iterator<Item = f64> + 'a {
    a.iter().zip(b).map(move |(&a, &b)| combine(a, b))
}

pub(crate) fn zip(a: &[f64], b: &[f64], combine: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    pairwise(a, b, combine).collect()
}

/// The same as [`zip`], in the memory of `a`.
pub(crate) fn update(mut a: Vec<f64>, b: &[f64], combine: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    a.iter_mut().zip(b).for_each(|(a, &b)| *a = combine(*a, b));
    a
}

pub(crate) fn rotated(x: &[f64], step: isize) -> Vec<f64> {
    let (head, tail) = x.split_at(step.rem_euclid(x.len() as isize) as usize);
    [tail, head].concat()
}

pub(crate) fn rotate_and_sum(mut x: Vec<f64>, mut steps: &[isize]) -> Vec<f64> {
    let slots = x.len();
    // The order of the steps does not matter, and a step of half the period halves the period.
    while let Some((step, rest)) = steps.split_last()
        && 2 * step.unsigned_abs() == x.len()
    {
        let (low, high) = x.split_at_mut(step.unsigned_abs());
        low.iter_mut().zip(high).for_each(|(low, high)| *low += *high);
        x.truncate(step.unsigned_abs());
        steps = rest;
    }
    for &step in steps {
        let at = step.rem_euclid(x.len() as isize) as usize;
        let mut sums = Vec::with_capacity(slots);
        sums.extend(pairwise(&x, &x[at..], |a, b| a + b));
        sums.extend(pairwise(&x[x.len() - at..], &x, |a, b| a + b));
        x = sums;
    }
    while x.len() < slots {
        x.extend_from_within(..);
    }
    x
}

/// `2t² - 1` once for each vector of `noise`, which is added times `deviation`.
pub(crate) fn double(x: &[f64], noise: &[&[f64]], deviation: f64) -> Vec<f64> {
    let mut terms = Vec::with_capacity(x.len());
    vectorized(
        #[inline(always)]
        || {
            for (index, &(mut t)) in x.as_chunks::<SIMD_WIDTH>().0.iter().enumerate() {
                for samples in noise {
                    let samples = &samples.as_chunks::<SIMD_WIDTH>().0[index];
                    for i in 0..SIMD_WIDTH {
                        t[i] = 2.0 * t[i] * t[i] - 1.0 + deviation * samples[i];
                    }
                }
                terms.extend_from_slice(&t);
            }
        },
    );
    terms
}

/// A series of each slot.
///
/// Most vectors repeat, with a power of two as their period. Slots that are [`NEAR`] earlier ones are read off a
/// parabola through those, so each still passes on its own noise.
pub(crate) fn evaluate(series: &Series, x: &[f64]) -> Vec<f64> {
    let blocks = x.as_chunks::<SIMD_WIDTH>().0;
    let (mut values, mut originals) = (Vec::<SimdBlock>::with_capacity(blocks.len()), Vec::<usize>::new());
    let mut sides: Vec<Option<Box<[SimdBlock; 2]>>> = vec![None; blocks.len()];
    for (index, t) in blocks.iter().enumerate() {
        let is_near =
            |&at: &usize| (0..SIMD_WIDTH).fold(true, |all, i| all & ((t[i] - blocks[at][i]).abs() <= NEAR));
        let original = index.checked_ilog2().map(|bit| originals[index - (1 << bit)]).filter(is_near);
        originals.push(original.unwrap_or(index));
        let Some(at) = original else {
            values.push(clenshaw(series, t));
            continue;
        };
        let side = |offset: f64| clenshaw(series, &blocks[at].map(|t| t + offset));
        let [below, above] = &**sides[at].get_or_insert_with(|| Box::new([-NEAR, NEAR].map(side)));
        let (centre, mut value) = (&blocks[at], values[at]);
        for i in 0..SIMD_WIDTH {
            let share = (t[i] - centre[i]) / NEAR;
            value[i] += share / 2.0 * (above[i] - below[i] + share * (above[i] + below[i] - 2.0 * value[i]));
        }
        values.push(value);
    }
    values.into_flattened()
}

fn clenshaw(series: &Series, t: &SimdBlock) -> SimdBlock {
    let (constant, rest) = series.coefficients().split_first().expect("a series has terms");
    vectorized(
        #[inline(always)]
        || {
            let (mut next, mut after) = ([0.0; SIMD_WIDTH], [0.0; SIMD_WIDTH]);
            for coefficient in rest.iter().rev() {
                for i in 0..SIMD_WIDTH {
                    (next[i], after[i]) = (coefficient - after[i] + 2.0 * t[i] * next[i], next[i]);
                }
            }
            for i in 0..SIMD_WIDTH {
                next[i] = constant - after[i] + t[i] * next[i];
            }
            next
        },
    )
}

#[cfg(test)]
mod tests {
    use hushloop_graph::sum_rotations;

    use super::*;

    #[test]
    fn a_series_of_noisy_copies_is_that_of_each_slot() {
        let series = Series::fit(|x| x / (1.0 + (-x).exp()), Interval::new(-90.0, 70.0), 1e-4).unwrap();
        for (period, noise) in [(1, 1e-6), (64, 1e-6), (256, 1e-8), (64, 1e-4), (2048, 0.0)] {
            let slot = |at: usize| 0.99 * ((at % period) as f64 + 1.4).cos() + noise * (at as f64).sin();
            let x: Vec<f64> = (0..2048).map(slot).collect();
            let errors = zip(&evaluate(&series, &x), &x, |value, t| (value - series.at(t)).abs());
            assert!(errors.len() == x.len() && errors.iter().all(|&error| error < 1e-10), "{period}");
        }
    }

    #[test]
    fn a_rotate_and_sum_is_its_rotations() {
        let x: Vec<f64> = (0..256).map(|at| f64::from(at * at % 101)).collect();
        for steps in
            [sum_rotations(4, 64), sum_rotations(-1, 256), sum_rotations(2, 8), vec![3, -70, 128], Vec::new()]
        {
            let step = |x: Vec<f64>, &step| zip(&x, &rotated(&x, step), |a, b| a + b);
            assert_eq!(rotate_and_sum(x.clone(), &steps), steps.iter().fold(x.clone(), step));
        }
    }
}
