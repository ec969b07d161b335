//! Bootstraps against their input, and their noise against the preset's table.

mod common;

use std::f64::consts::TAU;

use common::{Party, Precision, SMALL, bent, structured};
use hushloop_ckks::Waves;
use hushloop_params::Preset;

#[test]
fn every_level_can_be_reached_and_computed_on() {
    let (p, e, x) = (&*SMALL, &SMALL.evaluator, SMALL.random(0));
    for level in 0..=p.preset.levels() {
        let refreshed = e.bootstrap(&[(&p.encrypt(&x, p.preset.levels() - level), 1)], level).remove(0);
        p.expect(&refreshed, level, &x, 16.0);
        p.precision(&refreshed, &bent(p.preset, &x, 1)).expect_rms(p.preset.noise().bootstrap, 0.3);
        if level > 0 {
            let square = e.sum_of_products(&[(&refreshed, &refreshed)], &[]);
            p.expect(&square, level - 1, &p.slots(|i| x[i] * x[i]), 15.0);
        }
    }
}

#[test]
fn structured_vectors_are_as_accurate_as_random_ones() {
    let p = &*SMALL;
    for [x, y] in structured(p).as_chunks().0 {
        let refreshed = p.evaluator.bootstrap(&[(&p.encrypt(x, 0), 1), (&p.encrypt(y, 3), 1)], 4);
        for (refreshed, values) in refreshed.iter().zip([x, y]) {
            p.expect(refreshed, 4, values, 16.0);
            p.precision(refreshed, &bent(p.preset, values, 1)).expect_rms(p.preset.noise().bootstrap, 0.3);
        }
    }
}

#[test]
fn each_prescale_divides_the_noise_of_its_own_vector() {
    let (p, x, y) = (&*SMALL, SMALL.random(1), SMALL.random(2));
    let refreshed = p.evaluator.bootstrap(&[(&p.encrypt(&x, 0), 8), (&p.encrypt(&y, 0), 3)], 2);
    for (refreshed, (values, prescale)) in refreshed.iter().zip([(&x, 8), (&y, 3)]) {
        let noise = p.preset.noise().bootstrap / f64::from(prescale);
        p.precision(refreshed, &bent(p.preset, values, prescale)).expect_rms(noise, 0.3);
    }
}

#[test]
fn the_noise_of_one_vector_does_not_reach_its_partner() {
    let (p, zeros) = (&*SMALL, SMALL.slots(|_| 0.0));
    let (noisy, quiet) = (p.evaluator.multiply_integer(&p.encrypt(&zeros, 0), 1 << 20), p.encrypt(&zeros, 0));
    p.expect(&p.evaluator.bootstrap(&[(&noisy, 1), (&quiet, 1)], 0)[1], 0, &zeros, 16.0);
    p.expect(&p.evaluator.bootstrap(&[(&quiet, 1), (&noisy, 1)], 0)[0], 0, &zeros, 16.0);
}

#[test]
fn the_released_preset_is_as_precise() {
    let p = &Party::new(Preset::by_stored_name("insecure-test").unwrap());
    let x = p.random(0);
    let refreshed = p.evaluator.bootstrap(&[(&p.encrypt(&x, 0), 1)], 9).remove(0);
    p.precision(&refreshed, &bent(p.preset, &x, 1)).expect_rms(p.preset.noise().bootstrap, 0.3);
}

/// Every other row has a wave, and they reach a thousand turns. The rows between them must come back as from any bootstrap.
fn expect_waves(p: &Party, stride: usize) {
    let (prescale, rows) = (4, p.preset.slots() / stride);
    let source = p.encrypt(&Vec::from_iter(p.random(3).iter().map(|x| x / (rows as f64).sqrt())), 0);
    let (given, x) = (p.secret.decrypt(&source), p.random(4));
    let x = p.slots(|slot| if (slot / stride).is_multiple_of(2) { x[slot] } else { 0.0 });
    let of_row =
        |row: usize| if row.is_multiple_of(2) { [0.0; 2] } else { [3e3 * row as f64 / rows as f64, 0.3] };
    let waves = Waves { source: &source, stride, of_row: &of_row };
    let found = p.secret.decrypt(&p.evaluator.bootstrap_with_waves((&p.encrypt(&x, 2), prescale), waves, 3));

    let sums =
        Vec::from_iter((0..stride).map(|at| given[at..].iter().step_by(stride).map(|x| x * x).sum::<f64>()));
    let period = p.preset.noise().message_ratio / f64::from(prescale);
    let expected = p.slots(|slot| {
        let [frequency, phase] = of_row(slot / stride);
        period / TAU * (TAU * (x[slot] / period + frequency * sums[slot % stride] + phase)).sin()
    });
    let half =
        |all: &[f64], first: usize| all.chunks(stride).skip(first).step_by(2).collect::<Vec<_>>().concat();
    let [carried, waves] = [0, 1].map(|first| Precision::of(&half(&found, first), &half(&expected, first)));
    let noise = p.preset.noise().bootstrap / f64::from(prescale);
    carried.expect_rms(noise, 0.3);
    assert!(waves.rms < 2.0 * noise, "{waves:?}");
}

#[test]
fn waves_give_the_sines_of_their_sums_and_spare_the_vector() {
    [1, 2, 16, 128].into_iter().for_each(|stride| expect_waves(&SMALL, stride));
}

#[test]
#[ignore = "slow"]
fn slow_the_secure_preset_keeps_sixteen_bits() {
    let p = &Party::new(Preset::secure_default());
    let (top, noise) = (p.preset.levels(), p.preset.noise());
    let (x, [ones, ..]) = (p.random(0), structured(p));
    let refreshed = p.evaluator.bootstrap(&[(&p.encrypt(&x, 0), 1), (&p.encrypt(&ones, 0), 1)], top);
    assert_eq!(p.evaluator.bootstraps(), 1);
    for (refreshed, values) in refreshed.iter().zip([&x, &ones]) {
        p.expect(refreshed, top, values, 16.0);
        assert!(p.precision(refreshed, values).rms < 0.5f64.powi(18));
        let precision = p.precision(refreshed, &bent(p.preset, values, 1));
        precision.expect_rms(noise.bootstrap, 0.1);
        assert!(precision.mean.abs() < 2e-8, "{precision:?}");
    }
    p.precision(&p.evaluator.lower(&p.encrypt(&x, top), 5), &x).expect_rms(noise.rescale, 0.05);
    expect_waves(p, 16);
}
