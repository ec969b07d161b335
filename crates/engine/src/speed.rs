//! How fast this machine is, against the one that the cost table was measured on.
//!
//! A run is key switches and products with plain diagonals. Their time does not depend on the data, so both
//! are timed here at the real ring size on random polynomials, which need no keys.

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{fs, thread};

use cpu_time::ProcessTime;
use hushloop_params::{Cost, Preset};
use hushloop_plan::THREAD_SCALING;
use hushloop_ring::device::{Device, DeviceError};
use hushloop_ring::{CompactPoly, Complex, Factor, Kernel, ModUp, Poly, Ring, Sum};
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

/// On an idle machine a round keeps about this share of its cores at work, and on a busy one under the second figure.
/// To derive the first again, divide a round's processor time by its wall time and its threads.
const IDLE_USE: f64 = 0.9;
const BUSY_USE: f64 = 0.6;

/// The factors that turn a plan's seconds into this machine's, on the current threads.
#[derive(Clone, Copy, Debug)]
pub struct Speed {
    /// Under the current load.
    pub factor: f64,
    /// If other programs are taking a large part of the cores, the factor without them.
    pub when_idle: Option<f64>,
}

/// Times this machine for about a second. With a device, whose pool must have [`pool_bytes`] free, it times the device.
pub fn measure(preset: &Preset, device: Option<&Device>) -> Result<Speed, DeviceError> {
    let (sample, threads) = (Sample::new(preset, device), rayon::current_num_threads());
    let round = || {
        let (start, processor) = (Instant::now(), ProcessTime::now());
        (0..threads).for_each(|_| drop(black_box(sample.key_switch())));
        (0..threads * SUMS).into_par_iter().for_each(|_| drop(black_box(sample.diagonal_sum())));
        let times = || [start.elapsed(), processor.elapsed()].map(|time| time.as_secs_f64());
        device.map_or(Ok(()), Device::finish).map(|()| times())
    };
    // The first round pays for fresh memory.
    round()?;
    let start = Instant::now();
    let mut rounds = vec![round()?];
    while rounds.len() < MOST_ROUNDS && start.elapsed() < PATIENCE {
        rounds.push(round()?);
    }
    rounds.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let [wall, processor] = rounds[rounds.len() / 2];

    let work = preset.seconds(Cost::Rotation, SWITCH_LEVEL)
        + (SUMS * DIAGONALS) as f64 * preset.seconds(Cost::PlainProduct, PRODUCT_LEVEL);
    // Plans guess how time falls with the threads. The measurement takes the place of that guess.
    let planned = work * (threads as f64).powf(1.0 - THREAD_SCALING);
    let cores = thread::available_parallelism().map_or(threads, usize::from).min(threads);
    let idle = idle_seconds(wall, processor, cores).filter(|_| device.is_none() && has_competitors(cores));
    Ok(Speed { factor: wall / planned, when_idle: idle.map(|seconds| seconds / planned) })
}

/// The wall time that a round would have taken with its `cores` to itself, if it got much less than that.
fn idle_seconds(wall: f64, processor: f64, cores: usize) -> Option<f64> {
    let each = processor / cores as f64;
    (each < BUSY_USE * wall).then_some(each / IDLE_USE)
}

/// Whether Linux counts more runnable threads than this process would leave room for. Without this check, work that
/// is too small to spread over many cores would pass for a busy machine.
fn has_competitors(own_cores: usize) -> bool {
    let runnable = || {
        let load = fs::read_to_string("/proc/loadavg").ok()?;
        load.split_whitespace().nth(3)?.split('/').next()?.parse::<usize>().ok()
    };
    let cores = thread::available_parallelism().map_or(own_cores, usize::from);
    // The thread that asks is one of them.
    runnable().is_some_and(|runnable| runnable.saturating_sub(1) + own_cores > cores)
}

/// The device memory that a measurement takes.
pub fn pool_bytes(preset: &Preset) -> u64 {
    (preset.working_limbs() * preset.degree() * size_of::<f64>()) as u64
}

/// Random stand-ins for a ciphertext, a switching key and a diagonal.
struct Sample {
    ring: Ring,
    ciphertext: [Poly; 2],
    /// The primes of each digit, and its part of the key.
    key: Vec<(Vec<usize>, [CompactPoly; 2])>,
    diagonal: Vec<f64>,
    scale: f64,
    /// The primes of a ciphertext at the level of the product.
    product_primes: usize,
}

impl Sample {
    fn new(preset: &Preset, device: Option<&Device>) -> Self {
        let chain = preset.chain();
        let ring = Ring::new(preset.degree(), chain.primes(), Kernel::selected());
        let ring = device.map(|device| ring.on(device)).unwrap_or(ring);
        let basis: Vec<usize> = (0..chain.length_at(SWITCH_LEVEL)).collect();
        let extended: Vec<usize> = basis.iter().copied().chain(chain.special()).collect();
        let pair = |basis: &[usize]| [1, 2].map(|seed| ring.uniform(&[seed; _], basis));
        let key_part = || pair(&extended).map(|part| ring.compact(&part));
        let key = (chain.digits().iter())
            .filter(|digit| digit.start < basis.len())
            .map(|digit| ((digit.start..digit.end.min(basis.len())).collect(), key_part()))
            .collect();
        let diagonal = (0..preset.slots()).map(|slot| (slot as f64).sin()).collect();
        Self {
            ciphertext: pair(&basis),
            key,
            diagonal,
            scale: chain.scale(PRODUCT_LEVEL),
            product_primes: chain.length_at(PRODUCT_LEVEL),
            ring,
        }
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
        self.ring.evaluate(&Vec::from_iter(0..self.product_primes), sums)
    }
}

#[cfg(test)]
mod tests {
    use super::idle_seconds;

    #[test]
    fn a_round_that_waited_for_its_cores_is_timed_by_its_processor_time() {
        assert_eq!(idle_seconds(1.0, 1.8, 2), None);
        assert_eq!(idle_seconds(17.0, 1.8, 2), Some(1.0));
    }
}
