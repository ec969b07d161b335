//! Which rounds a softmax takes, and the ranges of their sums.

use std::fmt;
use std::sync::Arc;

use hushloop_approx::{Interval, Series, Sharpening, Tolerance};
use hushloop_params::Preset;

use super::rounds::{by_iteration, by_table};
use crate::function::fit;
use crate::limits::WIDEST_RATIO;
use crate::program::Step;

/// The root-mean-square error that the last division may cause, whatever the input.
const DIVISION_ERROR: f64 = 1.0 / (1 << 17) as f64;

/// The same for the noise of the first round, which all later ones magnify.
const NOISE_ERROR: f64 = 1.0 / (1 << 16) as f64;

/// The relative error of a table in any round but the last. It scales all entries alike, so it only widens the
/// range of the next sum. That range allows for this many times as much, since the error has a long tail.
const LOOSE_TOLERANCE: f64 = 1.0 / 512.0;
const TAIL: f64 = 16.0;

/// The sum that iterated rounds leave for a table's round.
const HANDED_OVER: Interval = Interval::new(0.9, 1.1);

/// The relative error of an exponential from a table.
const EXPONENTIAL_TOLERANCE: f64 = 1.0 / 65536.0;

/// Recipes start at most this many times hotter than the first sum demands.
const HOTTEST: f64 = 5.0;

/// The prescales of a scheme switch's passenger. The first round's has many large entries. The last must be bent
/// least, since its sum was taken before.
const FIRST_PRESCALE: u32 = 8;
const MIDDLE_PRESCALE: u32 = 16;
const LAST_PRESCALE: u32 = 4;

/// Rounds that square and divide by Goldschmidt's iteration, and then rounds that divide through a table.
///
/// Only a table's round takes a higher power. An iteration gives each slot its own noise, which the wider range of
/// such a sum would magnify, and it would save no depth.
#[derive(Clone)]
pub(super) struct Recipe {
    pub iterated: usize,
    pub powers: Vec<i32>,
}

impl Recipe {
    /// The temperature of the exponential.
    fn temperature(&self) -> f64 {
        f64::from(self.powers.iter().product::<i32>() << self.iterated)
    }

    fn first_power(&self) -> i32 {
        if self.iterated > 0 { 2 } else { self.powers[0] }
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "temperature {}", self.temperature())?;
        if self.iterated > 0 {
            write!(out, ", iterated squares: {}", self.iterated)?;
        }
        if self.powers.is_empty() { Ok(()) } else { write!(out, ", powers by table: {:?}", self.powers) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Problem<'a> {
    pub preset: &'a Preset,
    /// Of the scores' range.
    pub width: f64,
    pub entries: usize,
}

impl Problem<'_> {
    /// All whose first round suits the range. Among the rounds that follow it, higher powers come first.
    pub fn recipes(&self) -> Vec<Recipe> {
        let coolest = self.width / WIDEST_RATIO.ln();
        let first_leaves = |recipe: &Recipe| recipe.temperature() / f64::from(recipe.first_power());
        let mut recipes = vec![Recipe { iterated: 1, powers: Vec::new() }];
        recipes.extend([2, 4].map(|power| Recipe { iterated: 0, powers: vec![power] }));
        let mut next = 0;
        while let Some(Recipe { iterated, powers }) = recipes.get(next).cloned() {
            let highest = if iterated + powers.len() > 1 { powers.last().copied().unwrap_or(4) } else { 4 };
            let longer =
                (2..=highest).map(|power| Recipe { iterated, powers: [&powers[..], &[power]].concat() });
            let iterating = powers.is_empty().then(|| Recipe { iterated: iterated + 1, powers: Vec::new() });
            recipes.extend(
                longer.chain(iterating).filter(|recipe| first_leaves(recipe) <= HOTTEST * coolest.max(1.0)),
            );
            next += 1;
        }
        recipes.retain(|recipe| first_leaves(recipe) >= coolest && self.first_noise(recipe) <= NOISE_ERROR);
        recipes
    }

