//! One function of one value: by a segmented table, by a single one, and in CKKS alone.

use std::f64::consts::PI;

use hushloop_approx::{Interval, Lut, Series};
use hushloop_params::Preset;

use crate::comparison::{Form, Trial};
use crate::function::midpoints;
use crate::iteration::Iteration;
use crate::program::{Program, Step};
use crate::{BenchError, Comparison, Function, Levels};

/// Precision is measured at the middles of this many equal cells.
const VALUES: usize = 64;

/// The relative error at which an iteration stops, which is that of the segmented table.
const TOLERANCE: f64 = 1.0 / 65536.0;

/// The paper's series has degree 59.
const TERMS: usize = 60;

impl Comparison {
    /// The time of one value of `function`, and its precision over `range`.
    pub fn function(
        preset: &Preset,
        function: Function,
        range: Interval,
        levels: Levels,
    ) -> Result<Self, BenchError> {
        function.check(range)?;
        levels.check(preset)?;
        let (segmented, single) =
            (function.table(range, None, preset)?, function.single_table(range, preset)?);
        // A bootstrap suits values up to 1, so the arithmetic works on the function over this.
        let gain = single.largest().ceil();
        let by_table = |table: Lut| {
            let recipe = format!("windows: {}", table.segments().len());
            Program::new(recipe, vec![Step::SchemeSwitch { table, passenger: None }], levels, preset)
        };
        let (name, recipe, mut steps, [table_bits, single_bits], paper) = match function.root() {
            Some(root) => {
                let sign = range.low.signum();
                let iteration = Iteration::new(
                    root,
                    Interval::enclosing([range.low, range.high].map(f64::abs)),
                    TOLERANCE,
                );
                let mut steps = vec![Step::map(0, 0, move |ckks, x| ckks.multiply_integer(x, sign as i64))];
                steps.extend(iteration.steps(sign / gain, &[]));
                let recipe = format!("steps: {}", iteration.count());
                ("Goldschmidt", recipe, steps, ["12.5-16.9", "5-7"], [Some("8-9"), None])
            }
            None => {
                let unit = Step::map(1, 1, move |ckks, x| {
                    ckks.multiply_constant(&ckks.add_constant(x, -range.middle()), 2.0 / range.width())
                });
                let series = Step::series(chebyshev(|t| function.at(range.at(t)) / gain));
                let (steps, recipe) =
                    (vec![unit, Step::Candidate(vec![1]), series], format!("degree {}", TERMS - 1));
                ("Chebyshev", recipe, steps, ["15.5-16.8", "5.8-6.5"], [Some("2.7-2.9"), Some("12.4-15.2")])
            }
        };
        steps.extend(Step::restoring(gain));

        let trial = |values: usize| {
            let input = midpoints(range, values);
            Trial { expected: input.iter().map(|&x| function.at(x)).collect(), input, values, is_hard: false }
        };
        Ok(Self {
            case: format!("{} on [{}, {}]", function.name(), range.low, range.high),
            trials: vec![trial(VALUES), trial(1)],
            forms: vec![
                Form::new("segmented table", by_table(segmented), [None, Some(table_bits)])?,
                Form::new("single table", by_table(single), [None, Some(single_bits)])?,
                Form::new(name, Program::new(recipe, steps, levels, preset), paper)?,
            ],
        })
    }
}

/// The first terms of the expansion of `f` on [-1, 1].
fn chebyshev(f: impl Fn(f64) -> f64) -> Series {
    let angles = midpoints(Interval::new(0.0, PI), 16 * TERMS);
    let coefficient = |k: usize| {
        let sum: f64 = angles.iter().map(|angle| f(angle.cos()) * (k as f64 * angle).cos()).sum();
        sum / angles.len() as f64 * if k == 0 { 1.0 } else { 2.0 }
    };
    Series::new((0..TERMS).map(coefficient).collect())
}
