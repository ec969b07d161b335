//! How a step's range checks add up to its health vector.
//!
//! A range check gives a term that lies in [-1, 1] while its value is in range. The health vector is the sum of the
//! squared terms over a fixed divisor. A mean would let the many checks of a long prompt drown one that fails, and
//! without the squares two terms could cancel.

/// The divisor, and so the most terms that a slot can sum at full sensitivity. A response folds up to eight slots into one,
/// which leaves room for 8,192 checks a step. One term of 362, the root of twice this, is enough for a client to see
/// `out_of_range`.
pub(crate) const MOST_RANGE_CHECKS: u64 = 1 << 16;

/// An encrypted health vector is multiplied by this, as a response holds it.
pub const HEALTH_UNIT: f64 = 1.0 / 65536.0;

/// A health vector whose mean is this large wraps around its modulus, which shifts every slot of every lane.
pub const HEALTH_CAPACITY: f64 = 8192.0 / HEALTH_UNIT;

/// What the sum of so many squared terms is multiplied by. A sound step's result is at most 1.
pub(crate) fn health_factor(terms: u64) -> f64 {
    1.0 / terms.max(MOST_RANGE_CHECKS) as f64
}
