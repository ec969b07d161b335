//! The parity suite: every kernel of a device against the CPU. Tests run it, and so can a user with a new device.

use hushloop_gpu::program::ROTATION_DEGREE;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha20Rng;

use super::{Device, DeviceError, DeviceMatrix, Diagonal, SlotIndex};
use crate::kernel::MOST_SHARES;
use crate::{Complex, Factor, ModUp, Poly, Ring, Rotation, SHORTEST_PERIOD, Sum};

/// The outcome of one comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelCheck {
    /// The operation.
    pub name: &'static str,
    /// The residues that were compared.
    pub residues: usize,
    /// Those that differ from the CPU's.
    pub wrong: usize,
}

/// Makes polynomials with a ring, from three uniform ones that the CPU made.
type Case = fn(&Ring, &[Poly; 3]) -> Vec<Poly>;

const CASES: [(&str, Case); 11] = [
    ("seed expansion", seed_expansion),
    ("transform", transform),
    ("inverse transform", |ring, [a, ..]| each(ring, &[ring.mod_up(a.restrict(&a.basis[..1]))])),
    ("base conversion", base_conversion),
    ("key product", key_product),
    ("automorphisms", automorphisms),
    ("rescaling", rescaling),
    ("encoding of slots", encoding_of_slots),
    ("encoding of weights", encoding_of_weights),
    ("small digits", |ring, [a, ..]| each(ring, &ring.digit_factors(&a.restrict(&[1, 2])))),
    ("blind rotation", blind_rotation),
];

/// Runs every kernel on `device` and compares each residue with what the CPU gives. `ring` is on the CPU, and has
/// at least four primes.
pub fn check_kernels(ring: &Ring, device: &Device) -> Result<Vec<KernelCheck>, DeviceError> {
    let (other, inputs) = (ring.on(device), [1, 2, 3].map(|seed| ring.uniform(&[seed; 32], &all(ring))));
    let placed = inputs.each_ref().map(|poly| other.place(poly));
    let compare = |(name, case): (&'static str, Case)| {
        let mut check = KernelCheck { name, residues: 0, wrong: 0 };
        for (expected, got) in case(ring, &inputs).iter().zip(case(&other, &placed)) {
            assert!(got.host_limbs().is_empty(), "the {name} did not run on the device");
            let got = ring.fetch(&got)?;
            for &prime in &expected.basis {
                let (modulus, expected, got) = (ring.modulus(prime), expected.limb(prime), got.limb(prime));
                let agrees = |(a, b): &(&f64, &f64)| a == b || (*a - *b).abs() == modulus.value as f64;
                check.residues += expected.len();
                check.wrong += expected.len() - expected.iter().zip(got.iter()).filter(agrees).count();
            }
        }
        Ok(check)
    };
    CASES.into_iter().map(compare).collect()
}

fn all(ring: &Ring) -> Vec<usize> {
    (0..ring.precomputed.moduli.len()).collect()
}

/// Every ModUp modulo every prime, from one evaluation.
fn each(ring: &Ring, mod_ups: &[ModUp]) -> Vec<Poly> {
    ring.evaluate_nested(
        &all(ring),
        &[],
        &Vec::from_iter(mod_ups.iter().map(|mod_up| Sum::of(mod_up, Factor::ONE))),
    )
}

/// The most primes from the start that one conversion takes, with one left over.
fn widest(ring: &Ring) -> usize {
    let fits = |&count: &usize| (0..count).map(|prime| ring.modulus(prime).value).sum::<u64>() <= 1 << 53;
    (1..all(ring).len().min(MOST_SHARES + 1)).rfind(fits).expect("one prime fits")
}

fn periods(ring: &Ring) -> [usize; 3] {
    [SHORTEST_PERIOD, (ring.degree() / 16).max(SHORTEST_PERIOD), ring.degree() / 2]
}

fn seed_expansion(ring: &Ring, _: &[Poly; 3]) -> Vec<Poly> {
    vec![ring.uniform(&std::array::from_fn(|index| index as u8 * 7), &all(ring))]
}

fn transform(ring: &Ring, _: &[Poly; 3]) -> Vec<Poly> {
    let mut generator = ChaCha20Rng::seed_from_u64(1);
    let random = ring.coefficients(|_| (generator.random::<i64>() >> 2) as f64);
    let extreme = ring.coefficients(|_| (ring.modulus(0).value / 2) as f64);
    [random, extreme].iter().map(|coefficients| ring.to_poly(coefficients, &all(ring))).collect()
}

fn base_conversion(ring: &Ring, [a, b, _]: &[Poly; 3]) -> Vec<Poly> {
    each(ring, &[ring.mod_up(a.restrict(&[3, 1])), ring.mod_up(b.restrict(&b.basis[..widest(ring)]))])
}

