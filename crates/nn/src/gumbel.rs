//! The bounds of the Gumbel noise that a client sends when it asks for sampling.

use hushloop_approx::Interval;

/// The client clips its noise to this. A draw lies above it once in 10^10, and never below.
pub const NOISE_RANGE: Interval = Interval::new(-4.0, 24.0);

/// A request holds the noise divided by this, so that it can be bootstrapped.
pub const NOISE_UNIT: f64 = 32.0;
