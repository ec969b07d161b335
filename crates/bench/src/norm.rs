//! Layer and RMS normalisation of one vector.
//!
//! As in the circuit, the vector arrives scaled so that its sum of squares spans an interval of width 2, and the
//! learned gain and bias belong to the next matrix.

use std::sync::Arc;

use hushloop_approx::{Interval, Lut, Series, Tolerance};
use hushloop_params::Preset;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::comparison::{Form, Trial};
use crate::function::fit;
use crate::iteration::Iteration;
use crate::program::{Program, Step, check_entries, over_entries, product};
use crate::{BenchError, Comparison, Function, Levels};

/// The relative error of `1/sqrt(variance)`: a table's root mean square, and the others' largest.
const TOLERANCE: f64 = 1.0 / 16384.0;

/// The result is kept this many times too small until the end, so that a bootstrap hardly bends it.
const GAIN: f64 = 8.0;

/// The ends of a narrower range of variances are too close for the scaled vector to be bootstrapped.
const LEAST_RATIO: f64 = 2.0;

/// The entries of the scaled vector are mostly far under 1.
const PRESCALE: u32 = 16;

/// A kind of normalisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Norm {
    /// Subtracts the mean first.
    Layer,
    /// Does not.
    Rms,
}

impl Comparison {
    /// Normalises a vector of `entries` whose variance may lie anywhere in `range`.
    pub fn norm(
        preset: &Preset,
        norm: Norm,
        range: Interval,
        entries: usize,
        levels: Levels,
    ) -> Result<Self, BenchError> {
        Function::InverseRoot.check(range)?;
        check_entries(entries, preset)?;
        levels.check(preset)?;
        let covered = Interval::new(range.low, range.high.max(LEAST_RATIO * range.low));
        let sums = Interval::new(2.0 * covered.low / covered.width(), 2.0 * covered.high / covered.width());
        // The factor is `scale / sqrt(sum)` times the integer `whole`, and the first part is at most 1.
        let whole = ((entries as f64 / sums.low).sqrt() / GAIN).ceil();
        let scale = (entries as f64).sqrt() / GAIN / whole;
        let factor = move |sum: f64| scale / sum.sqrt();

        let program = |recipe: String, inverse: Vec<Step>| {
            let mut steps = squares(norm, entries);
            steps.extend(inverse);
            steps.push(Step::new(1, 1, move |ckks, live| {
                *live = vec![product(ckks, &live[0], &ckks.multiply_integer(&live[1], whole as i64))];
            }));
            steps.extend(Step::restoring(GAIN));
            Program::new(recipe, steps, levels, preset)
        };
        let by_table = |table: Lut| {
            program(
                format!("windows: {}", table.segments().len()),
                vec![Step::SchemeSwitch { table, passenger: Some(PRESCALE) }],
            )
        };
        let by_series = |series: Series| {
            let centred = Step::map(0, 0, move |ckks, sum| ckks.add_constant(sum, -sums.middle()));
            let recipe = format!("series of degree {}", series.coefficients().len() - 1);
            program(recipe, vec![centred, Step::series(series), Step::Candidate(vec![PRESCALE, 1])])
        };
        let iteration = Iteration::new(2, sums, TOLERANCE);
        let in_ckks = Program::cheapest([
            Series::fit_relative(factor, sums, TOLERANCE).ok().and_then(by_series),
            program(format!("Goldschmidt steps: {}", iteration.count()), iteration.steps(scale, &[PRESCALE])),
        ]);
        let tolerance = Tolerance { relative: TOLERANCE, absolute: 2.0 * preset.grid().noise };
        let segmented = fit(Arc::new(factor), sums, tolerance, preset).and_then(by_table);
        let single = Lut::single(Arc::new(factor), sums, preset.grid()).ok().and_then(by_table);

        let trial = |(seed, variance): (u64, f64)| {
            let expected = normalised(norm, entries, seed);
            let deviation = (2.0 * variance / covered.width() / entries as f64).sqrt();
            let mean = if norm == Norm::Layer { 0.5 } else { 0.0 };
            let input = expected.iter().map(|y| (y + mean) * deviation).collect();
            Trial { input, expected, values: 1, is_hard: seed > 0 }
        };
        let name = if norm == Norm::Layer { "LayerNorm" } else { "RMSNorm" };
        Ok(Self {
            case: format!("{name} of {entries}, variance in [{}, {}]", range.low, range.high),
            trials: (0..).zip([(range.low * range.high).sqrt(), range.low, range.high]).map(trial).collect(),
            forms: vec![
                Form::new("hybrid", segmented, [None, None])?,
                Form::new("all-CKKS", in_ckks, [Some("2.4-7.4"), None])?,
                Form::new("all-table", single, [Some("about 1"), Some("3-11 fewer")])?,
            ],
        })
    }
}

/// Leaves the vector, centred if the norm says so, and its sum of squares.
fn squares(norm: Norm, entries: usize) -> Vec<Step> {
    let switches = entries.ilog2() as usize + 1;
    let centre = Step::map(1, switches, move |ckks, x| {
        ckks.add(
            x,
            &ckks.multiply_constant(&ckks.rotate_and_sum(x, &over_entries(entries)), -1.0 / entries as f64),
        )
    });
    let sum = Step::new(1, switches, move |ckks, live| {
        live.push(ckks.sum_of_products(&[(&live[0], &live[0])], &over_entries(entries)));
    });
    let first = [Step::Candidate(vec![PRESCALE])].into_iter();
    first.chain((norm == Norm::Layer).then_some(centre)).chain([sum]).collect()
}

/// Gaussian entries that the norm would leave as they are.
fn normalised(norm: Norm, entries: usize, seed: u64) -> Vec<f64> {
    let draws: Vec<f64> = ChaCha8Rng::seed_from_u64(seed).sample_iter(StandardNormal).take(entries).collect();
    let mean = if norm == Norm::Layer { draws.iter().sum::<f64>() / entries as f64 } else { 0.0 };
    let deviation = (draws.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / entries as f64).sqrt();
    draws.iter().map(|x| (x - mean) / deviation).collect()
}