/// Rotated digits against keys, nested as in a bootstrap, and a long sum of the largest residues.
fn key_product(ring: &Ring, [a, b, c]: &[Poly; 3]) -> Vec<Poly> {
    let digits = [ring.mod_up(a.restrict(&[0, 1])), ring.mod_up(a.restrict(&[2]))];
    let (only_first, narrow) = (ring.only_at(&ring.integer(-5.0), &[0]), c.restrict(&[0]));
    let inner = [1, 6].map(|steps| {
        let [low, high] = digits.each_ref().map(|digit| Factor::from(digit).rotated(steps));
        Sum::of(low, b).plus(high, c).plus(&narrow, &only_first)
    });
    let largest = ring.integer((ring.modulus(0).value / 2) as f64);
    let long = (0..19).fold(Sum::of(a, b), |sum, _| sum.plus(&largest, &largest));
    let outer = [Sum::of(Factor::inner(0), a).plus(Factor::inner(1), b), long, Sum::default()];
    ring.evaluate_nested(&all(ring), &inner, &outer)
}

fn automorphisms(ring: &Ring, [a, ..]: &[Poly; 3]) -> Vec<Poly> {
    let sums = [3, ring.degree() / 2 - 1].map(|steps| Sum::of(Factor::from(a).rotated(steps), Factor::ONE));
    ring.evaluate(&all(ring), sums).into_iter().chain([ring.conjugate(a)]).collect()
}

fn rescaling(ring: &Ring, [a, b, c]: &[Poly; 3]) -> Vec<Poly> {
    let both = ring.divide_together(&[b.clone(), c.clone()], &a.basis[widest(ring)..]);
    both.into_iter().chain([ring.divide(a, &a.basis[..a.basis.len() - 1])]).collect()
}

fn encoding_of_slots(ring: &Ring, _: &[Poly; 3]) -> Vec<Poly> {
    let mut generator = ChaCha20Rng::seed_from_u64(2);
    let encode = |(period, scale): (usize, f64)| {
        let slots = (1..period).map(|_| Complex::new(generator.random(), generator.random()));
        ring.plaintext(period, slots, scale)
    };
    each(ring, &Vec::from_iter(periods(ring).into_iter().zip([1e12, 1e20, 1e13]).map(encode)))
}

fn encoding_of_weights(ring: &Ring, _: &[Poly; 3]) -> Vec<Poly> {
    let (rows, columns, scale, mut generator) = (29, 45, 1e12, ChaCha20Rng::seed_from_u64(3));
    let weights: Vec<f32> = (0..rows * columns).map(|_| generator.random_range(-1.0..1.0)).collect();
    let across = SlotIndex { shift: 2, keep: !0, offset: 5, wrap: 31 };
    let along = SlotIndex { shift: 0, keep: 31, offset: -3, wrap: !0 };
    let [first, second] = [
        Diagonal { row: across, column: along, first_column: 0, width: 24, vacant: 0 },
        Diagonal { row: along, column: across, first_column: 32, width: 32, vacant: 2 },
    ];
    let diagonals = [[first, second.emptied()], [second, first]];
    let all_gains: Vec<f32> = (0..columns).map(|_| generator.random_range(0.5..2.0)).collect();
    // The shortest period goes without gains.
    let gains = |period: usize| (period > SHORTEST_PERIOD).then_some(&all_gains[..]);
    let encode = |period: usize| match ring.device() {
        Some(device) => {
            let matrix = DeviceMatrix::new(device, rows, columns, &weights).with_gains(device, gains(period));
            ring.diagonals(&matrix, &diagonals, period, scale)
        }
        None => Vec::from(diagonals.map(|parts| {
            let gains = gains(period).map_or(vec![1.0; weights.len()], |gains| gains.repeat(rows));
            let weight = |part: Diagonal, slot| {
                part.weight(slot, columns, &weights) * part.weight(slot, columns, &gains)
            };
            let at = |slot| parts.map(|part| weight(part, slot));
            ring.plaintext(period, (0..period).map(at).map(|[re, im]| Complex::new(re, im)), scale)
        })),
    };
    each(ring, &Vec::from_iter([SHORTEST_PERIOD, ring.degree() / 2].into_iter().flat_map(encode)))
}

/// Under a key of uniform polynomials, which gives exact residues as a real one does.
fn blind_rotation(ring: &Ring, [a, b, c]: &[Poly; 3]) -> Vec<Poly> {
    let (small, basis, steps) = (ring.subring(ring.degree().min(ROTATION_DEGREE)), [1, 2], 5);
    let mut generator = ChaCha20Rng::seed_from_u64(4);
    let mut row = || [(); 2].map(|()| small.uniform(&generator.random(), &basis));
    let key = small.rotation_key(basis, (0..steps).map(|_| [(); 3].map(|()| [row(), row()])).collect());
    let mut exponent = || generator.random_range(0..2 * small.degree());
    let rotations = [[a, b], [b, c], [c, a]].map(|pair| Rotation {
        pair: pair.map(|part| small.project(&part.restrict(&basis))),
        shift: exponent(),
        exponents: [0, small.degree()].into_iter().chain((2..2 * steps).map(|_| exponent())).collect(),
    });
    small.blind_rotate(&key, &rotations).concat()
}
