//! An evaluator on a device against one on the CPU with the same keys, byte for byte.
#![cfg(feature = "opencl")]

use hushloop_ckks::device::{Api, Device, DeviceMatrix, Diagonal, SlotIndex};
use hushloop_ckks::{Ciphertext, Context, Diagonals, Evaluator, Resident, SecretKey, Waves};
use hushloop_params::Preset;

struct Twins {
    device: Device,
    secret: SecretKey,
    /// On the CPU, and on the device.
    evaluators: [Evaluator; 2],
}

impl Twins {
    fn new() -> Self {
        let preset = Preset::by_name("insecure-test").unwrap();
        let device = Device::open(Api::OpenCl, None).unwrap_or_else(|error| panic!("{error}"));
        device.reserve(preset.device_evaluator_bytes()).unwrap();
        let (secret, mut keys) = (SecretKey::generate(&Context::new(preset)), Vec::new());
        secret.write_evaluation_keys(&mut keys, &mut |_| ()).unwrap();
        let read =
            |device| Evaluator::read_keys(&Context::on(preset, device), &mut &keys[..], &mut |_| ()).unwrap();
        Self { evaluators: [None, Some(&device)].map(read), secret, device }
    }

    fn values(&self) -> Vec<f64> {
        (0..self.secret.context().preset().slots()).map(|slot| (slot as f64).sin()).collect()
    }

    /// Runs `compute` on both, and gives the device's results.
    fn agree(
        &self,
        level: usize,
        compute: impl Fn(&Evaluator, &Ciphertext) -> Vec<Ciphertext>,
    ) -> Vec<Ciphertext> {
        let input = self.secret.encrypt(&self.values(), level);
        let [(expected, _), (got, results)] = self.evaluators.each_ref().map(|evaluator| {
            let (results, mut bytes) = (compute(evaluator, &input.expand(evaluator.context())), Vec::new());
            results.iter().for_each(|result| result.write_to(evaluator.context(), &mut bytes).unwrap());
            (bytes, results)
        });
        assert!(!got.is_empty() && got == expected);
        results
    }
}

#[test]
fn a_bootstrap_gives_the_same_bytes_and_no_polynomial_crosses_to_the_host() {
    let twins = Twins::new();
    let preset = twins.secret.context().preset();
    let refreshed = twins.agree(0, |evaluator, x| {
        let before = twins.device.traffic();
        let refreshed = evaluator.bootstrap(&[(x, 1), (x, 2)], preset.levels());
        let traffic = twins.device.traffic() - before;
        assert_eq!(traffic.launches > 0, evaluator.context().device().is_some());
        assert_eq!((traffic.uploaded_bytes, traffic.downloaded_bytes), (0, 0));
        refreshed
    });
    let values = twins.secret.decrypt(&refreshed[0]);
    assert!(
        values.iter().zip(twins.values()).all(|(got, expected)| (got - expected).abs() < 0.5f64.powi(16))
    );
    assert!(twins.device.peak_bytes() <= preset.device_evaluator_bytes(), "{}", twins.device.peak_bytes());
}

#[test]
fn arithmetic_and_matrix_products_give_the_same_bytes() {
    let twins = Twins::new();
    let values = twins.values();
    twins.agree(5, |e, x| {
        vec![
            e.add_values(&e.multiply_values(x, &values[..99]), &values),
            e.add(&e.rotate(x, -3), &e.multiply_constant(x, 0.3)),
            e.sum_of_products(&[(x, x)], &[1, 2]),
            e.chebyshev(x, &[0.1, 0.2, 0.3, 0.4, 0.5]),
            e.bootstrap_with_waves(
                (x, 4),
                Waves { source: x, stride: 4, of_row: &|row| [row as f64, 0.25] },
                1,
            ),
        ]
    });

    let (rows, columns) = (30, 50);
    let weights: Vec<f32> = values[..rows * columns].iter().map(|&value| value as f32).collect();
    let matrix = DeviceMatrix::new(&twins.device, rows, columns, &weights);
    for (period, shift) in [(values.len(), 6), (64, 1)] {
        let diagonal = |output: usize, _, m: usize| Diagonal {
            row: SlotIndex { shift, keep: 31, offset: m as i32, wrap: 31 },
            column: SlotIndex { shift: 0, keep: 31, offset: 0, wrap: !0 },
            first_column: 32 * output,
            width: 32,
            vacant: 0,
        };
        let fill = |output, input, m, slots: &mut [f64]| {
            let diagonal = diagonal(output, input, m);
            slots
                .iter_mut()
                .enumerate()
                .for_each(|(slot, out)| *out = diagonal.weight(slot, columns, &weights));
        };
        // An odd number of diagonals, enough to be folded, for two sets together and one alone.
        let diagonals = Diagonals { outputs: 2, step: 1, count: 33, period, fill: &fill };
        twins.agree(2, |e, x| e.matrix_product(&[x, x, x], &diagonals, &[4]));
        twins.agree(2, |e, x| {
            let (before, resident) =
                (twins.device.traffic(), Resident { matrix: &matrix, diagonal: &diagonal });
            let resident = e.context().device().and(Some(&resident));
            let products = e.matrix_products(&[&[x, x][..]; 3], &diagonals, resident, &[4]);
            assert_eq!((twins.device.traffic() - before).uploaded_bytes, 0);
            products
        });
    }
}
