//! The noise that turns the server's choice of the best token into a draw at a temperature.

use hushloop_protocol::{MAX_TEMPERATURE, NOISE_LIMIT, NOISE_UNIT};
use rand::distr::Open01;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha20Rng;

use crate::ClientError;

/// A temperature, and the secret from which every step's noise follows.
#[derive(Clone)]
pub struct Sampling {
    temperature: f64,
    source: ChaCha20Rng,
}

impl Default for Sampling {
    /// Greedy, so its source is never read.
    fn default() -> Self {
        Self { temperature: 0.0, source: ChaCha20Rng::seed_from_u64(0) }
    }
}

impl Sampling {
    /// Zero is greedy. Without a `seed`, the operating system gives one.
    pub fn new(temperature: f64, seed: Option<u64>) -> Result<Self, ClientError> {
        if !(0.0..=MAX_TEMPERATURE).contains(&temperature) {
            return Err(ClientError::Temperature(temperature));
        }
        Ok(Self {
            temperature,
            source: seed.map_or_else(ChaCha20Rng::from_os_rng, ChaCha20Rng::seed_from_u64),
        })
    }

    /// The same for prompt number `index` of a batch. Each has its own draws, and the first those of a lone prompt.
    pub(crate) fn for_prompt(&self, index: usize) -> Self {
        let mut own = self.clone();
        own.source.set_stream(index as u64);
        own
    }

    /// It is public.
    pub fn temperature(&self) -> f64 {
        self.temperature
    }

    /// The noise of each of `steps` as a request holds it: Gumbel draws over [`NOISE_UNIT`]. None if greedy.
    pub fn noise(&self, steps: usize, vocabulary: usize) -> impl Iterator<Item = Vec<f64>> + use<> {
        let mut source = self.source.clone();
        let mut draw = move |_| (-(-source.sample::<f64, _>(Open01).ln()).ln()).min(NOISE_LIMIT) / NOISE_UNIT;
        (0..if self.temperature > 0.0 { steps } else { 0 })
            .map(move |_| (0..vocabulary).map(&mut draw).collect())
    }
}
