//! Measures what the cost table says of table lookups: `RAYON_NUM_THREADS=1 cargo run --release -p hushloop-tfhe
//! --example lookup_costs`.

use std::sync::Arc;
use std::time::Instant;

use hushloop_approx::{Interval, Lut, Tolerance};
use hushloop_ckks::{Context, SecretKey};
use hushloop_params::Preset;
use hushloop_tfhe::{LutEvaluator, SchemeSwitch};

fn main() {
    let preset = Preset::secure_default();
    let secret = SecretKey::generate(&Context::new(preset));
    let (evaluator, tables) = (secret.evaluator(), LutEvaluator::with_fresh_keys(&secret));
    let (range, tolerance) = (Interval::new(0.01, 10.0), Tolerance { relative: 1e-4, absolute: 0.0 });
    let segmented =
        Lut::fit(Arc::new(f64::recip), range, tolerance, preset.grid()).expect("this is in reach");
    let single = Lut::single(Arc::new(f64::recip), range, preset.grid()).expect("the range has no pole");
    let input = secret.encrypt(&[1.0; 12], 0).expand(secret.context());

    let seconds = |table: &Lut, values: usize| {
        let owners: Vec<_> = (0..preset.slots()).map(|slot| (slot < values).then_some(slot)).collect();
        let round = |_| {
            let start = Instant::now();
            tables.look_up(
                &evaluator,
                &input,
                &SchemeSwitch { table, owners: &owners, passenger: None, level: 1 },
            );
            start.elapsed().as_secs_f64()
        };
        (0..3).map(round).fold(f64::INFINITY, f64::min)
    };
    let further_segments = (segmented.segments().len() - 1) as f64;
    let segment =
        |values| (seconds(&segmented, values) - seconds(&single, values)) / further_segments / values as f64;
    let (shared, alone) = (segment(6), segment(1));
    println!("a segment: {:.1} ms for each of six values, {:.1} ms for one alone", 1e3 * shared, 1e3 * alone);
    println!(
        "the bridge: {:.1} ms a value",
        1e3 * ((seconds(&single, 12) - seconds(&single, 6)) / 6.0 - shared)
    );
}
