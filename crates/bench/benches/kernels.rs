//! The kernels, at the sizes of the default preset and on one thread: `cargo bench -p hushloop-bench`.
//!
//! Time does not depend on the data, so operands are zeros or random polynomials.
#![expect(missing_docs, reason = "criterion's macros define public functions")]

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use hushloop_ckks::{Context, SecretKey};
use hushloop_params::{LutParams, Preset};
use hushloop_ring::profile::{Kind, Rehearsal, Shape};
use hushloop_ring::{Kernel, Ring, Rotation};

/// The values that a sum of products computes at a time.
const TILE: usize = 2048;

/// Single calls, on operands in the caches.
fn calls(criterion: &mut Criterion) {
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global().expect("no thread has started yet");
    let context = Context::new(Preset::secure_default());
    let whole = |kind| Shape::of(kind, context.preset().degree());
    let mut group = criterion.benchmark_group("kernel");
    for shape in [
        whole(Kind::Forward),
        whole(Kind::Inverse),
        Shape { inputs: context.preset().chain().special().len(), targets: 5, ..whole(Kind::Convert) },
        Shape { inputs: 8, ..Shape::of(Kind::Dot, TILE) },
        whole(Kind::Encode),
    ] {
        let mut rehearsal = Rehearsal::new(context.ring(), shape);
        group.throughput(Throughput::Elements(
            (shape.length * shape.inputs.max(1) * shape.targets.max(1)) as u64,
        ));
        group.bench_function(shape.kind.name(), |bencher| bencher.iter(|| rehearsal.run()));
    }
}

/// A rotation by one slot, with real keys. They take seconds and several GiB, so they are made only if it runs.
fn key_switch(criterion: &mut Criterion) {
    let party = std::cell::LazyCell::new(|| {
        let secret = SecretKey::generate(&Context::new(Preset::secure_default()));
        (secret.evaluator(), secret)
    });
    for level in [1, 17] {
        criterion.bench_function(&format!("key switch/level {level}"), |bencher| {
            let (evaluator, secret) = &*party;
            let ciphertext = secret.encrypt(&[], level).expand(secret.context());
            bencher.iter(|| evaluator.rotate(&ciphertext, 1));
        });
    }
}

/// Alone, and with six values that share each pass over the key.
fn blind_rotation(criterion: &mut Criterion) {
    let preset = Preset::secure_default();
    let &LutParams { rotation_degree, lwe_dimension, .. } = preset.lut();
    let ring = Ring::new(
        rotation_degree,
        &preset.chain().primes()[..preset.chain().length_at(0)],
        Kernel::selected(),
    );
    let pair = || [1, 2].map(|seed| ring.uniform(&[seed; _], &preset.lut_basis()));
    let steps = (0..lwe_dimension / 2).map(|_| [(); 3].map(|()| [pair(), pair()]));
    let key = ring.rotation_key(preset.lut_basis(), steps.collect());
    let mut group = criterion.benchmark_group("blind rotation");
    for count in [1, 6] {
        let exponents =
            |value| (0..lwe_dimension).map(|bit| (bit * 2477 + value) % (2 * rotation_degree)).collect();
        let rotations = Vec::from_iter((0..count).map(|at| Rotation {
            pair: pair(),
            shift: at,
            exponents: exponents(at),
        }));
        group.sample_size(10).throughput(Throughput::Elements(count as u64));
        group.bench_function(format!("{count} at once"), |bencher| {
            bencher.iter(|| ring.blind_rotate(&key, &rotations))
        });
    }
}

criterion_group!(benches, calls, key_switch, blind_rotation);
criterion_main!(benches);
