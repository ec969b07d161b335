//! The presets against trial division, the security table and their pinned digests.

use hushloop_params::{Cost, KeyPurpose, KeySecurity, Preset, PresetLiteral, SecretKind};

fn presets() -> [&'static Preset; 4] {
    Vec::from_iter(Preset::all()).try_into().unwrap()
}

#[test]
fn released_presets_never_change() {
    let digests = presets().map(|preset| {
        let chain = preset.chain();
        let scales: Vec<u64> = (0..=preset.levels()).map(|level| chain.scale(level).to_bits()).collect();
        let (degree, keys) = (preset.degree(), preset.key_set());
        let text = format!("{degree} {:?} {scales:?} {:?} {keys:?}", chain.primes(), chain.digits());
        blake3::hash(text.as_bytes()).to_hex()[..16].to_string()
    });
    assert_eq!(digests, ["d180cfbfd9bd4cba", "38fd937ae8200531", "aa320548f6a47560", "7076de8afffc04da"]);
    let luts = presets().map(|preset| (preset.lut().rotation_degree, preset.lut().lwe_dimension));
    assert_eq!(luts, [(4096, 840), (4096, 840), (512, 16), (512, 16)]);
    let names = presets().map(Preset::stored_name);
    assert_eq!(names, ["secure-128-v2", "secure-128-v1", "insecure-test-v2", "insecure-test"]);
}

#[test]
fn a_preset_takes_only_its_own_files_and_those_of_the_one_that_it_replaces() {
    let taken = presets().map(|own| presets().map(|other| u8::from(own.takes(other))));
    assert_eq!(taken, [[1, 1, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 1]]);
    let [new, old, new_test, old_test] = presets();
    assert!(
        new.chain().primes() == old.chain().primes()
            && new_test.chain().primes() == old_test.chain().primes()
    );
    assert_eq!(
        [Preset::by_name("insecure-test"), Preset::by_stored_name("insecure-test")].map(Result::unwrap),
        [new_test, old_test]
    );
}

/// The multiple of the bottom prime is a sum of `h + 1` uniform terms, so its tail is the corner of a cube, less the corners that
/// overlap that one.
#[test]
fn a_bootstrap_fails_with_a_probability_under_two_to_the_minus_eighty() {
    for preset in presets() {
        let (terms, bound) =
            (preset.bootstrap().sparse_weight + 1, f64::from(preset.bootstrap().overflow_bound));
        let corner = |side: f64| (1..=terms).map(|term| side / term as f64).product::<f64>();
        // Waves can lie anywhere between two integers, and the series covers a little over `bound - 1` of those.
        let each = 2.0 * corner(terms as f64 / 2.0 - (bound - 1.0));
        assert!((each * preset.degree() as f64).log2() < -80.0, "{}", preset.name());
    }
}

#[test]
fn primes_are_distinct_primes_that_suit_the_ring() {
    for preset in presets() {
        let primes = preset.chain().primes();
        for (index, &prime) in primes.iter().enumerate() {
            assert!(prime < 1 << 50 && prime % (2 * preset.degree() as u64) == 1);
            assert!(!primes[..index].contains(&prime));
            let divides = |base: u64| prime.is_multiple_of(base - 1) || prime.is_multiple_of(base + 1);
            assert!(prime % 3 != 0 && !(6..=prime.isqrt() + 1).step_by(6).any(divides), "{prime}");
        }
    }
}

#[test]
fn a_product_lands_on_the_next_scale_and_scales_do_not_drift() {
    for preset in presets() {
        let chain = preset.chain();
        for level in 1..=preset.levels() {
            let prime = chain.primes()[chain.length_at(level) - 1] as f64;
            assert_eq!(chain.scale(level - 1), chain.scale(level) * chain.scale(level) / prime);
            assert!((chain.scale(level - 1) / chain.scale(preset.levels()) - 1.0).abs() < 1e-3);
        }
    }
}

