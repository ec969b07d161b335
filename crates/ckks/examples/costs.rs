//! Measures the cost and noise tables of `hushloop-params`.
//!
//! `RAYON_NUM_THREADS=1 cargo run --release -p hushloop-ckks --example costs [PRESET [LEVEL...]]`

use std::time::Instant;

use hushloop_ckks::{Ciphertext, Context, Diagonals, SecretKey, kernel_name};
use hushloop_params::Preset;
use rand::Rng;

/// The table is measured this many times over and keeps each least time, so a busy minute does not skew it.
const ROUNDS: usize = 5;

/// The least time of several runs, in milliseconds.
fn milliseconds<T>(runs: usize, work: impl Fn() -> T) -> f64 {
    let time = |_| {
        let start = Instant::now();
        std::hint::black_box(work());
        start.elapsed().as_secs_f64() * 1e3
    };
    (0..runs).map(time).fold(f64::INFINITY, f64::min)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let preset = arguments.next().map_or(Ok(Preset::secure_default()), |name| Preset::by_name(&name))?;
    let mut levels: Vec<usize> = arguments.map(|level| level.parse()).collect::<Result<_, _>>()?;
    if levels.is_empty() {
        levels = preset.literal().costs.levels.into();
    }

    let context = Context::new(preset);
    let secret = SecretKey::generate(&context);
    let start = Instant::now();
    let evaluator = secret.evaluator();
    println!("{}, {}, {} threads", preset.name(), kernel_name(), rayon::current_num_threads());
    println!("keys: {:.1?}, {} MiB as a file", start.elapsed(), context.evaluation_key_bytes() >> 20);

    let values: Vec<f64> = (0..preset.slots()).map(|_| rand::rng().random_range(-1.0..=1.0)).collect();
    let encrypt = |values: &[f64], level| secret.encrypt(values, level).expand(&context);
    let report = |name: &str, ciphertext: &Ciphertext, expected: &[f64]| {
        let errors: Vec<f64> = secret.decrypt(ciphertext).iter().zip(expected).map(|(a, b)| a - b).collect();
        let mean = |power| errors.iter().map(|error| error.powi(power)).sum::<f64>() / errors.len() as f64;
        let worst = errors.iter().fold(0.0, |worst, error| error.abs().max(worst));
        println!("{name:<24} rms {:.2e}  worst {worst:.2e}  mean {:.1e}", mean(2).sqrt(), mean(1));
    };
    let (top, zeros) = (preset.levels(), vec![0.0; preset.slots()]);
    report("rescale", &evaluator.multiply_constant(&encrypt(&values, top), 1.0), &values);
    report("rotation", &evaluator.rotate(&encrypt(&zeros, top), 1), &zeros);
    let refresh =
        |values: &[f64], prescale| evaluator.bootstrap(&[(&encrypt(values, 0), prescale)], top).remove(0);
    report("bootstrap of zeros", &refresh(&zeros, 1), &zeros);
    report("the same, prescaled by 16", &refresh(&zeros, 16), &zeros);
    report("bootstrap of [-1, 1]", &refresh(&values, 1), &values);

    let measure = |level: usize| {
        // Products cannot run at level 0, so that row times them at level 1.
        let (a, b, low) = (encrypt(&values, level), encrypt(&values, level.max(1)), encrypt(&values, 0));
        let rotation = milliseconds(9, || evaluator.rotate(&a, 1));
        let multiplication = milliseconds(9, || evaluator.sum_of_products(&[(&b, &b)], &[]));
        // Distinct inputs with one diagonal each take no rotation, and one rescale for 32 products.
        let inputs: Vec<Ciphertext> = (0..32).map(|factor| evaluator.multiply_integer(&b, factor)).collect();
        let fill = |_, _, _, slots: &mut [f64]| slots.copy_from_slice(&values[..slots.len()]);
        let matrix = Diagonals { outputs: 2, step: 1, count: 1, period: values.len(), fill: &fill };
        let product = || evaluator.matrix_product(&Vec::from_iter(&inputs), &matrix, &[]);
        let plain = milliseconds(2, product) / 64.0;
        let matrix = Diagonals { period: values.len() / 32, ..matrix };
        let product = || evaluator.matrix_product(&Vec::from_iter(&inputs), &matrix, &[]);
        let periodic = milliseconds(2, product) / 64.0;
        let single = milliseconds(1, || evaluator.bootstrap(&[(&low, 1)], level));
        let pair = milliseconds(1, || evaluator.bootstrap(&[(&low, 1), (&low, 1)], level));
        [rotation, multiplication, plain, periodic, single, pair]
    };
    let mut table = vec![[f64::INFINITY; 6]; levels.len()];
    for _ in 0..ROUNDS {
        for (row, &level) in table.iter_mut().zip(&levels) {
            row.iter_mut().zip(measure(level)).for_each(|(least, time)| *least = least.min(time));
        }
    }
    println!("level  rotation  multiplication  plain product  periodic  bootstrap  pair (ms)");
    for (level, [rotation, multiplication, plain, periodic, single, pair]) in levels.iter().zip(table) {
        println!(
            "{level:>5}  {rotation:>8.2}  {multiplication:>14.2}  {plain:>13.3}  {periodic:>8.3}  {single:>9.0}  {pair:>4.0}"
        );
    }
    Ok(())
}
