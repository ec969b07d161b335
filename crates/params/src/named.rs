//! The presets that have names. A released preset never changes; a better one gets a new name.

use std::sync::OnceLock;

use crate::{BootstrapParams, ChainLiteral, CostTable, LutParams, ParamsError, Preset, PresetLiteral};

/// Every preset, the default first. Of two with the same name, users get the first.
const LITERALS: &[PresetLiteral] = &[SECURE_128_V2, SECURE_128_V1, INSECURE_TEST_V2, INSECURE_TEST_V1];

/// The primes of version 1, with the sparse secret in a subring. That makes a bootstrap quicker and its keys smaller.
const SECURE_128_V2: PresetLiteral = PresetLiteral {
    name: "secure-128-v2",
    stored_name: "secure-128-v2",
    replaces: Some(SECURE_128_V1.stored_name),
    // In decode, attention's weights are copied to their channels at this level.
    right_rotation_level: 5,
    bootstrap: BootstrapParams { sparse_copies: 4, raising_keys: 16, ..SECURE_128_V1.bootstrap },
    // Measured as for version 1, on an AMD EPYC with AVX2.
    costs: CostTable {
        rotation: &[4.92, 6.82, 8.74, 10.78, 13.64, 18.37, 29.25, 36.02, 42.46],
        multiplication: &[7.24, 7.34, 9.38, 11.56, 14.70, 19.70, 31.94, 38.97, 46.11],
        plain_product: &[1.203, 1.224, 1.473, 1.744, 2.259, 2.553, 4.353, 4.583, 5.350],
        bootstrap: &[768., 808., 875., 950., 1058., 1219., 1619., 1677., 1841.],
        bootstrap_pair: &[1005., 1075., 1172., 1286., 1443., 1693., 2284., 2367., 2631.],
        blind_rotation_seconds: 0.062,
        scheme_switch_seconds: 0.006,
        ..SECURE_128_V1.costs
    },
    ..SECURE_128_V1
};

const INSECURE_TEST_V2: PresetLiteral = PresetLiteral {
    stored_name: "insecure-test-v2",
    replaces: Some(INSECURE_TEST_V1.stored_name),
    right_rotation_level: SECURE_128_V2.right_rotation_level,
    bootstrap: BootstrapParams { raising_keys: 4, ..SECURE_128_V2.bootstrap },
    costs: SECURE_128_V2.costs,
    ..INSECURE_TEST_V1
};

const SECURE_128_V1: PresetLiteral = PresetLiteral {
    name: "secure-128-v1",
    stored_name: "secure-128-v1",
    replaces: None,
    is_for_tests: false,
    log_degree: 16,
    chain: ChainLiteral {
        bottom: 42,
        slots_to_coefficients: &[50, 50],
        scale: 40,
        levels: 17,
        modular_reduction: 50,
        coefficients_to_slots: &[40, 39, 41],
        special: 50,
        special_count: 7,
    },
    right_rotation_level: 4,
    working_limbs: 1280,
    bootstrap: BootstrapParams {
        // With this weight, a coefficient exceeds this bound with a probability under 2^-147.
        sparse_weight: 32,
        overflow_bound: 16,
        sparse_copies: 1,
        raising_keys: 32,
        series_depth: 4,
        double_angles: 3,
        // This ratio balances the sine's error against the noise, for slots in [-1, 1].
        message_ratio: 1536.0,
        noise: 4.6e-7,
    },
    lut: LutParams {
        rotation_degree: 4096,
        lwe_dimension: 840,
        lwe_bits: 28,
        lwe_deviation: 1024.0,
        switch_bits: 16,
        prescale: 16.0,
    },
    // Measured on an AMD EPYC with AVX-512 by `cargo run --release -p hushloop-ckks --example costs`. No product
    // runs at level 0, so those entries were timed at level 1.
    costs: CostTable {
        degree: 1 << 16,
        levels: &[0, 1, 2, 3, 5, 6, 13, 14, 17],
        rotation: &[3.38, 4.47, 5.88, 7.49, 9.37, 13.32, 21.03, 22.99, 28.90],
        multiplication: &[5.10, 5.14, 6.78, 8.45, 10.77, 15.07, 23.70, 28.47, 32.60],
        plain_product: &[0.770, 0.795, 0.960, 1.108, 1.432, 1.692, 2.937, 3.121, 3.639],
        // This is projected from the share of a plain product that goes to accumulating, not to encoding.
        periodic_speedup: 6.0,
        bootstrap: &[653., 676., 719., 755., 859., 1019., 1368., 1372., 1493.],
        bootstrap_pair: &[807., 832., 912., 967., 1154., 1329., 1784., 1795., 1986.],
        // `cargo run --release -p hushloop-tfhe --example lookup_costs` measured these two times as 62 ms and 6 ms
        // with AVX2, on a machine that takes 1.3 times as long as the rows above say.
        blind_rotation_seconds: 0.048,
        blind_rotation_size: 4096 * 840,
        scheme_switch_seconds: 0.005,
    },
};

/// Rounding noise in a slot grows like the degree, so a ring 16 times smaller with scales 4 bits lower has the same
/// precision. Its lookup tables have an eighth of the cells, and an eighth of the modulus-switching noise.
const INSECURE_TEST_V1: PresetLiteral = PresetLiteral {
    name: "insecure-test",
    stored_name: "insecure-test",
    is_for_tests: true,
    log_degree: 12,
    chain: ChainLiteral {
        bottom: 40,
        slots_to_coefficients: &[46, 46],
        scale: 36,
        levels: 17,
        modular_reduction: 46,
        coefficients_to_slots: &[39, 39, 39],
        special: 47,
        special_count: 7,
    },
    bootstrap: BootstrapParams { raising_keys: 8, ..SECURE_128_V1.bootstrap },
    lut: LutParams { rotation_degree: 512, lwe_dimension: 16, ..SECURE_128_V1.lut },
    ..SECURE_128_V1
};

impl Preset {
    /// Every preset, the default first.
    pub fn all() -> impl Iterator<Item = &'static Preset> {
        (0..LITERALS.len()).map(checked)
    }

    /// The preset that a user names.
    pub fn by_name(name: &str) -> Result<&'static Preset, ParamsError> {
        find(name, |literal| literal.name)
    }

    /// The preset that a file names.
    pub fn by_stored_name(name: &str) -> Result<&'static Preset, ParamsError> {
        find(name, |literal| literal.stored_name)
    }

    /// The preset to use unless another is named.
    pub fn secure_default() -> &'static Preset {
        checked(0)
    }
}

fn find(name: &str, name_of: fn(&PresetLiteral) -> &'static str) -> Result<&'static Preset, ParamsError> {
    let names = |is_for_tests: bool| {
        let literals = LITERALS.iter().filter(|literal| literal.is_for_tests == is_for_tests);
        let mut names = Vec::from_iter(literals.map(|literal| literal.name));
        names.dedup();
        names.join(" or ")
    };
    LITERALS.iter().position(|literal| name_of(literal) == name).map(checked).ok_or_else(|| {
        let name = name.chars().take(64).collect();
        ParamsError::UnknownPreset { name, secure: names(false), for_tests: names(true) }
    })
}

/// The preset of one of [`LITERALS`], which is checked at its first use.
fn checked(index: usize) -> &'static Preset {
    static PRESETS: [OnceLock<Preset>; LITERALS.len()] = [const { OnceLock::new() }; LITERALS.len()];
    PRESETS[index].get_or_init(|| Preset::new(LITERALS[index]).expect("every named preset is valid"))
}
