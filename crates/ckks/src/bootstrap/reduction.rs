//! The modular reduction (EvalMod): from `t = I + m`, for an integer `I`, to `sin(2πt) ≈ 2πm`.
//!
//! With `x = (t - 1/4)/RANGE`, the cosine of an eighth of the angle is even in `x`, so it is a series of
//! degree 15 in `T_2(x)`. Three double angles follow.

use std::f64::consts::{PI, TAU};

use hushloop_params::{OVERFLOW_BOUND, Preset, SPARSE_WEIGHT};

use crate::chebyshev::{Doubling, Powers, Scaled};
use crate::ciphertext::Pair;
use crate::{Ciphertext, Evaluator};

/// Covers `|I| < 16`. `I` is a rounded sum of 33 terms that are uniform in [-1/2, 1/2], so it is larger
/// with a probability under 2^-147.
const RANGE: f64 = OVERFLOW_BOUND as f64 - 0.74;

const COEFFICIENTS: usize = 16;
const DOUBLINGS: i32 = 3;

/// The scale of `T_4(x)` over the prime that its square spends. At 2, the higher powers would keep that
/// scale; a little less leaves more for the sums that they multiply. Tuned for the least noise.
const POWER_SCALE: f64 = 1.75;

pub(super) struct Reduction {
    coefficients: Vec<f64>,
    /// The scale of `x`.
    input_scale: f64,
    /// The mean error of the sine over the distribution of `I`. Unlike noise, it would add up in a sum
    /// over slots.
    bias: f64,
}

impl Reduction {
    pub fn new(preset: &Preset) -> Self {
        // Interpolating at four times as many nodes gives the Chebyshev expansion to full precision.
        let nodes = (0..4 * COEFFICIENTS).map(|node| PI * (node as f64 + 0.5) / (4 * COEFFICIENTS) as f64);
        let cosine = |angle: f64| (TAU * RANGE * (angle / 2.0).cos() / 2f64.powi(DOUBLINGS)).cos();
        let coefficient = |k: usize| {
            let sum: f64 = nodes.clone().map(|angle| cosine(angle) * (k as f64 * angle).cos()).sum();
            sum / (2 * COEFFICIENTS) as f64 / if k == 0 { 2.0 } else { 1.0 }
        };
        let coefficients: Vec<f64> = (0..COEFFICIENTS).map(coefficient).collect();

        let error_at = |integer: i32| {
            let angle = 2.0 * ((f64::from(integer) - 0.25) / RANGE).acos();
            let series: f64 =
                coefficients.iter().enumerate().map(|(k, c)| c * (k as f64 * angle).cos()).sum();
            (0..DOUBLINGS).fold(series, |cosine, _| 2.0 * cosine * cosine - 1.0)
        };
        let bias = (-15..=15).map(|integer| probability(integer) * error_at(integer)).sum();

        let (chain, [.., third, low, high, first]) = (preset.chain(), preset.chain().modular_reduction());
        let fourth_power = POWER_SCALE * chain.product([third]);
        let square = (2.0 * fourth_power * chain.product([low, high])).sqrt();
        Self { coefficients, input_scale: (2.0 * square * chain.product([first])).sqrt(), bias }
    }

    /// The scale at which [`Self::apply`] takes `t`.
    pub fn input_unit(&self) -> f64 {
        self.input_scale / RANGE
    }

    /// `input` has the primes of `level`, then those of the reduction.
    pub fn apply(&self, evaluator: &Evaluator, input: &Pair, prescale: f64, level: usize) -> Ciphertext {
        let (ring, chain, basis) = (evaluator.ring(), evaluator.chain(), input[0].basis());
        let ladder = [0, 1, 3, 4, 5, 6, 7, 8, 9].map(|spent| basis[..basis.len() - spent].to_vec());
        let powers = |input, ladder| Powers::new(evaluator, input, ladder, Doubling::HalveScale);

        // The sine's scale is the one at which it reads as the message. Each double angle squares a scale.
        let sine_scale = chain.scale(level) * evaluator.preset().noise().message_ratio / TAU / prescale;
        let doubling_primes = chain.modular_reduction().into_iter().take(DOUBLINGS as usize);
        let scale =
            doubling_primes.fold(sine_scale, |scale, prime| (2.0 * scale * chain.product([prime])).sqrt());

        let x = evaluator.plus(input, &ring.integer(-self.input_unit() / 4.0));
        let square = powers(Scaled { pair: x, scale: self.input_scale }, &ladder[..2]).get(2);
        let cosine = powers(square, &ladder[1..6]).series(&self.coefficients, scale);
        let sine = powers(Scaled { pair: cosine, scale }, &ladder[5..]).get(1 << DOUBLINGS);
        Ciphertext(evaluator.plus(&sine.pair, &ring.integer(-self.bias * sine_scale)))
    }
}

/// The probability of `I`. Given a small message, the sum of the 33 terms is an integer, and the chance of
/// each is the sum's density there: a B-spline.
fn probability(integer: i32) -> f64 {
    let terms = SPARSE_WEIGHT + 1;
    let mut spline = vec![1.0];
    for order in 2..=terms {
        let at = |index: usize| spline.get(index).copied().unwrap_or(0.0);
        let value = |index: usize| {
            let x = index as f64 + 0.5;
            (x * at(index) + (order as f64 - x) * at(index.wrapping_sub(1))) / (order - 1) as f64
        };
        spline = (0..order).map(value).collect();
    }
    spline[(terms as i32 / 2 + integer) as usize]
}
