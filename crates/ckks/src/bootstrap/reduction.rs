//! The modular reduction (EvalMod): from `t = I + m`, for an integer `I`, to `sin(2πt) ≈ 2πm`.
//!
//! With `x = (t - 1/4)/range`, the sine is `cos(2π·range·x)`. A Chebyshev series gives that cosine at `1/2^r` of the
//! angle, and `r` steps of `cos 2θ = 2·cos²θ - 1` follow (Han and Ki, <https://eprint.iacr.org/2019/688>). The cosine
//! is even in `x`, so the series is taken in `T_2(x)`, which halves its degree.

use std::f64::consts::{PI, TAU};

use hushloop_params::{BootstrapParams, Preset};

use crate::chebyshev::{Doubling, Powers, Scaled};
use crate::pair::{Pair, plus};
use crate::switching::KeySwitcher;

/// The series covers `|t - 1/4|` up to the overflow bound `K` less this. Since `|I| <= K - 1`, that leaves 0.01 for
/// the message.
const RANGE_SHORTFALL: f64 = 0.74;

/// The scale of `T_4(x)` over the prime that its square spends. At 2, the higher powers would keep that
/// scale; a little less leaves more for the sums that they multiply. Tuned for the least noise.
const POWER_SCALE: f64 = 1.75;

pub(super) struct Reduction {
    coefficients: Vec<f64>,
    /// The largest `|t - 1/4|`.
    range: f64,
    /// The scale of `x`.
    input_scale: f64,
    /// The mean error of the sine over the distribution of `I`. Unlike noise, it would add up in a sum
    /// over slots.
    bias: f64,
}

impl Reduction {
    pub fn new(preset: &Preset) -> Self {
        let &BootstrapParams { sparse_weight, overflow_bound, series_depth, double_angles, .. } =
            preset.bootstrap();
        let (range, terms) = (f64::from(overflow_bound) - RANGE_SHORTFALL, 1usize << series_depth);
        // Interpolating at four times as many nodes gives the Chebyshev expansion to full precision.
        let nodes = (0..4 * terms).map(|node| PI * (node as f64 + 0.5) / (4 * terms) as f64);
        let cosine = |angle: f64| (TAU * range * (angle / 2.0).cos() / f64::from(1 << double_angles)).cos();
        let coefficient = |k: usize| {
            let sum: f64 = nodes.clone().map(|angle| cosine(angle) * (k as f64 * angle).cos()).sum();
            sum / (2 * terms) as f64 / if k == 0 { 2.0 } else { 1.0 }
        };
        let coefficients: Vec<f64> = (0..terms).map(coefficient).collect();

        let error_at = |integer: i32| {
            let angle = 2.0 * ((f64::from(integer) - 0.25) / range).acos();
            let series: f64 =
                coefficients.iter().enumerate().map(|(k, c)| c * (k as f64 * angle).cos()).sum();
            (0..double_angles).fold(series, |cosine, _| 2.0 * cosine * cosine - 1.0)
        };
        let bias = (1 - overflow_bound..overflow_bound)
            .map(|integer| probability(sparse_weight, integer) * error_at(integer))
            .sum();

        let chain = preset.chain();
        let [third, low, high, first] =
            *chain.modular_reduction().last_chunk().expect("a series has depth 2 or more");
        let fourth_power = POWER_SCALE * chain.product([third]);
        let square = (2.0 * fourth_power * chain.product([low, high])).sqrt();
        Self { coefficients, range, input_scale: (2.0 * square * chain.product([first])).sqrt(), bias }
    }

    /// The scale at which [`Self::apply`] takes `t`.
    pub fn scale_of_t(&self) -> f64 {
        self.input_scale / self.range
    }

    /// `input` has the primes of `level`, then those of the reduction.
    pub fn apply(&self, switcher: &KeySwitcher, input: &Pair, prescale: f64, level: usize) -> Pair {
        let (ring, chain, basis) = (switcher.ring(), switcher.chain(), input[0].basis());
        let &BootstrapParams { series_depth, double_angles, .. } = switcher.preset().bootstrap();
        // Each product spends one prime, except the second, which spends two.
        let (primes, without_last) =
            (chain.modular_reduction(), |spent: usize| basis[..basis.len() - spent].to_vec());
        let ladder: Vec<Vec<usize>> = [0, 1].into_iter().chain(3..=primes.len()).map(without_last).collect();
        let powers = |input, ladder| Powers::new(switcher, input, ladder, Doubling::HalveScale);

        // The sine's scale is the one at which it reads as the message. Each double angle squares a scale.
        let sine_scale = chain.scale(level) * switcher.preset().noise().message_ratio / TAU / prescale;
        let doubling_primes = primes.into_iter().take(double_angles);
        let scale =
            doubling_primes.fold(sine_scale, |scale, prime| (2.0 * scale * chain.product([prime])).sqrt());

        let x = plus(ring, input, &ring.integer(-self.scale_of_t() / 4.0));
        let square = powers(Scaled { pair: x, scale: self.input_scale }, &ladder[..2]).get(2);
        let cosine = powers(square, &ladder[1..series_depth + 2]).series(&self.coefficients, scale);
        let sine =
            powers(Scaled { pair: cosine, scale }, &ladder[series_depth + 1..]).get(1 << double_angles);
        plus(ring, &sine.pair, &ring.integer(-self.bias * sine_scale))
    }
}

/// The probability that `I` is `integer`. For a secret of weight `h`, `t` is a sum of `h + 1` terms that are uniform
/// in [-1/2, 1/2]. Given a small message that sum is near an integer, and the chance of each integer is the sum's
/// density there, which is a B-spline.
fn probability(sparse_weight: usize, integer: i32) -> f64 {
    let terms = sparse_weight + 1;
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
