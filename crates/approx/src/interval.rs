//! Closed intervals of real numbers.

use serde::{Deserialize, Serialize};

/// The numbers from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// The lower end.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

impl Interval {
    /// The interval with these ends.
    pub const fn new(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    /// The smallest interval that holds all of `values`. Its ends are infinite if there are none.
    pub fn enclosing(values: impl IntoIterator<Item = f64>) -> Self {
        let empty = Self::new(f64::INFINITY, f64::NEG_INFINITY);
        values.into_iter().fold(empty, |so_far, x| Self::new(so_far.low.min(x), so_far.high.max(x)))
    }

    /// The distance between the ends.
    pub fn width(self) -> f64 {
        self.high - self.low
    }

    /// The point halfway between the ends.
    pub fn middle(self) -> f64 {
        (self.low + self.high) / 2.0
    }

    /// The interval with each end moved outwards by `margin`.
    pub fn widened(self, margin: f64) -> Self {
        Self::new(self.low - margin, self.high + margin)
    }

    /// Whether `x` lies inside. NaN does not.
    pub fn contains(self, x: f64) -> bool {
        self.low <= x && x <= self.high
    }

    /// The point of this interval that `t` stands for in [-1, 1].
    pub fn at(self, t: f64) -> f64 {
        self.middle() + t * self.width() / 2.0
    }
}
