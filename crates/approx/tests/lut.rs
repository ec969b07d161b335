//! Tables against the functions that they stand for, under modelled index noise.

use std::sync::Arc;

use hushloop_approx::{Function, Grid, Interval, Lut, LutError, REACH, Tolerance};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

const GRID: Grid = Grid { cells: 4096, mod_switch_noise: 5.5, noise: 3e-8 };
const RELATIVE: Tolerance = Tolerance { relative: 1.0 / 32768.0, absolute: 0.0 };
const ABSOLUTE: Tolerance = Tolerance { relative: 0.0, absolute: 1e-5 };

fn cases() -> [(Function, Interval, Tolerance); 5] {
    [
        (Arc::new(f64::recip), Interval::new(0.1, 10.0), RELATIVE),
        (Arc::new(f64::recip), Interval::new(-3.0, -0.5), RELATIVE),
        (Arc::new(|x| x.powf(-0.5)), Interval::new(0.01, 100.0), RELATIVE),
        (Arc::new(|x| x / (1.0 + (-x).exp())), Interval::new(-20.0, 20.0), ABSOLUTE),
        (Arc::new(f64::sin), Interval::new(0.0, 9.0), Tolerance { absolute: 1e-4, ..ABSOLUTE }),
    ]
}

#[test]
fn the_tolerance_holds_throughout_and_at_every_boundary() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for (f, range, tolerance) in cases() {
        let table = Lut::fit(f.clone(), range, tolerance, GRID).unwrap();
        assert!(!table.boundaries().is_empty());
        let spread = (0..=200).map(|i| range.low + range.width() * (f64::from(i) / 200.0).powi(3));
        for x in spread.chain(table.boundaries()) {
            let error = |_| (table.model(x, &mut || random.sample(StandardNormal)) - f(x)).powi(2);
            let rms = ((0..400).map(error).sum::<f64>() / 400.0).sqrt();
            assert!(rms < 1.5 * (tolerance.relative * f(x).abs() + tolerance.absolute), "{rms:e} at {x}");
        }
    }
}

#[test]
fn an_input_outside_is_clamped_however_its_index_strays() {
    for (f, range, tolerance) in cases() {
        let table = Lut::fit(f.clone(), range, tolerance, GRID).unwrap();
        let distances = (0..=400).map(|i| (REACH - 0.5) * range.width() * 0.95f64.powi(i));
        for (end, x) in distances.flat_map(|d| [(range.low, range.low - d), (range.high, range.high + d)]) {
            for stray in [-6.9, -3.0, 0.0, 3.0, 6.9] {
                let error = (table.model(x, &mut || stray) - f(end)).abs();
                assert!(error <= 0.3 * f(end).abs() + 40.0 * tolerance.absolute, "{error} at {x}");
            }
        }
    }
}

#[test]
fn a_comparison_is_right_down_to_its_resolution() {
    let table = Lut::sign(1e-6, 50.0, GRID).unwrap();
    for x in (0..=170).map(|i| 50.0 * 0.902f64.powi(i)).flat_map(|x| [x, -x]) {
        assert!(
            [-6.9, 0.0, 6.9].iter().all(|&stray| (table.model(x, &mut || stray) - x.signum()).abs() < 1e-6)
        );
    }
}

#[test]
fn what_cannot_be_tabulated_says_why() {
    let fit =
        |low, high, tolerance| Lut::fit(Arc::new(f64::recip), Interval::new(low, high), tolerance, GRID);
    for (low, high) in [(1.0, 1.0), (2.0, 1.0), (f64::NAN, 1.0), (1.0, f64::INFINITY)] {
        assert_eq!(fit(low, high, RELATIVE).err(), Some(LutError::Range));
    }
    assert_eq!(fit(0.0, 1.0, RELATIVE).err(), Some(LutError::Pole));
    let bits = |bits: u32| Tolerance { relative: 0.5f64.powi(bits as i32), absolute: 0.0 };
    let Some(LutError::Precision { missing_bits }) = fit(1.0, 10.0, bits(30)).err() else { panic!() };
    assert!(
        fit(1.0, 10.0, bits(30 - missing_bits)).is_ok() && fit(1.0, 10.0, bits(31 - missing_bits)).is_err()
    );
}
