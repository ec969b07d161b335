//! The presets against trial division, the security table and their pinned digests.

use hushloop_params::{Chain, Cost, KeyPurpose, KeySecurity, Preset, SecretKind};

fn presets() -> [&'static Preset; 2] {
    Preset::NAMES.map(|name| Preset::by_name(name).unwrap())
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
    assert_eq!(digests, ["38fd937ae8200531", "7076de8afffc04da"]);
    let tables = presets().map(|preset| (preset.tables().rotation_degree, preset.tables().lwe_dimension));
    assert_eq!(tables, [(4096, 840), (512, 16)]);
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
            let prime = chain.primes()[Chain::BASE + level - 1] as f64;
            assert_eq!(chain.scale(level - 1), chain.scale(level) * chain.scale(level) / prime);
            assert!((chain.scale(level - 1) / chain.scale(preset.levels()) - 1.0).abs() < 1e-3);
        }
    }
}

#[test]
fn every_key_of_the_default_is_within_the_security_table() {
    let preset = Preset::secure_default();
    for key in preset.key_set() {
        let limit = if key.purpose == KeyPurpose::ToSparse { 349.0 } else { 1747.0 };
        assert!(preset.chain().bits(key.primes(preset.chain())) <= limit, "{key:?}");
    }
    let moduli: Vec<_> = preset.keys().iter().map(|key| (key.dimension, key.log_modulus)).collect();
    assert_eq!(moduli, [(65536, 1693), (65536, 92)]);
    let moduli: Vec<_> =
        preset.table_keys().iter().map(|key| (key.dimension, key.log_modulus, key.limit())).collect();
    assert_eq!(moduli, [(4096, 100, Some(106)), (2048, 50, Some(53)), (840, 28, Some(28))]);
    assert!(preset.is_secure());
    assert!(!Preset::by_name("insecure-test").unwrap().is_secure());
}

#[test]
fn the_table_refuses_what_it_does_not_cover() {
    let kind = SecretKind::UniformTernary;
    let edge = KeySecurity { dimension: 65536, log_modulus: 1747, kind, weight: None, noise: 3.2 };
    assert!(edge.is_secure());
    let binary = Preset::secure_default().table_keys().remove(2);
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
    assert!(Preset::NAMES.iter().all(|name| message.contains(name)) && !message.contains('\u{1b}'));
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
