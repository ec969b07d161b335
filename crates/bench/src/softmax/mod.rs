//! Softmax without a maximum: an exponential at a high temperature, then rounds that raise the vector to a power
//! and divide it by its sum. Every form is valid for any input in the range.
//!
//! With the power 2 this is the method of [Cho et al.](https://arxiv.org/abs/2410.11184): `y ← y² / Σ y²`.
//!
//! As in the circuit, the scores arrive with their range mapped to [-1, 1].

mod recipe;
mod rounds;

use hushloop_approx::Interval;
use hushloop_params::Preset;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use self::recipe::{Problem, Recipe};
use crate::comparison::{Form, Trial};
use crate::function::check_range;
use crate::program::{Program, check_entries};
use crate::{BenchError, Comparison, Levels};

/// A wider range starts so hot that the rounds would magnify the noise past any use.
const WIDEST: f64 = 512.0;

impl Comparison {
    /// The softmax of `entries` scores in `range`. Each form is the cheapest of its kind by the cost table.
    pub fn softmax(
        preset: &Preset,
        range: Interval,
        entries: usize,
        levels: Levels,
    ) -> Result<Self, BenchError> {
        check_range(range)?;
        check_entries(entries, preset)?;
        levels.check(preset)?;
        if range.width() > WIDEST {
            return Err(BenchError::TooWide(WIDEST));
        }
        let problem = Problem { preset, width: range.width(), entries };
        let recipes = problem.recipes();
        let cheapest = |is_of_kind: fn(&Recipe) -> bool, tabulates_exponential: bool| {
            let program = |recipe: &Recipe| {
                Program::new(
                    recipe.to_string(),
                    problem.steps(recipe, tabulates_exponential)?,
                    levels,
                    preset,
                )
            };
            Program::cheapest(
                recipes.par_iter().filter(|recipe| is_of_kind(recipe)).map(program).collect::<Vec<_>>(),
            )
        };
        let (hybrid, ckks) = match (range == Interval::new(-128.0, 128.0), entries) {
            (true, 2048 | 4096) => (Some("17-18"), [Some("1.6"), Some("9")]),
            (true, 8192) => (Some("17-18"), [Some("1.6"), Some("4")]),
            _ => (None, [Some("2.2-4.8"), None]),
        };
        let all_table = [Some("1.3-6.1"), Some("4-9 fewer")];
        Ok(Self {
            case: format!("softmax of {entries} on [{}, {}]", range.low, range.high),
            trials: trials(range.width(), entries),
            forms: vec![
                Form::new("hybrid", cheapest(|recipe| !recipe.powers.is_empty(), false), [None, hybrid])?,
                Form::new("all-CKKS", cheapest(|recipe| recipe.powers.is_empty(), false), ckks)?,
                Form::new("all-table", cheapest(|recipe| recipe.iterated == 0, true), all_table)?,
            ],
        })
    }
}

/// Uniform scores, and two hard cases. In one, all lie at the bottom but two, which just outweigh the rest: the
/// sums are at their least, and noise still shows in the result. In the other, one lies at the top.
fn trials(width: f64, entries: usize) -> Vec<Trial> {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let uniform = (0..entries).map(|_| random.random_range(0.0..=width)).collect();
    let led_by =
        |leaders: usize, lead: f64| (0..entries).map(|at| if at < leaders { lead } else { 0.0 }).collect();
    let trial = |(index, scores): (usize, Vec<f64>)| {
        let top = scores.iter().copied().fold(0.0, f64::max);
        let sum: f64 = scores.iter().map(|x| (x - top).exp()).sum();
        Trial {
            input: scores.iter().map(|x| 2.0 * x / width - 1.0).collect(),
            expected: scores.iter().map(|x| (x - top).exp() / sum).collect(),
            values: 1,
            is_hard: index > 0,
        }
    };
    let scores = [uniform, led_by(2, (entries as f64).ln().min(width)), led_by(1, width)];
    scores.into_iter().enumerate().map(trial).collect()
}
