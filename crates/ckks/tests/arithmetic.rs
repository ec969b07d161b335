//! Each operation against arithmetic in the clear, and its noise against the preset's table.

mod common;

use common::{Precision, SMALL, rotated, rotated_and_summed};
use hushloop_params::NOISE_DEVIATION;

#[test]
fn fresh_ciphertexts_have_the_stated_noise_and_never_repeat() {
    let (p, values) = (&*SMALL, SMALL.random(0));
    for level in [0, 2, p.preset.levels()] {
        let noise = NOISE_DEVIATION * (p.preset.slots() as f64).sqrt() / p.preset.chain().scale(level);
        let (a, b) = (p.encrypt(&values, level), p.encrypt(&values, level));
        p.precision(&a, &values).expect_rms(noise, 0.1);
        p.precision(&a, &p.secret.decrypt(&b)).expect_rms(noise * 2f64.sqrt(), 0.1);
    }
}

#[test]
fn another_secret_reads_nothing() {
    let other = hushloop_ckks::SecretKey::generate(SMALL.secret.context());
    let values = SMALL.random(0);
    assert!(Precision::of(&other.decrypt(&SMALL.encrypt(&values, 2)), &values).rms > 1e12);
}

#[test]
fn rescales_and_rotations_add_the_noise_of_the_table() {
    let (p, e, values) = (&*SMALL, &SMALL.evaluator, SMALL.random(1));
    for level in 1..=p.preset.levels() {
        let (a, noise) = (p.encrypt(&values, level), p.preset.noise());
        p.precision(&e.lower(&a, level / 2), &values).expect_rms(noise.rescale, 0.25);
        p.precision(&e.rotate(&a, 16), &rotated(&values, 16)).expect_rms(noise.rotation, 0.25);
        let zero = p.encrypt(&[], level);
        let sum = e.sum_of_products(&[(&zero, &zero)], &[1, 2, 4, 8, 16, 32]);
        p.precision(&sum, &p.slots(|_| 0.0)).expect_rms(noise.rescale, 0.25);
    }
}

#[test]
fn slotwise_operations_at_every_level() {
    let (p, e, x, y) = (&*SMALL, &SMALL.evaluator, SMALL.random(2), SMALL.random(3));
    let b = p.encrypt(&y, 9);
    for level in 1..=p.preset.levels() {
        let (a, lower) = (p.encrypt(&x, level), level.min(9));
        p.expect(&e.add(&a, &b), lower, &p.slots(|i| x[i] + y[i]), 22.0);
        p.expect(&e.add_constant(&a, -2.5), level, &p.slots(|i| x[i] - 2.5), 22.0);
        p.expect(&e.add_values(&a, &y[..5]), level, &p.slots(|i| x[i] + y[i] * f64::from(i < 5)), 22.0);
        p.expect(&e.multiply_integer(&a, -3), level, &p.slots(|i| -3.0 * x[i]), 22.0);
        p.expect(&e.multiply_constant(&a, -0.37), level - 1, &p.slots(|i| -0.37 * x[i]), 22.0);
        p.expect(&e.multiply_values(&a, &y), level - 1, &p.slots(|i| x[i] * y[i]), 22.0);
        let sum = e.sum_of_products(&[(&a, &b), (&a, &a)], &[]);
        // The products triple the noise of lowering an operand, so each of the two steps is held to the bound.
        let [u, v] = [(&a, &x), (&b, &y)].map(|(operand, values)| {
            let lowered = e.lower(operand, lower);
            p.expect(&lowered, lower, values, 22.0);
            p.secret.decrypt(&lowered)
        });
        p.expect(&sum, lower - 1, &p.slots(|i| u[i] * v[i] + u[i] * u[i]), 22.0);
        assert!(Precision::of(&p.secret.decrypt_result(&e.finish(&a)), &x).worst_bits > 18.0);
    }
}

#[test]
fn large_values_survive_the_last_level() {
    let (p, e) = (&*SMALL, &SMALL.evaluator);
    let (large, ones) = (p.slots(|_| f64::from(1 << 20)), p.slots(|_| 1.0));
    p.expect(&e.multiply_values(&p.encrypt(&ones, 1), &large), 0, &large, 4.0);
    p.expect(&e.add_values(&p.encrypt(&large, 1), &large), 1, &p.slots(|i| 2.0 * large[i]), 22.0);
    let a = p.encrypt(&large, 1);
    p.expect(&e.sum_of_products(&[(&a, &a)], &[]), 0, &p.slots(|i| large[i] * large[i]), 3.0);
    let edge = p.slots(|_| -8000.0);
    assert!(
        Precision::of(&p.secret.decrypt_result(&e.finish(&p.encrypt(&edge, 0))), &edge).worst_bits > 18.0
    );
}

#[test]
fn rotations_and_their_sums_by_any_amount() {
    let (p, e, x) = (&*SMALL, &SMALL.evaluator, SMALL.random(4));
    for level in [0, p.preset.right_rotation_level(), 5, p.preset.levels()] {
        let a = p.encrypt(&x, level);
        for steps in [0, 1, -1, 31, -31, 12, 683, 1024, 2048, 5000, -4097] {
            p.expect(&e.rotate(&a, steps), level, &rotated(&x, steps), 21.0);
        }
        for steps in [&[][..], &[0], &[1, 2, 4], &[31, 62, -8, 2048]] {
            p.expect(&e.rotate_and_sum(&a, steps), level, &rotated_and_summed(&x, steps), 20.0);
        }
    }
    let (a, steps) = (p.encrypt(&x, 3), [-1, 64, 7]);
    p.expect(
        &e.sum_of_products(&[(&a, &a); 20], &steps),
        2,
        &rotated_and_summed(&p.slots(|i| 20.0 * x[i] * x[i]), &steps),
        18.0,
    );
}

