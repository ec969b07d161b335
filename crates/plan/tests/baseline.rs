//! The law against the counts that the paper prints.

use hushloop_model::Config;
use hushloop_nn::shape_of;
use hushloop_plan::{Baseline, BaselineStep, Settings};

/// The first `optimizations` of dead work, packing and the cache.
fn with(optimizations: usize) -> Settings {
    let [dead_work, packing, cache] = [0, 1, 2].map(|index| index < optimizations);
    Settings { dead_work, packing, cache, ..Settings::default() }
}

/// Both steps of a job of two tokens.
fn counts(shape: &str, prompt: usize, settings: Settings) -> [u64; 2] {
    let baseline = Baseline::of(&shape_of(&Config::shape(shape).unwrap()));
    [0, 1].map(|index| baseline.bootstraps(BaselineStep { prompt, new_tokens: 2, index }, settings))
}

#[test]
fn table_2_and_the_cached_steps() {
    for (shape, plain, cached) in [
        ("nanogpt", [3_716, 3_814], 436),
        ("gpt2", [11_461, 11_751], 1_072),
        ("llama-3-8b", [90_779, 93_085], 4_260),
    ] {
        assert_eq!(counts(shape, 32, with(0)), plain, "{shape}");
        assert_eq!(counts(shape, 32, with(3))[1], cached, "{shape}");
    }
}

#[test]
fn table_4_for_every_model_and_optimization() {
    for (shape, expected) in [
        ("nanogpt", [3_814, 3_766, 742, 436]),
        ("gpt2", [11_751, 10_023, 2_535, 1_072]),
        ("llama-3-8b", [93_085, 62_365, 19_357, 4_260]),
        ("mistral-7b", [93_060, 62_340, 19_332, 4_235]),
        ("qwen3-8b", [101_483, 66_923, 18_539, 4_434]),
        ("llama-3-70b", [439_333, 275_493, 91_173, 15_668]),
        ("qwen2.5-72b", [439_343, 275_503, 91_183, 15_678]),
    ] {
        assert_eq!([0, 1, 2, 3].map(|count| counts(shape, 32, with(count))[1]), expected, "{shape}");
    }
}

#[test]
fn table_8_across_ciphertext_boundaries() {
    for (prompt, expected) in [
        (16, [1_107, 1_157]),
        (30, [1_779, 1_829]),
        (31, [3_620, 3_717]),
        (33, [3_812, 3_910]),
        (62, [6_596, 6_694]),
        (63, [10_021, 10_166]),
        (64, [10_165, 10_311]),
    ] {
        assert_eq!(counts("nanogpt", prompt, with(0)), expected, "{prompt}");
    }
}

#[test]
fn packed_prompt_steps_at_two_group_widths() {
    assert_eq!([32, 40, 48, 64].map(|prompt| counts("nanogpt", prompt, with(2))[0]), [387, 740, 740, 740]);
    let halved = Settings { group_width: Some(32), ..with(2) };
    assert_eq!([40, 48].map(|prompt| counts("nanogpt", prompt, halved)[0]), [788, 788]);
}