    /// The error of the result when two scores near the bottom of the range share it.
    fn first_noise(&self, recipe: &Recipe) -> f64 {
        let (noise, temperature, root) =
            (self.preset.noise(), recipe.temperature(), (self.entries as f64).sqrt());
        let spread = (self.width / temperature).exp();
        // An iteration's first sum is at most 4, which sets the size of the exponentials.
        let relative = match recipe.iterated {
            0 => spread * noise.bootstrap / f64::from(FIRST_PRESCALE),
            _ => noise.rescale * (spread * root / 2.0 + spread * spread / 8.0),
        };
        relative * temperature / root / 2.0
    }

    /// The range of `Σ p^power` for the probabilities `p` at `temperature`.
    ///
    /// That sum is quasi-convex in the exponentials, so it is largest with every score at an end of the range.
    fn sums(&self, power: i32, temperature: f64) -> Interval {
        let (entries, least) = (self.entries as f64, (-self.width / temperature).exp());
        let with_at_top = |top: f64| {
            (top + (entries - top) * least.powi(power)) / (top + (entries - top) * least).powi(power)
        };
        Interval::enclosing((1..=self.entries).map(|top| with_at_top(top as f64)))
    }

    /// The steps of a recipe, unless one of its tables or series cannot be made.
    pub fn steps(&self, recipe: &Recipe, tabulates_exponential: bool) -> Option<Vec<Step>> {
        let (Self { preset, entries, .. }, mut temperature) = (*self, recipe.temperature());
        let slope = self.width / temperature / 2.0;
        let exponential = move |t: f64| (slope * (t - 1.0)).exp();
        let first =
            |power: i32| Interval::new(entries as f64 * exponential(-1.0).powi(power), entries as f64);
        let (unit, final_error) = (Interval::new(-1.0, 1.0), DIVISION_ERROR * (entries as f64).sqrt());

        let (mut rounds, mut factor) = (Vec::new(), 1.0);
        // Where the vector's sum lies, once a round has divided it.
        let mut total = None;
        if recipe.iterated > 0 {
            let later = (1..recipe.iterated).map(|round| self.sums(2, temperature / f64::from(1 << round)));
            let sums: Vec<Interval> = [first(2)].into_iter().chain(later).collect();
            let exact = Interval::new(1.0 - final_error, 1.0 + final_error);
            let result = *total.insert(if recipe.powers.is_empty() { exact } else { HANDED_OVER });
            let sharpening = Sharpening::new(&sums, result);
            rounds.extend(sharpening.rounds.iter().flat_map(|round| by_iteration(round, entries)));
            (factor, temperature) = (sharpening.input_factor, temperature / f64::from(1 << recipe.iterated));
        }
        for (index, &power) in recipe.powers.iter().enumerate() {
            let sums = total.map_or(first(power), |total: Interval| {
                let exact = self.sums(power, temperature);
                Interval::new(exact.low * total.low.powi(power), exact.high * total.high.powi(power))
            });
            let (tolerance, prescale) = match total {
                _ if index + 1 == recipe.powers.len() => (final_error / f64::from(power), LAST_PRESCALE),
                None => (LOOSE_TOLERANCE, FIRST_PRESCALE),
                Some(_) => (LOOSE_TOLERANCE, MIDDLE_PRESCALE),
            };
            rounds.extend(by_table(power, sums, tolerance, prescale, entries, preset)?);
            let [low, high] = [-TAIL, TAIL].map(|tail| (1.0 + tail * tolerance).powi(power));
            (total, temperature) = (Some(Interval::new(low, high)), temperature / f64::from(power));
        }

        let mut steps = if tabulates_exponential {
            let tolerance =
                Tolerance { relative: EXPONENTIAL_TOLERANCE, absolute: 2.0 * preset.grid().noise };
            vec![Step::Entries {
                table: fit(Arc::new(exponential), unit, tolerance, preset)?,
                count: entries,
            }]
        } else {
            let series = Series::fit(exponential, unit, preset.noise().rescale).ok()?;
            vec![Step::Candidate(vec![1]), Step::series(series.scaled(factor))]
        };
        steps.extend(rounds);
        Some(steps)
    }
}
