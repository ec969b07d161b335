//! The one check that turns a literal into a preset.
//!
//! It covers what the code relies on, and security. It cannot tell whether the sizes give the noise that the
//! literal states: that has to be measured.

use crate::chain::MOST_CONVERTED_PRIMES;
use crate::{BootstrapParams, Chain, ChainLiteral, CostTable, LutParams, ParamsError, Preset, PresetLiteral};

/// The kernels hold a residue in an `f64`, and need the three bits that this leaves.
const MOST_PRIME_BITS: u32 = 50;

/// The result of a check. Its error is the rule that is broken.
type Checked = Result<(), &'static str>;

impl Preset {
    /// Checks `literal`, and finds its primes.
    pub fn new(literal: PresetLiteral) -> Result<Self, ParamsError> {
        let checked = || {
            require((10..=17).contains(&literal.log_degree), "the ring's degree must be from 2^10 to 2^17")?;
            check_chain(&literal.chain)?;
            check_bootstrap(&literal.bootstrap)?;
            check_raising(&literal)?;
            check_lut(&literal.lut, 1 << literal.log_degree)?;
            check_costs(&literal.costs)?;
            let chain = Chain::new(&literal).ok_or("too few primes of some size suit the ring's degree")?;
            let preset = Self { literal, chain };
            check_keys(&preset).map(|()| preset)
        };
        checked().map_err(|rule| ParamsError::InvalidLiteral { name: literal.name, rule })
    }
}

fn require(holds: bool, rule: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(rule) }
}

fn are_positive(values: &[f64]) -> bool {
    values.iter().all(|&value| value.is_finite() && value > 0.0)
}

fn check_chain(chain: &ChainLiteral) -> Checked {
    let single = [chain.bottom, chain.scale, chain.modular_reduction, chain.special];
    let mut sizes = single.iter().chain(chain.slots_to_coefficients).chain(chain.coefficients_to_slots);
    require(sizes.all(|bits| (20..=MOST_PRIME_BITS).contains(bits)), "a prime must have 20 to 50 bits")?;
    // The prime of a level can lie a little above the scale.
    require(chain.scale < MOST_PRIME_BITS, "the scale must have fewer than 50 bits")?;
    // Files hold a level in one byte.
    require((1..=255).contains(&chain.levels), "there must be 1 to 255 levels")?;
    require(matches!(chain.slots_to_coefficients.len(), 2 | 3), "slots-to-coefficients takes 2 or 3 primes")?;
    // Raising the modulus uses two special primes. One ModDown divides by all of them and by up to two more.
    let special_counts = 2..=MOST_CONVERTED_PRIMES - 2;
    require(special_counts.contains(&chain.special_count), "there must be 2 to 7 special primes")?;
    // One special prime alone switches a ciphertext at the bottom prime to the sparse secret and back.
    require(chain.special >= chain.bottom, "a special prime must be no smaller than the bottom prime")
}

fn check_bootstrap(bootstrap: &BootstrapParams) -> Checked {
    let &BootstrapParams { sparse_weight, overflow_bound, .. } = bootstrap;
    let is_even_weight = (2..=256).contains(&sparse_weight) && sparse_weight.is_multiple_of(2);
    require(is_even_weight, "the sparse secret's weight must be even, from 2 to 256")?;
    let bounds = 1..=sparse_weight as i32 / 2 + 1;
    require(bounds.contains(&overflow_bound), "the overflow bound must be from 1 to half the weight plus 1")?;
    require((2..=8).contains(&bootstrap.series_depth), "the cosine's series must have depth 2 to 8")?;
    require((1..=8).contains(&bootstrap.double_angles), "there must be 1 to 8 double angles")?;
    let are_sound = are_positive(&[bootstrap.message_ratio, bootstrap.noise]);
    require(are_sound, "a bootstrap's message ratio and noise must be positive")
}

fn check_raising(literal: &PresetLiteral) -> Checked {
    let BootstrapParams { sparse_copies, raising_keys, .. } = literal.bootstrap;
    let are_sizes = [sparse_copies, raising_keys].iter().all(|size| size.is_power_of_two() && *size <= 64);
    let leave_a_stage = are_sizes && 4 * sparse_copies * raising_keys <= 1 << literal.log_degree;
    require(leave_a_stage, "the sparse secret's copies and the raising keys must be small powers of two")?;
    // Raising the modulus uses one special prime for its keys, and one for each of its stages.
    require(sparse_copies == 1 || literal.chain.special_count > 2, "a sparse subring takes 3 special primes")
}

fn check_lut(lut: &LutParams, degree: usize) -> Checked {
    let is_subring = lut.rotation_degree.is_power_of_two() && (128..=degree).contains(&lut.rotation_degree);
    require(is_subring, "the blind rotation's degree must be a power of two from 128 to the ring's degree")?;
    // A blind rotation takes the secret's bits two at a time.
    let is_even = lut.lwe_dimension > 0 && lut.lwe_dimension.is_multiple_of(2);
    require(is_even, "the LWE dimension must be even and positive")?;
    let fit_a_word = lut.lwe_bits <= 30 && (1..=lut.lwe_bits).contains(&lut.switch_bits);
    require(fit_a_word, "the LWE modulus must have at most 30 bits, of which the key switch keeps some")?;
    require(
        are_positive(&[lut.lwe_deviation, lut.prescale]),
        "the LWE noise and the prescale must be positive",
    )
}

fn check_costs(costs: &CostTable) -> Checked {
    let ascend = matches!(costs.levels, [0, _, ..]) && costs.levels.is_sorted_by(|a, b| a < b);
    require(ascend, "costs must be measured at two or more levels, ascending from 0")?;
    let rows =
        [costs.rotation, costs.multiplication, costs.plain_product, costs.bootstrap, costs.bootstrap_pair];
    let are_whole = rows.iter().all(|row| row.len() == costs.levels.len());
    require(are_whole, "each row of costs must have one entry for each measured level")?;
    let sizes = [costs.degree as f64, costs.blind_rotation_size as f64, costs.periodic_speedup];
    let seconds = [costs.blind_rotation_seconds, costs.scheme_switch_seconds];
    require(are_positive(&[&rows.concat()[..], &sizes, &seconds].concat()), "every cost must be positive")
}

fn check_keys(preset: &Preset) -> Checked {
    let stages = 1..=preset.raising_stages().1.stride.ilog2() as usize;
    let has_stages = stages.contains(&preset.chain().coefficients_to_slots().len());
    require(has_stages, "coefficients-to-slots needs a prime, and each of its stages a radix of 2 or more")?;
    let chain = preset.chain();
    let digits_fit = chain.digits().iter().all(|digit| chain.bits(digit.clone()) <= chain.most_digit_bits());
    require(digits_fit, "the product of the special primes must exceed every other prime by 6 bits")?;
    require(preset.right_rotation_level() <= preset.levels(), "right rotations cannot exceed the top level")?;
    let is_admitted = preset.literal().is_for_tests || preset.is_secure();
    require(is_admitted, "a key exceeds the security table; use a larger ring or fewer primes")
}