#[test]
fn matrix_products_of_many_shapes() {
    let p = &*SMALL;
    // Inputs, outputs, step, diagonals, level.
    let shapes = [
        (1, 1, 1, 1, 1),
        (1, 3, 64, 32, 2),
        (4, 1, 16, 24, 8),
        (2, 2, 1, 37, 17),
        (1, 9, 512, 9, 3),
        (9, 0, 2, 2, 1),
    ];
    let periods = [p.slots(|_| 0.0).len(), 256, 2];
    for ((inputs, outputs, step, diagonals, level), period) in
        shapes.into_iter().flat_map(|shape| periods.map(|period| (shape, period)))
    {
        let vectors: Vec<_> = (0..inputs).map(|input| p.random(input)).collect();
        let encrypted: Vec<_> = (0..inputs).map(|i| p.encrypt(&vectors[i], (level + i).min(17))).collect();
        let diagonal = |output: usize, input: usize, m: usize| {
            if output == 2 || m % 5 == 4 {
                p.slots(|_| 0.0)
            } else {
                let random = p.random(100 + output + 10 * input + 100 * m);
                p.slots(|i| random[i % period])
            }
        };
        let fill = |output, input, m, slots: &mut [f64]| {
            slots.copy_from_slice(&diagonal(output, input, m)[..slots.len()])
        };
        let matrix = hushloop_ckks::Diagonals { outputs, step, count: diagonals, period, fill: &fill };
        let got = p.evaluator.matrix_product(&Vec::from_iter(&encrypted), &matrix, &[1, 2]);

        assert_eq!(got.len(), outputs);
        for (output, got) in got.iter().enumerate() {
            let mut sum = p.slots(|_| 0.0);
            for (input, m) in (0..inputs).flat_map(|input| (0..diagonals).map(move |m| (input, m))) {
                let (x, weights) =
                    (rotated(&vectors[input], (m * step) as isize), diagonal(output, input, m));
                sum = p.slots(|i| sum[i] + x[i] * weights[i]);
            }
            p.expect(got, level - 1, &rotated_and_summed(&sum, &[1, 2]), 19.0);
        }
    }
}

#[test]
fn series_of_every_length_take_the_least_depth() {
    let (p, x) = (&*SMALL, SMALL.random(5));
    let check = |coefficients: &[f64], level: usize| {
        let depth = (coefficients.len() as f64).log2().ceil() as usize;
        let terms = || coefficients.iter().enumerate();
        let expected = p.slots(|i| terms().map(|(k, c)| c * (k as f64 * x[i].acos()).cos()).sum());
        p.expect(&p.evaluator.chebyshev(&p.encrypt(&x, level), coefficients), level - depth, &expected, 19.0);
    };
    for length in (1..=34).chain([47, 63, 64, 65, 128, 200, 256, 512]) {
        // Noise grows like k², so these give each term a like share of it.
        let series: Vec<f64> = (1..=length).zip(p.random(length)).map(|(k, c)| c / (k * k) as f64).collect();
        check(&series, 9 + length % 9);
        if length == 16 || length == 64 {
            for keep in [|k| k % 2 == 0, |k| k % 2 == 1, |k| k == 8, |k| k < 3, |_| false] {
                check(&Vec::from_iter((0..length).map(|k| series[k] * f64::from(keep(k)))), 6);
            }
        }
    }
}

#[test]
#[should_panic(expected = "no level to spend")]
fn a_product_at_level_zero_is_refused() {
    SMALL.evaluator.multiply_values(&SMALL.encrypt(&[1.0], 0), &[1.0]);
}

#[test]
fn interleaved_results_stay_apart_even_if_one_has_overflowed() {
    let (p, count) = (&*SMALL, 8);
    let (context, period) = (p.evaluator.context(), p.random(0).len() / count);
    let steps = [1, 2, 4].map(|multiple| (multiple * period) as isize);
    let result = |seed: usize, factor: i64| {
        let x = p.evaluator.multiply_integer(&p.encrypt(&p.random(seed), 1), factor);
        p.evaluator.finish(&p.evaluator.rotate_and_sum(&x, &steps))
    };
    let joined = |index: usize| {
        result(2 * index, if index == 1 { i64::MAX } else { 1 }).join(context, &result(2 * index + 1, 1))
    };
    let all = hushloop_ckks::ResultCiphertext::interleave(context, &Vec::from_iter((0..5).map(joined)));
    let opened = p.secret.decrypt_interleaved(&all, count);
    for (index, part) in [0, 2, 3, 4].into_iter().flat_map(|index| [(index, 0), (index, 1)]) {
        let expected = rotated_and_summed(&p.random(2 * index + part), &steps);
        assert!(
            opened[index][part].iter().zip(expected).all(|(got, expected)| (got - expected).abs() < 1e-4)
        );
    }
    assert!(opened[1][0].iter().any(|x| x.abs() > 1e3));
}
