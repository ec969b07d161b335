//! A preset of another shape, made from a literal alone, runs both schemes.

use std::sync::{Arc, LazyLock};

use hushloop_approx::{Interval, Lut, Tolerance};
use hushloop_ckks::{Ciphertext, Context, SecretKey};
use hushloop_params::{BootstrapParams, ChainLiteral, Cost, CostTable, LutParams, Preset, PresetLiteral};
use hushloop_tfhe::{LutEvaluator, SchemeSwitch};

/// Every count in it differs from that of the named presets.
const LITERAL: PresetLiteral = PresetLiteral {
    name: "another-shape",
    stored_name: "another-shape",
    replaces: None,
    is_for_tests: true,
    log_degree: 11,
    chain: ChainLiteral {
        bottom: 41,
        slots_to_coefficients: &[46, 47, 47],
        scale: 38,
        levels: 3,
        modular_reduction: 48,
        coefficients_to_slots: &[41, 41],
        special: 48,
        special_count: 4,
    },
    right_rotation_level: 1,
    working_limbs: 256,
    bootstrap: BootstrapParams {
        sparse_weight: 24,
        overflow_bound: 13,
        sparse_copies: 1,
        raising_keys: 8,
        series_depth: 5,
        double_angles: 1,
        message_ratio: 1024.0,
        noise: 1e-6,
    },
    lut: LutParams {
        rotation_degree: 1024,
        lwe_dimension: 10,
        lwe_bits: 26,
        lwe_deviation: 64.0,
        switch_bits: 18,
        prescale: 8.0,
    },
    costs: CostTable {
        degree: 1 << 11,
        levels: &[0, 2],
        rotation: &[1.0, 3.0],
        multiplication: &[2.0, 4.0],
        plain_product: &[0.2, 0.4],
        periodic_speedup: 2.0,
        bootstrap: &[50.0, 60.0],
        bootstrap_pair: &[70.0, 80.0],
        blind_rotation_seconds: 0.25,
        blind_rotation_size: 1024 * 10,
        scheme_switch_seconds: 0.5,
    },
};

static PRESET: LazyLock<Preset> = LazyLock::new(|| Preset::new(LITERAL).unwrap());

#[test]
fn its_chain_and_its_costs_follow_the_literal() {
    let chain = PRESET.chain();
    let counts = [chain.length_at(0), chain.modular_reduction().len(), chain.coefficients_to_slots().len()];
    assert_eq!((counts, chain.special().len(), chain.primes().len()), ([4, 8, 2], 4, 21));
    assert_eq!((PRESET.seconds(Cost::Rotation, 1), PRESET.lookup_seconds(2, 4)), (2e-3, 3.0));
    assert!(!PRESET.is_secure());
}

#[test]
fn it_multiplies_rotates_bootstraps_and_looks_up() {
    let (context, slots) = (Context::new(&PRESET), PRESET.slots());
    let secret = SecretKey::generate(&context);
    let (evaluator, luts) = (secret.evaluator(), LutEvaluator::with_fresh_keys(&secret));
    let x = |slot: usize| ((slot % slots) as f64).sin();
    let expect = |values: Vec<f64>, expected: &dyn Fn(usize) -> f64, tolerance: f64| {
        for (slot, value) in values.into_iter().enumerate() {
            assert!((value - expected(slot)).abs() < tolerance, "{value}, not {}, in {slot}", expected(slot));
        }
    };

    let input = secret.encrypt(&Vec::from_iter((0..slots).map(x)), 0).expand(&context);
    let refreshed = evaluator.bootstrap(&[(&input, 1)], 3).remove(0);
    let product = evaluator.sum_of_products(&[(&refreshed, &evaluator.rotate(&refreshed, -3))], &[]);
    let mut file = Vec::new();
    product.write_to(&context, &mut file).unwrap();
    let product = Ciphertext::read_from(&context, &mut &file[..]).unwrap();
    assert_eq!((input.level(), refreshed.level(), product.level()), (0, 3, 2));
    expect(secret.decrypt_result(&evaluator.finish(&product)), &|slot| x(slot) * x(slot + slots - 3), 1e-4);

    let tolerance = Tolerance { relative: 1e-4, absolute: 0.0 };
    let table = Lut::fit(Arc::new(f64::exp), Interval::new(-1.0, 1.0), tolerance, PRESET.grid()).unwrap();
    let owners = Vec::from_iter((0..slots).map(|slot| (slot < 4).then_some(slot)));
    let switch = SchemeSwitch { table: &table, owners: &owners, passenger: Some((&input, 1)), level: 1 };
    let results = luts.look_up(&evaluator, &input, &switch);
    expect(secret.decrypt(&results[0]), &|slot| if slot < 4 { x(slot).exp() } else { 0.0 }, 1e-2);
    expect(secret.decrypt(&results[1]), &x, 1e-4);
}
