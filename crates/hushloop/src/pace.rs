//! How fast this machine is, against the one that the cost table was measured on.
//!
//! A run is key switches and products with plain diagonals. Their time does not depend on the data, so both
//! are timed here at the real ring size on random polynomials, which need no keys.

use std::hint::black_box;
use std::time::{Duration, Instant};

use hushloop_params::{Chain, Cost, Preset};
use hushloop_ring::device::{Device, DeviceError};
use hushloop_ring::{Complex, Factor, Kernel, ModUp, Poly, Ring, Sum};
use rayon::prelude::*;

/// Rounds go on for this long, or until there are enough of them.
const PATIENCE: Duration = Duration::from_secs(1);
const MOST_ROUNDS: usize = 25;

/// Most key switches happen inside bootstraps, on many primes, and most matrix products on few.
const SWITCH_LEVEL: usize = 13;
const PRODUCT_LEVEL: usize = 2;
/// The diagonals that a thread sums at a time, and the sums of each thread in a round. With one key switch
/// for each thread, a round is about as much of either kind as a step of GPT-2.
const DIAGONALS: usize = 7;
const SUMS: usize = 2;

/// Plans assume that time falls with this power of the threads. The measurement takes the place of that guess.
const THREAD_SCALING: f64 = 0.9;

/// The factor that turns a plan's seconds into this machine's, on the current threads and under the current load.
/// With a device, whose pool must have [`pool_bytes`] free, it is the device that is timed.
pub(crate) fn measure(preset: &Preset, device: Option<&Device>) -> Result<f64, DeviceError> {
    let (sample, threads) = (Sample::new(preset, device), rayon::current_num_threads());
    let round = || {
        let start = Instant::now();
        (0..threads).for_each(|_| drop(black_box(sample.key_switch())));
        (0..threads * SUMS).into_par_iter().for_each(|_| drop(black_box(sample.diagonal_sum())));
        device.map_or(Ok(()), Device::finish).map(|()| start.elapsed().as_secs_f64())
    };
    // The first round pays for fresh memory.
    round()?;
    let start = Instant::now();
    let mut seconds = vec![round()?];
    while seconds.len() < MOST_ROUNDS && start.elapsed() < PATIENCE {
        seconds.push(round()?);
    }
    seconds.sort_by(f64::total_cmp);

    let work = preset.seconds(Cost::Rotation, SWITCH_LEVEL)
        + (SUMS * DIAGONALS) as f64 * preset.seconds(Cost::PlainProduct, PRODUCT_LEVEL);
    Ok(seconds[seconds.len() / 2] / (work * (threads as f64).powf(1.0 - THREAD_SCALING)))
}

/// The device memory that a measurement takes.
pub(crate) fn pool_bytes(preset: &Preset) -> u64 {
    (Preset::WORKING_LIMBS * preset.degree() * size_of::<f64>()) as u64
}

/// Random stand-ins for a ciphertext, a switching key and a diagonal.
struct Sample {
    ring: Ring,
    ciphertext: [Poly; 2],
    /// The primes of each digit, and its part of the key.
    key: Vec<(Vec<usize>, [Poly; 2])>,
    diagonal: Vec<f64>,
    scale: f64,
}

impl Sample {
    fn new(preset: &Preset, device: Option<&Device>) -> Self {
        let chain = preset.chain();
        let ring = Ring::new(preset.degree(), chain.primes(), Kernel::selected());
        let ring = device.map(|device| ring.on(device)).unwrap_or(ring);
        let basis: Vec<usize> = (0..Chain::BASE + SWITCH_LEVEL).collect();
        let extended: Vec<usize> = basis.iter().copied().chain(chain.special()).collect();
        let pair = |basis: &[usize]| [1, 2].map(|seed| ring.uniform(&[seed; _], basis));
        let key = (chain.digits().iter())
            .filter(|digit| digit.start < basis.len())
            .map(|digit| ((digit.start..digit.end.min(basis.len())).collect(), pair(&extended)))
            .collect();
        let diagonal = (0..preset.slots()).map(|slot| (slot as f64).sin()).collect();
        Self { ciphertext: pair(&basis), key, diagonal, scale: chain.scale(PRODUCT_LEVEL), ring }
    }

    /// The arithmetic of one rotation.
    fn key_switch(&self) -> (Poly, Poly) {
        let Self { ring, ciphertext: [body, mask], key, .. } = self;
        let digits: Vec<ModUp> = key.iter().map(|(primes, _)| ring.mod_up(mask.restrict(primes))).collect();
        let sums = [0, 1].map(|part| {
            let terms = digits.iter().zip(key);
            terms.fold(Sum::default(), |sum, (digit, (_, key))| {
                sum.plus(Factor::from(digit).rotated(1), &key[part])
            })
        });
        let [first, second] = ring.evaluate(key[0].1[0].basis(), sums);
        rayon::join(|| ring.divide(&first, body.basis()), || ring.divide(&second, body.basis()))
    }

    /// The arithmetic of one batch of a matrix product.
    fn diagonal_sum(&self) -> [Poly; 2] {
        let encode =
            || self.ring.plaintext(self.diagonal.len(), self.diagonal.iter().map(Complex::from), self.scale);
        let diagonals = [(); DIAGONALS].map(|()| encode());
        let sums = (self.ciphertext.each_ref())
            .map(|part| diagonals.iter().fold(Sum::default(), |sum, diagonal| sum.plus(part, diagonal)));
        self.ring.evaluate(&Vec::from_iter(0..Chain::BASE + PRODUCT_LEVEL), sums)
    }
}

#[cfg(test)]
mod tests {
    use hushloop_circuit::Transformer;
    use hushloop_model::Config;
    use hushloop_plan::Plan;

    use super::*;

    #[test]
    fn the_guess_that_is_undone_is_the_one_that_plans_make() {
        let preset = Preset::secure_default();
        let transformer =
            Transformer::outline(&Config::shape("nanogpt").unwrap(), 1, 4, preset.slots()).unwrap();
        let [one, three] = [1, 3].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| Plan::new(&transformer, preset, 1, 1).unwrap().steps()[0].estimated_seconds)
        });
        assert!(((one / three).log(3.0) - THREAD_SCALING).abs() < 1e-9);
    }
}
