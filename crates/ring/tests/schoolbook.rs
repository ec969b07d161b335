//! Every kernel that this CPU has, against integer arithmetic.

use std::f64::consts::PI;
use std::io::ErrorKind;

use hushloop_ring::{Complex, Factor, Kernel, ModUp, Poly, Ring, Sum};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha20Rng;

/// The `count` largest primes under `2^bits` that are 1 modulo 2^17, by Fermat's test.
fn primes(bits: u32, count: usize) -> Vec<u64> {
    let power = |base: u128, n: u128| {
        (0..64).rev().fold(1, |x, bit| x * x % n * if (n - 1) >> bit & 1 == 1 { base } else { 1 } % n)
    };
    let candidates = (1..).map(|step| (1u64 << bits) + 1 - (step << 17));
    candidates.filter(|&n| [2, 3, 5, 7].iter().all(|&base| power(base, n.into()) == 1)).take(count).collect()
}

fn rings(degree: usize, primes: &[u64]) -> Vec<Ring> {
    Kernel::available().into_iter().map(|kernel| Ring::new(degree, primes, kernel)).collect()
}

fn centred(value: i128, modulus: i128) -> i128 {
    (value + modulus / 2).rem_euclid(modulus) - modulus / 2
}

fn to_poly(ring: &Ring, by_exponent: &[i128], basis: &[usize]) -> Poly {
    ring.to_poly(&ring.coefficients(|position| by_exponent[ring.exponent(position)] as f64), basis)
}

/// The centred coefficients modulo one prime, by exponent.
fn residues(ring: &Ring, poly: &Poly, index: usize, prime: u64) -> Vec<i128> {
    let mut by_exponent = vec![0; ring.degree()];
    for (position, &value) in ring.to_coefficients(&poly.restrict(&[index])).values().iter().enumerate() {
        by_exponent[ring.exponent(position)] = centred(value as i128, prime.into());
    }
    by_exponent
}

fn random(degree: usize, bound: u64, generator: &mut ChaCha20Rng) -> Vec<i128> {
    (0..degree).map(|_| generator.random_range(-i128::from(bound)..=bound.into())).collect()
}

fn negacyclic_coefficient(a: &[i128], b: &[i128], k: usize) -> i128 {
    (0..a.len()).map(|i| if i <= k { a[i] * b[k - i] } else { -a[i] * b[a.len() + k - i] }).sum()
}

#[test]
fn products_match_the_negacyclic_convolution() {
    let mut generator = ChaCha20Rng::seed_from_u64(1);
    let primes = [primes(50, 1), primes(40, 1), primes(28, 1)].concat();
    for degree in [64, 128, 256, 2048, 4096, 65536] {
        let extreme = vec![i128::from(primes[0] / 2); degree];
        let [a, b] = [(); 2].map(|()| random(degree, primes[0] / 2, &mut generator));
        for ring in rings(degree, &primes) {
            for (a, b) in [(&a, &b), (&extreme, &extreme)] {
                let (x, y) = (to_poly(&ring, a, &[0, 1, 2]), to_poly(&ring, b, &[0, 1, 2]));
                let [product] = ring.evaluate(&[0, 1, 2], [Sum::of(&x, &y)]);
                for (index, &prime) in primes.iter().enumerate() {
                    let got = residues(&ring, &product, index, prime);
                    for k in (0..degree).step_by(degree / 128 * 2 + 1) {
                        assert_eq!(
                            got[k],
                            centred(negacyclic_coefficient(a, b, k), prime.into()),
                            "{degree}"
                        );
                    }
                }
            }
        }
    }
}

