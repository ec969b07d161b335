//! One round of a softmax, from a vector to a power of it that sums to about 1.

use std::sync::Arc;

use hushloop_approx::{Interval, Round, Tolerance};
use hushloop_ckks::{Ciphertext, Evaluator};
use hushloop_params::Preset;

use crate::function::fit;
use crate::limits::WIDEST_RATIO;
use crate::program::{Step, over_entries, product};

/// The entries may be bootstrapped once their sum cannot be under this share of its range's top.
const SMALLEST_REFRESHED_SUM: f64 = 1.0 / 16.0;

/// The most that an entry times its prescale may be. A bootstrap bends that by 4·10⁻⁴.
const LARGEST_PRESCALED: f64 = 12.0;

/// Squares that would sink into the noise are made this many times too large, until the division has raised them.
const SQUARE_GAIN: i64 = 1024;

/// A table's sum is raised to about this, far above the noise of a product.
const TOP_SUM: f64 = 4096.0;

/// Room for noise at both ends of the range of a table's sum.
const HEADROOM: f64 = 1.02;

/// Squares, and divides by Goldschmidt's iteration as the circuit does.
pub(super) fn by_iteration(round: &Round, entries: usize) -> Vec<Step> {
    let mut gain = if round.divide_first { SQUARE_GAIN } else { 1 };
    let mut steps = vec![Step::new(1, entries.ilog2() as usize + 2, move |ckks, live| {
        let y = &live[0];
        *live = vec![
            product(ckks, &ckks.multiply_integer(y, gain), y),
            ckks.sum_of_products(&[(y, y)], &over_entries(entries)),
        ];
    })];
    let mut range = round.sum;
    for (index, &constant) in round.constants.iter().enumerate() {
        let is_last = index + 1 == round.constants.len();
        steps.push(Step::new(1, 2 - usize::from(is_last), move |ckks, live| {
            let factor = ckks.add_constant(&ckks.multiply_integer(&live[1], -1), constant);
            *live = live[..2 - usize::from(is_last)].iter().map(|x| product(ckks, x, &factor)).collect();
        }));
        range = Interval::new(range.low * (constant - range.low), constant * constant / 4.0);
        if is_last || range.low >= range.high * SMALLEST_REFRESHED_SUM {
            if gain > 1 {
                steps.push(Step::new(1, 1, move |ckks, live| {
                    live[0] = ckks.multiply_constant(&live[0], 1.0 / gain as f64)
                }));
                gain = 1;
            }
            let prescale = (LARGEST_PRESCALED / range.high) as u32;
            steps.push(Step::Candidate(if is_last { vec![prescale] } else { vec![prescale, 1] }));
        }
    }
    steps
}

/// Computes `(y / (Σ y^power)^(1/power))^power`, with that root from a table. `sums` is the range of the sum.
pub(super) fn by_table(
    power: i32,
    sums: Interval,
    tolerance: f64,
    prescale: u32,
    entries: usize,
    preset: &Preset,
) -> Option<Vec<Step>> {
    if sums.high > WIDEST_RATIO * sums.low {
        return None;
    }
    let root = f64::from(power).recip();
    let gain = (TOP_SUM / sums.high).powf(root).ceil();
    let range =
        Interval::new(sums.low * gain.powi(power) / HEADROOM, sums.high * gain.powi(power) * HEADROOM);
    let factor = move |sum: f64| gain / sum.powf(root);
    let tolerance =
        Tolerance { relative: tolerance, absolute: 2.0 * preset.grid().noise * factor(range.low) };
    let depth = (power as usize).next_power_of_two().ilog2() as usize;
    Some(vec![
        Step::new(depth, entries.ilog2() as usize + depth, move |ckks, live| {
            live.push(raised(
                ckks,
                &ckks.multiply_integer(&live[0], gain as i64),
                power,
                &over_entries(entries),
            ));
        }),
        Step::SchemeSwitch {
            table: fit(Arc::new(factor), range, tolerance, preset)?,
            passenger: Some(prescale),
        },
        Step::new(1 + depth, 1 + depth, move |ckks, live| {
            *live = vec![raised(ckks, &product(ckks, &live[0], &live[1]), power, &[])];
        }),
        Step::Candidate(vec![prescale]),
    ])
}

/// The second, third or fourth power, followed by a rotate-and-sum.
fn raised(ckks: &Evaluator, x: &Ciphertext, power: i32, rotations: &[isize]) -> Ciphertext {
    if power == 2 {
        return ckks.sum_of_products(&[(x, x)], rotations);
    }
    let square = product(ckks, x, x);
    ckks.sum_of_products(&[(&square, if power == 3 { x } else { &square })], rotations)
}