#[test]
fn every_key_of_the_default_is_within_the_security_table() {
    let preset = Preset::secure_default();
    for key in preset.key_set() {
        let limit = if key.purpose == KeyPurpose::ToSubring { 77.0 } else { 1747.0 };
        assert!(preset.chain().bits(key.primes(preset.chain())) <= limit, "{key:?}");
    }
    let moduli: Vec<_> = preset.keys().iter().map(|key| (key.dimension, key.log_modulus)).collect();
    assert_eq!(moduli, [(65536, 1693), (16384, 70)]);
    let released = Preset::by_name("secure-128-v1").unwrap();
    assert!(released.is_secure() && released.keys()[1].log_modulus == 92);
    let moduli: Vec<_> =
        preset.lut_keys().iter().map(|key| (key.dimension, key.log_modulus, key.limit())).collect();
    assert_eq!(moduli, [(4096, 100, Some(106)), (2048, 50, Some(53)), (840, 28, Some(28))]);
    assert!(preset.is_secure());
    assert!(!Preset::by_name("insecure-test").unwrap().is_secure());
}

#[test]
fn the_table_refuses_what_it_does_not_cover() {
    let kind = SecretKind::UniformTernary;
    let edge = KeySecurity { dimension: 65536, log_modulus: 1747, kind, weight: None, noise: 3.2 };
    assert!(edge.is_secure());
    let binary = Preset::secure_default().lut_keys().remove(2);
    assert!(!KeySecurity { noise: 1000.0, ..binary }.is_secure());
    assert!(!KeySecurity { dimension: 838, ..binary }.is_secure());
    assert!(!KeySecurity { log_modulus: 1748, ..edge }.is_secure());
    assert!(!KeySecurity { noise: 1.0, ..edge }.is_secure());
    assert!(!KeySecurity { dimension: 512, log_modulus: 10, ..edge }.is_secure());
    assert!(!KeySecurity { kind: SecretKind::SparseTernary, weight: Some(32), ..edge }.is_secure());
}

#[test]
fn an_unknown_name_lists_the_known_ones() {
    let message = Preset::by_name("fast\u{1b}").unwrap_err().to_string();
    assert!(
        message
            .ends_with("use secure-128-v2 or secure-128-v1, or insecure-test for tests that need no secrecy")
    );
    assert!(Preset::all().all(|preset| message.contains(preset.name())) && !message.contains('\u{1b}'));
}

#[test]
fn costs_grow_with_the_level_and_memory_is_bounded() {
    let preset = Preset::secure_default();
    for op in [Cost::Rotation, Cost::Multiplication, Cost::PlainProduct, Cost::Bootstrap, Cost::BootstrapPair]
    {
        assert!((0..preset.levels()).all(|level| preset.seconds(op, level) < preset.seconds(op, level + 1)));
    }
    assert!(preset.evaluator_bytes() < 7 << 30, "{}", preset.evaluator_bytes());
}

#[test]
fn a_literal_that_breaks_a_rule_is_refused_with_that_rule() {
    type Change = fn(&mut PresetLiteral);
    let cases: [(Change, &str); 16] = [
        (|literal| literal.chain.levels = 19, "security table"),
        (|literal| literal.log_degree = 15, "security table"),
        (|literal| literal.bootstrap.sparse_weight = 30, "security table"),
        (|literal| literal.lut.lwe_deviation = 3.2, "security table"),
        (|literal| literal.bootstrap.sparse_copies = 8, "security table"),
        (|literal| literal.bootstrap.raising_keys = 12, "powers of two"),
        (|literal| literal.log_degree = 64, "degree"),
        (|literal| literal.chain.special = 60, "20 to 50 bits"),
        (|literal| literal.chain.scale = 20, "too few primes"),
        (|literal| literal.chain.special_count = 8, "special primes"),
        (|literal| literal.chain.slots_to_coefficients = &[50], "2 or 3 primes"),
        (|literal| literal.chain.coefficients_to_slots = &[], "needs a prime"),
        (|literal| literal.right_rotation_level = 18, "top level"),
        (|literal| literal.lut.lwe_dimension = 841, "even"),
        (|literal| literal.bootstrap.noise = f64::NAN, "positive"),
        (|literal| literal.costs.rotation = &[1.0], "one entry for each"),
    ];
    for (change, rule) in cases {
        let mut literal = *Preset::secure_default().literal();
        change(&mut literal);
        let message = Preset::new(literal).unwrap_err().to_string();
        assert!(message.contains(rule), "{message}");
    }
}