/// The primes lie on both sides of the limits for a lazy transform and for six bytes.
#[test]
fn a_compact_factor_gives_the_same_products() {
    let (degree, mut generator) = (4096, ChaCha20Rng::seed_from_u64(7));
    let primes = [50, 48, 47, 46, 28].map(|bits| primes(bits, 1)[0]);
    let basis = Vec::from_iter(0..primes.len());
    let a = random(degree, 1 << 48, &mut generator);
    // A constant polynomial has that constant as every residue.
    let constants =
        [primes[2] / 2, primes[2] / 2 + 1, 0].map(|value| [vec![value.into()], vec![0; degree - 1]].concat());
    for ring in rings(degree, &primes) {
        for b in constants.iter().chain([&random(degree, 1 << 48, &mut generator)]) {
            let (x, y) = (to_poly(&ring, &a, &basis), to_poly(&ring, b, &basis));
            let compact = ring.compact(&y);
            let mixed = (0..5).fold(Sum::default(), |sum, _| sum.plus(&x, &compact).plus(&x, &y));
            let [sum] = ring.evaluate(&basis, [mixed]);
            for (index, &prime) in primes.iter().enumerate() {
                let got = residues(&ring, &sum, index, prime);
                for k in (0..degree).step_by(193) {
                    assert_eq!(got[k], centred(10 * negacyclic_coefficient(&a, b, k), prime.into()));
                }
            }
        }
    }
}

#[test]
fn long_sums_of_the_largest_residues_are_exact() {
    let primes = primes(50, 1);
    let half = i128::from(primes[0] / 2);
    for ring in rings(64, &primes) {
        for (count, sign) in [(0, 1), (8, 1), (8, -1), (9, 1), (100, -1)] {
            let (a, b) = (ring.integer(half as f64), ring.integer((sign * half) as f64));
            let [sum] = ring.evaluate(&[0], [(0..count).fold(Sum::default(), |sum, _| sum.plus(&a, &b))]);
            let expected = centred(count * sign * half * half, primes[0].into());
            assert_eq!(residues(&ring, &sum, 0, primes[0])[..2], [expected, 0]);
        }
    }
}

#[test]
fn rotation_and_conjugation_are_the_automorphisms() {
    let (degree, primes) = (256, primes(50, 1));
    let a = random(degree, 1 << 40, &mut ChaCha20Rng::seed_from_u64(2));
    let substitute = |power: usize| {
        let mut out = vec![0; degree];
        for (exponent, &value) in a.iter().enumerate() {
            let target = exponent * power % (2 * degree);
            out[target % degree] = if target < degree { value } else { -value };
        }
        out
    };
    for ring in rings(degree, &primes) {
        let poly = to_poly(&ring, &a, &[0]);
        assert_eq!(residues(&ring, &ring.conjugate(&poly), 0, primes[0]), substitute(2 * degree - 1));
        for steps in [1, 3, 16, 127] {
            let [rotated] = ring.evaluate(&[0], [Sum::of(Factor::from(&poly).rotated(steps), Factor::ONE)]);
            let power = (0..steps).fold(1, |power, _| power * 5 % (2 * degree));
            assert_eq!(residues(&ring, &rotated, 0, primes[0]), substitute(power));
        }
    }
}

#[test]
fn base_conversion_and_division_are_exact() {
    let mut generator = ChaCha20Rng::seed_from_u64(3);
    let primes = [primes(50, 9), primes(28, 1)].concat();
    let all: Vec<usize> = (0..10).collect();
    let [a, b] = [(); 2].map(|()| random(128, 1 << 48, &mut generator));
    let exact: Vec<i128> = (0..128).map(|k| negacyclic_coefficient(&a, &b, k)).collect();
    let expect = |ring: &Ring, poly: &Poly, expected: &dyn Fn(i128) -> i128| {
        for &index in poly.basis() {
            let expected: Vec<_> =
                exact.iter().map(|&x| centred(expected(x), primes[index].into())).collect();
            assert_eq!(residues(ring, poly, index, primes[index]), expected);
        }
    };
    for ring in rings(128, &primes) {
        let [product] = ring.evaluate(&all, [Sum::of(&to_poly(&ring, &a, &all), &to_poly(&ring, &b, &all))]);
        for count in [1, 2, 3, 8] {
            let modulus = primes[..count].iter().fold(1i128, |x, &prime| x.saturating_mul(prime.into()));
            let remainder = |x: i128| centred(x, modulus.min(1 << 120));
            let mod_up = ring.mod_up(product.restrict(&all[..count]));
            let [raised] = ring.evaluate(&all, [Sum::of(&mod_up, Factor::ONE)]);
            expect(&ring, &raised, &remainder);
            expect(&ring, &ring.divide(&product, &all[count..]), &|x| (x - remainder(x)) / modulus);
        }
    }
}

