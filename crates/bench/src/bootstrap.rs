//! The bootstrap benchmark, on keys and data of its own.

use std::time::Instant;

use hushloop_ckks::{Context, SecretKey};
use hushloop_params::Preset;
use hushloop_ring::device::{Device, DeviceError, Traffic};
use rand::Rng;

/// What [`bootstrap_on`] measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BootstrapReport {
    /// The wall time of one bootstrap: the median of three.
    pub seconds: f64,
    /// The number of complex slots.
    pub slots: usize,
    /// The level of the result.
    pub levels_left: usize,
    /// Minus the binary logarithm of the largest error of any complex slot, in any of the three.
    pub worst_bits: f64,
    /// What a device was given for the last of the three.
    pub traffic: Option<Traffic>,
}

/// Bootstraps complex slots whose parts are uniform in [-1, 1], from level 0 to the highest level.
/// The evaluator is on `device`, if there is one.
pub fn bootstrap_on(
    preset: &'static Preset,
    device: Option<&Device>,
) -> Result<BootstrapReport, DeviceError> {
    let secret = SecretKey::generate(&Context::new(preset));
    let context = device.map_or_else(|| secret.context().clone(), |_| Context::on(preset, device));
    let evaluator = secret.evaluator_in(&context);
    let settled = || device.map(|device| device.finish().map(|()| device.traffic())).transpose();
    let mut generator = rand::rng();

    let (mut worst, mut levels_left, mut traffic) = (0.0, 0, None);
    let mut seconds = [0.0; 3];
    for elapsed in &mut seconds {
        let parts: [Vec<f64>; 2] =
            [(); 2].map(|()| (0..preset.slots()).map(|_| generator.random_range(-1.0..=1.0)).collect());
        let [real, imaginary] = parts.each_ref().map(|part| secret.encrypt(part, 0).expand(&context));

        let (before, start) = (settled()?, Instant::now());
        let refreshed = evaluator.bootstrap(&[(&real, 1), (&imaginary, 1)], preset.levels());
        traffic = settled()?.zip(before).map(|(after, before)| after - before);
        *elapsed = start.elapsed().as_secs_f64();

        let [real, imaginary] = [0, 1].map(|part| secret.decrypt(&refreshed[part]));
        let error = |slot: usize| (real[slot] - parts[0][slot]).hypot(imaginary[slot] - parts[1][slot]);
        // `f64::max` would drop a slot that is not a number.
        worst =
            (0..preset.slots()).map(error).fold(worst, |a, b| std::cmp::max_by(a, b.abs(), f64::total_cmp));
        levels_left = refreshed[0].level();
    }
    settled()?;
    seconds.sort_by(f64::total_cmp);
    Ok(BootstrapReport {
        seconds: seconds[1],
        slots: preset.slots(),
        levels_left,
        worst_bits: -worst.log2(),
        traffic,
    })
}
