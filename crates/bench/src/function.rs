//! The functions that are looked up, and the ranges on which they can be.

use std::sync::Arc;

use hushloop_approx::{Interval, Lut, Tolerance};
use hushloop_model::Activation;
use hushloop_params::Preset;

use crate::BenchError;
use crate::limits::{LARGEST, NARROWEST, SMALLEST, WIDEST_RATIO};

/// The default tolerances, in bits. They are a line's error where its window is coarsest, so most inputs do better.
const RELATIVE_BITS: i32 = 16;
const ABSOLUTE_BITS: i32 = 17;

/// A function of one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    /// `1/x`.
    Reciprocal,
    /// `1/sqrt(x)`.
    InverseRoot,
    /// `x / (1 + e^-x)`.
    Silu,
    /// `x·Φ(x)`.
    Gelu,
}

impl Function {
    /// All four.
    pub const ALL: [Self; 4] = [Self::Reciprocal, Self::InverseRoot, Self::Silu, Self::Gelu];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        ["reciprocal", "inv-sqrt", "silu", "gelu"][self as usize]
    }

    /// The ranges on which the paper's figures are compared.
    pub fn ranges(self) -> Vec<Interval> {
        match self.root() {
            Some(_) => vec![Interval::new(0.01, 10.0), Interval::new(0.01, 100.0)],
            None => vec![Interval::new(-20.0, 20.0)],
        }
    }

    pub(crate) fn at(self, x: f64) -> f64 {
        match self {
            Self::Reciprocal => x.recip(),
            Self::InverseRoot => x.sqrt().recip(),
            Self::Silu => Activation::Silu.apply(x),
            Self::Gelu => Activation::Gelu.apply(x),
        }
    }

    /// Which root of its argument it divides by, if it is an inverse.
    pub(crate) fn root(self) -> Option<i32> {
        [Some(1), Some(2), None, None][self as usize]
    }

    /// Checks that ciphertexts can hold the range and its results.
    pub(crate) fn check(self, range: Interval) -> Result<(), BenchError> {
        check_range(range)?;
        let (low, high) = (range.low.abs(), range.high.abs());
        match self {
            Self::Reciprocal if range.contains(0.0) => return Err(BenchError::Pole),
            Self::InverseRoot if range.low <= 0.0 => return Err(BenchError::Root),
            _ if self.root().is_some() && low.max(high) > WIDEST_RATIO * low.min(high) => {
                return Err(BenchError::NearPole(WIDEST_RATIO));
            }
            _ => {}
        }
        let inputs = [midpoints(range, 1024), vec![range.low, range.high]].concat();
        let largest = inputs.into_iter().map(|x| self.at(x).abs()).fold(0.0, f64::max);
        if (SMALLEST..=LARGEST).contains(&largest) { Ok(()) } else { Err(BenchError::Magnitude(largest)) }
    }

    /// One window of constants, on a checked range.
    pub(crate) fn single_table(self, range: Interval, preset: &Preset) -> Result<Lut, BenchError> {
        Lut::single(Arc::new(move |x| self.at(x)), range, preset.grid()).map_err(|_| BenchError::NoTable)
    }

    /// The segmented table on a checked range. `bits` is an absolute precision for every input. Without it, the
    /// default is loosened as far as the range demands.
    pub(crate) fn table(
        self,
        range: Interval,
        bits: Option<u32>,
        preset: &Preset,
    ) -> Result<Lut, BenchError> {
        let floor = 2.0 * preset.grid().noise * self.single_table(range, preset)?.largest();
        let absolute = |bits: i32| Tolerance { relative: 0.0, absolute: 0.5f64.powi(bits) };
        let fitted = |tolerance| fit(Arc::new(move |x| self.at(x)), range, tolerance, preset);
        let Some(asked) = bits else {
            let loosened = |lost: i32| match self.root() {
                Some(_) => Tolerance { relative: 0.5f64.powi(RELATIVE_BITS - lost), absolute: floor },
                None => {
                    Tolerance { relative: 0.0, absolute: absolute(ABSOLUTE_BITS - lost).absolute + floor }
                }
            };
            return (0..RELATIVE_BITS).find_map(|lost| fitted(loosened(lost))).ok_or(BenchError::NoTable);
        };
        // No result is better than the noise of a rescale, however small the table's own is.
        let finest = (-preset.noise().rescale.max(floor / 2.0).log2()) as u32;
        match (1..=asked.min(finest)).rev().find_map(|bits| Some((bits, fitted(absolute(bits as i32))?))) {
            Some((bits, table)) if bits == asked => Ok(table),
            Some((most, _)) => Err(BenchError::Precision { asked, most }),
            None => Err(BenchError::NoTable),
        }
    }
}

/// Checks that ciphertexts can hold a range.
pub(crate) fn check_range(range: Interval) -> Result<(), BenchError> {
    match range {
        Interval { low, high } if !(low < high && low.is_finite() && high.is_finite()) => {
            Err(BenchError::Range)
        }
        Interval { low, high } if low < -LARGEST || high > LARGEST => Err(BenchError::TooLarge),
        _ if range.width() < NARROWEST => Err(BenchError::TooNarrow),
        _ => Ok(()),
    }
}

/// The segmented table, unless the tolerance is out of reach.
pub(crate) fn fit(
    function: hushloop_approx::Function,
    range: Interval,
    tolerance: Tolerance,
    preset: &Preset,
) -> Option<Lut> {
    Lut::fit(function, range, tolerance, preset.grid()).ok()
}

/// The middles of `count` equal cells.
pub(crate) fn midpoints(range: Interval, count: usize) -> Vec<f64> {
    (0..count).map(|cell| range.at((2 * cell + 1) as f64 / count as f64 - 1.0)).collect()
}
