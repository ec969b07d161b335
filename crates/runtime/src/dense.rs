//! The large nodes on clear slots, exactly and without their rotations.

use hushloop_approx::Series;
use hushloop_circuit::attending::{Pair, Pairing};
use rayon::prelude::*;

/// Calls `visit` with each place whose query attends to the key that `pair` brings, and that key's place.
fn for_each_meeting(pairing: &Pairing, pair: Pair, mut visit: impl FnMut(usize, usize)) {
    let places = pairing.layout.places();
    (0..places)
        .filter(|&place| pairing.attends(pair, place))
        .for_each(|place| visit(place, (place + pair.offset) % places));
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
    let (period, heads) = (pairing.layout.period(), pairing.layout.heads);
    for_each_meeting(pairing, pair, |place, key| {
        let scores = &mut packed[pairing.packed_slot(column, place, 0)..][..pairing.heads()];
        for (query, key) in query[place * period..][..period]
            .chunks_exact(heads)
            .zip(keys[key * period..].chunks_exact(heads))
        {
            scores.iter_mut().zip(query.iter().zip(key)).for_each(|(score, (q, k))| *score += slope * q * k);
        }
    });
}

/// Adds the values of pair number `column` of a group, times their weights, to the places of `mixed`.
pub(crate) fn add_values(
    pairing: &Pairing,
    (column, pair): (usize, Pair),
    packed: &[f64],
    values: &[f64],
    mixed: &mut [f64],
) {
    let (period, heads) = (pairing.layout.period(), pairing.layout.heads);
    for_each_meeting(pairing, pair, |place, key| {
        let weights = &packed[pairing.packed_slot(column, place, 0)..][..pairing.heads()];
        for (mixed, value) in mixed[place * period..][..period]
            .chunks_exact_mut(heads)
            .zip(values[key * period..].chunks_exact(heads))
        {
            mixed.iter_mut().zip(weights.iter().zip(value)).for_each(|(sum, (w, v))| *sum += w * v);
        }
    });
}

pub(crate) fn zip(a: &[f64], b: &[f64], combine: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    a.iter().zip(b).map(|(&a, &b)| combine(a, b)).collect()
}

pub(crate) fn rotated(x: &[f64], step: isize) -> Vec<f64> {
    let (head, tail) = x.split_at(step.rem_euclid(x.len() as isize) as usize);
    [tail, head].concat()
}

pub(crate) fn fold(mut x: Vec<f64>, steps: &[isize]) -> Vec<f64> {
    for &step in steps {
        let moved = rotated(&x, step);
        x.iter_mut().zip(moved).for_each(|(x, y)| *x += y);
    }
    x
}

/// Clenshaw's recurrence, on enough slots at once for vector instructions.
pub(crate) fn evaluate(series: &Series, x: &[f64]) -> Vec<f64> {
    const LANES: usize = 64;
    let (constant, rest) = series.coefficients().split_first().expect("a series has terms");
    let mut values = x.to_vec();
    values.as_chunks_mut::<LANES>().0.par_iter_mut().with_min_len(32).for_each(|t| {
        let (mut next, mut after) = ([0.0; LANES], [0.0; LANES]);
        for coefficient in rest.iter().rev() {
            for i in 0..LANES {
                (next[i], after[i]) = (coefficient + 2.0 * t[i] * next[i] - after[i], next[i]);
            }
        }
        (0..LANES).for_each(|i| t[i] = constant + t[i] * next[i] - after[i]);
    });
    values
}