#[test]
fn slots_are_values_at_the_roots_of_unity() {
    let mut generator = ChaCha20Rng::seed_from_u64(4);
    let (degree, primes) = (512, primes(50, 2));
    for ring in rings(degree, &primes) {
        for (period, scale) in [(32, 1e13), (64, 1e13), (256, 1e13), (256, 1e20)] {
            let slots: Vec<_> =
                (0..period).map(|_| Complex::new(generator.random(), generator.random())).collect();
            let mod_up = ModUp::from(ring.encode(period, slots.iter().copied(), scale));
            let [poly] = ring.evaluate(&[0, 1], [Sum::of(&mod_up, Factor::ONE)]);
            let coefficients = ring.to_coefficients(&poly);
            let decoded = ring.decode(ring.to_coefficients(&poly), scale);
            let mut power = 1;
            for (index, decoded) in decoded.iter().enumerate() {
                let root =
                    |exponent| Complex::cis(PI * (power * exponent % (2 * degree)) as f64 / degree as f64);
                let terms = coefficients.values().iter().enumerate();
                let value: Complex =
                    terms.map(|(position, c)| root(ring.exponent(position)) * c / scale).sum();
                assert!((value - slots[index % period]).norm() < 1e-11 && (value - decoded).norm() < 1e-12);
                power = power * 5 % (2 * degree);
            }
        }
    }
}

#[test]
fn bytes_do_not_depend_on_the_kernel_and_damage_is_refused() {
    let primes = [primes(50, 1), primes(41, 1), primes(28, 1)].concat();
    let write = |ring: &Ring, poly: &Poly| {
        let mut bytes = Vec::new();
        ring.write(poly, &mut bytes).unwrap();
        bytes
    };
    let mut streams = Vec::new();
    for ring in rings(4096, &primes) {
        let (a, b) = (ring.uniform(&[7; 32], &[0, 1, 2]), ring.encode(2048, [Complex::I; 9], 1e12));
        let [product] =
            ring.evaluate(&[0, 1, 2], [Sum::of(&ring.mod_up(a.restrict(&[0, 1])), &ModUp::from(b))]);
        let mut bytes = write(&ring, &product);
        assert_eq!(bytes.len(), 4096 * (50 + 41 + 28) / 8);
        assert_eq!(write(&ring, &ring.read(&[0, 1, 2], &mut &bytes[..]).unwrap()), bytes);
        streams.push(bytes.clone());

        let error = |bytes: &[u8]| ring.read(&[0, 1, 2], &mut &bytes[..]).err().map(|error| error.kind());
        assert_eq!(error(&bytes[1..]), Some(ErrorKind::UnexpectedEof));
        bytes[..7].fill(0xff);
        assert_eq!(error(&bytes), Some(ErrorKind::InvalidData));
    }
    assert!(streams.iter().all(|stream| *stream == streams[0]));
}

#[test]
fn samples_have_their_distributions() {
    let mut generator = ChaCha20Rng::seed_from_u64(5);
    let primes = primes(40, 2);
    let ring = Ring::new(65536, &primes, Kernel::selected());
    let moment = |values: &[f64], power| values.iter().map(|x| x.powi(power)).sum::<f64>() / 65536.0;

    let noise = ring.gaussian(3.2, &mut generator);
    assert!(moment(noise.values(), 1).abs() < 0.05);
    assert!((moment(noise.values(), 2).sqrt() - 3.2).abs() < 0.04);
    assert!((moment(noise.values(), 4) / 3.2f64.powi(4) - 3.0).abs() < 0.15);

    let secret = ring.ternary(&mut generator);
    assert!(
        moment(secret.values(), 1).abs() < 0.015 && (moment(secret.values(), 2) - 2.0 / 3.0).abs() < 0.01
    );
    let sparse = ring.sparse_ternary(32, &mut generator);
    assert_eq!(moment(sparse.values(), 2) * 65536.0, 32.0);
    assert!(sparse.values().contains(&1.0) && sparse.values().contains(&-1.0));

    // Uniform modulo the product of the primes only if the limbs are independent.
    let uniform = ring.to_coefficients(&ring.uniform(&[1; 32], &[0, 1]));
    let variance = moment(uniform.values(), 2) / (primes[0] as f64 * primes[1] as f64).powi(2);
    assert!((variance * 12.0 - 1.0).abs() < 0.02);
}
