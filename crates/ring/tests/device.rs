//! The kernels on a device against the CPU, which `schoolbook.rs` holds to integer arithmetic.
#![cfg(feature = "opencl")]

use hushloop_ring::device::{Api, Device, DeviceError, check_kernels};
use hushloop_ring::{Factor, Kernel, Poly, Ring, Sum};

/// 1 modulo 2^17, as the presets mix them: of 50, 28 and 40 bits.
fn primes() -> Vec<u64> {
    let power = |base: u128, n: u128| {
        (0..64).rev().fold(1, |x, bit| x * x % n * if (n - 1) >> bit & 1 == 1 { base } else { 1 } % n)
    };
    let below = |(bits, count): (u32, usize)| {
        let candidates = (1..).map(move |step| (1u64 << bits) + 1 - (step << 17));
        candidates.filter(move |&n| [2, 3, 5, 7].iter().all(|&base| power(base, n.into()) == 1)).take(count)
    };
    [(50, 7), (28, 1), (40, 2)].into_iter().flat_map(below).collect()
}

fn open(bytes: u64) -> Device {
    let device = Device::open(Api::OpenCl, None).unwrap_or_else(|error| panic!("{error}"));
    device.reserve(bytes).unwrap();
    device
}

fn bytes(ring: &Ring, poly: &Poly) -> Vec<u8> {
    let mut bytes = Vec::new();
    ring.write(poly, &mut bytes).unwrap();
    bytes
}

#[test]
fn every_kernel_gives_the_residues_of_the_cpu_at_every_degree() {
    let device = open(256 << 20);
    for degree in (6..=16).map(|bits| 1 << bits) {
        for check in check_kernels(&Ring::new(degree, &primes(), Kernel::selected()), &device).unwrap() {
            assert!(check.residues >= degree.min(4096) && check.wrong == 0, "{check:?} at degree {degree}");
        }
    }
}

/// The largest primes under a power of two almost never reject a word. This one does once in 2^14.4.
#[test]
fn rejected_words_are_skipped_as_on_the_cpu() {
    use rand::{RngCore, SeedableRng};
    let prime = 1_000_040_344_453_121u64;
    let mut stream = rand_chacha::ChaCha20Rng::from_seed([9; 32]);
    let rejected =
        (0..65536).filter(|_| stream.next_u64().wrapping_mul(prime) < prime.wrapping_neg() % prime);
    assert!(rejected.count() >= 2);
    let cpu = Ring::new(65536, &[prime], Kernel::selected());
    let [a, b] = [cpu.on(&open(8 << 20)), cpu].map(|ring| bytes(&ring, &ring.uniform(&[9; 32], &[0])));
    assert!(a == b);
}

#[test]
fn operands_from_the_host_are_copied_and_counted() {
    let (cpu, device) = (Ring::new(256, &primes(), Kernel::selected()), open(1 << 20));
    let (ring, a) = (cpu.on(&device), cpu.uniform(&[1; 32], &[0, 1, 2]));
    let (mod_up, before) = (cpu.mod_up(a.restrict(&[0, 1])), device.traffic());
    let [got, expected] =
        [&ring, &cpu].map(|ring| bytes(ring, &ring.evaluate(&[2], [Sum::of(&a, &mod_up).plus(&a, &a)])[0]));
    assert_eq!(got, expected);
    let traffic = device.traffic() - before;
    assert_eq!((traffic.uploaded_bytes, traffic.downloaded_bytes), (5 * 256 * 8, 256 * 8));
}

#[test]
fn a_sum_longer_than_the_tape_is_split_and_a_small_pool_grows() {
    let cpu = Ring::new(64, &primes(), Kernel::selected());
    let all: Vec<usize> = (0..10).collect();
    let [got, expected] = [cpu.on(&open(4096)), cpu].map(|ring| {
        let a = ring.uniform(&[1; 32], &all);
        let sum =
            (0..20_000).fold(Sum::default(), |sum, steps| sum.plus(Factor::from(&a).rotated(steps), &a));
        bytes(&ring, &ring.evaluate(&all, [sum])[0])
    });
    assert_eq!(got, expected);
}

#[test]
fn a_pool_that_does_not_fit_is_refused() {
    let device = open(1 << 20);
    for refusal in [device.require(1 << 50), device.reserve(1 << 50)] {
        assert!(matches!(refusal, Err(DeviceError::TooLittleMemory { needed, .. }) if needed == 1 << 50));
    }
    device.reserve(1 << 20).unwrap();
}
