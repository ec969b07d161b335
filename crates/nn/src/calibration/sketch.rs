//! A vector of logits in a few numbers, on which a round of CutMax has nearly the same sums.

/// The highest entries are kept exactly, since the late rounds leave nothing else.
const EXACT: usize = 16;
/// The rest are pooled in this many bins of equal width.
const BINS: usize = 96;

/// `count` entries of about this value.
#[derive(Clone, Copy)]
struct Pool {
    value: f32,
    count: f32,
}

/// The values of a vector, highest first, without their indices.
#[derive(Clone)]
pub(super) struct Sketch(Vec<Pool>);

impl Sketch {
    /// The most memory that one takes, in floats.
    pub const FLOATS: usize = 2 * (EXACT + BINS);

    pub fn new(logits: &[f32]) -> Self {
        let (mut logits, descending) = (logits.to_vec(), |a: &f32, b: &f32| b.total_cmp(a));
        let exact = EXACT.min(logits.len());
        logits.select_nth_unstable_by(exact - 1, descending);
        let (highest, rest) = logits.split_at_mut(exact);
        highest.sort_unstable_by(descending);

        let top = highest[exact - 1];
        let width = (top - rest.iter().copied().fold(top, f32::min)) / BINS as f32;
        let mut bins = [(0.0, 0.0); BINS];
        for &logit in &*rest {
            let (sum, count) = &mut bins[(((top - logit) / width) as usize).min(BINS - 1)];
            (*sum, *count) = (*sum + f64::from(logit), *count + 1.0);
        }
        let pooled = bins.into_iter().filter(|(_, count)| *count > 0.0);
        let pooled = pooled.map(|(sum, count)| Pool { value: (sum / count) as f32, count: count as f32 });
        Self(highest.iter().map(|&value| Pool { value, count: 1.0 }).chain(pooled).collect())
    }

    /// The same with the runner-up exactly `lead` under the top, and nothing between them.
    pub fn with_lead(&self, lead: f32) -> Self {
        let (mut pools, second) = (self.0.clone(), self.0[0].value - lead);
        for (rank, pool) in pools.iter_mut().enumerate().skip(1) {
            pool.value = if rank == 1 { second } else { pool.value.min(second) };
        }
        Self(pools)
    }

    /// The same with the `tied` highest entries equal.
    pub fn with_tie(&self, tied: usize) -> Self {
        let mut pools = self.0.clone();
        pools.iter_mut().take(tied).for_each(|pool| pool.value = self.0[0].value);
        Self(pools)
    }

    pub fn highest(&self) -> f64 {
        self.0[0].value.into()
    }

    pub fn lowest(&self) -> f64 {
        self.0[self.0.len() - 1].value.into()
    }

    /// The sum of `f` over all entries.
    pub fn sum(&self, f: impl Fn(f64) -> f64) -> f64 {
        self.0.iter().map(|pool| f64::from(pool.count) * f(pool.value.into())).sum()
    }

    /// The mean of `f` over all entries, and the sum of its squared distances from that mean.
    pub fn spread(&self, f: impl Fn(f64) -> f64) -> (f64, f64) {
        let mean = self.sum(&f) / self.sum(|_| 1.0);
        (mean, self.sum(|x| (f(x) - mean).powi(2)))
    }

    /// Applies `f`, which must keep the order, then centres the vector and gives it length 1.
    pub fn standardise(&mut self, f: impl Fn(f64) -> f64) {
        let (mean, squares) = self.spread(&f);
        let factor = squares.sqrt().recip();
        self.0.iter_mut().for_each(|pool| pool.value = ((f(pool.value.into()) - mean) * factor) as f32);
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn follows_the_whole_vector_through_rounds_of_cubing() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for length in [5, 16, 17, 20_000] {
            let logits: Vec<f32> =
                (0..length).map(|_| (0..6).map(|_| random.random::<f32>()).sum::<f32>() - 90.0).collect();
            let mut sketch = Sketch::new(&logits);
            let mut whole: Vec<f64> = logits.into_iter().map(f64::from).collect();
            for round in 0..8 {
                let shift = -sketch.lowest();
                let f = |x: f64| if round == 0 { x } else { (x + shift).powi(3) };
                let mean = whole.iter().map(|&x| f(x)).sum::<f64>() / length as f64;
                let squares: f64 = whole.iter().map(|&x| (f(x) - mean).powi(2)).sum();
                assert!((sketch.spread(f).1 / squares - 1.0).abs() < 0.05, "round {round} of {length}");
                whole.iter_mut().for_each(|x| *x = (f(*x) - mean) / squares.sqrt());
                sketch.standardise(f);
            }
        }
    }
}
