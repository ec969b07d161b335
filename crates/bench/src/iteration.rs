//! Goldschmidt's iteration for `1/x` and `1/sqrt(x)`, which is Newton's with the residual carried along.
//!
//! For the `r`-th root it keeps `z = x·y^r`, and each step multiplies `y` by `c - z`. Every `c` is the one that
//! narrows the range of `z` most, and the top of each range is solved backwards from the last, which is 1.

use hushloop_approx::Interval;

use crate::program::{Step, product};

/// Room left at both ends of the range for noise. Beyond its top, `z` diverges.
const HEADROOM: f64 = 1.02;

/// `z` may be bootstrapped once it cannot be under this share of its range's top.
const SMALLEST_REFRESHED: f64 = 1.0 / 16.0;

pub(crate) struct Iteration {
    root: i32,
    /// For each step: the lowest `z` over the highest, and `c`.
    steps: Vec<(f64, f64)>,
    /// `z` starts as `x` times this.
    slope: f64,
}

impl Iteration {
    /// Converges to within the relative `tolerance` on a positive range.
    pub fn new(root: i32, range: Interval, tolerance: f64) -> Self {
        let r = f64::from(root);
        // With a top of 1: the `c` that treats both ends alike. And the largest `z·(c - z)^r` over `c^(r+1)`.
        let balanced = |low: f64| 1.0 + low + if root == 2 { low.sqrt() } else { 0.0 };
        let peak = r.powi(root) / (r + 1.0).powi(root + 1);
        let next =
            |&low: &f64| Some(low * (balanced(low) - low).powi(root) / (peak * balanced(low).powi(root + 1)));
        let lows = std::iter::successors(Some(range.low / range.high / HEADROOM.powi(2)), next);
        let mut steps: Vec<_> =
            lows.take_while(|&low| low < 1.0 - 2.0 * r * tolerance).map(|low| (low, 0.0)).collect();
        let mut top = 1.0 + r * tolerance;
        for (low, constant) in steps.iter_mut().rev() {
            *constant = (top / peak).powf(1.0 / (r + 1.0));
            top = *constant / balanced(*low);
        }
        Self { root, steps, slope: top / (range.high * HEADROOM) }
    }

    pub fn count(&self) -> usize {
        self.steps.len()
    }

    /// Turns the last live ciphertext `x` into `scale / x^(1/r)`, which should be at most about 1. `others` are the
    /// prescales of the ciphertexts before it.
    pub fn steps(&self, scale: f64, others: &[u32]) -> Vec<Step> {
        let (root, slope) = (self.root, self.slope);
        let first = scale * slope.powf(1.0 / f64::from(root));
        let mut steps = vec![Step::new(1, 1, move |ckks, live| {
            let z = ckks.multiply_constant(&live.pop().expect("x is live"), slope);
            live.extend([ckks.add_constant(&ckks.multiply_integer(&z, 0), first), z]);
        })];
        for (index, &(low, constant)) in self.steps.iter().enumerate() {
            if low >= SMALLEST_REFRESHED {
                steps.push(Step::Candidate([others, &[1, 1]].concat()));
            }
            let products = if index + 1 == self.steps.len() { 0 } else { root as usize };
            steps.push(Step::new(products.max(1), products + 1, move |ckks, live| {
                let [z, y] = [live.pop(), live.pop()].map(|x| x.expect("y and z are live"));
                let factor = ckks.add_constant(&ckks.multiply_integer(&z, -1), constant);
                live.push(product(ckks, &y, &factor));
                live.extend((products > 0).then(|| (0..products).fold(z, |z, _| product(ckks, &z, &factor))));
            }));
        }
        steps
    }
}
