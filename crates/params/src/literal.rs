//! The plain numbers from which a preset is made. Nothing here is checked or derived.

/// Everything that tells one preset from another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PresetLiteral {
    /// The name that users give and see.
    pub name: &'static str,
    /// The name under which files record the preset. No other preset has it.
    pub stored_name: &'static str,
    /// The stored name of an earlier preset that differs only in its evaluation keys. Whoever takes this preset's files takes
    /// that one's too.
    pub replaces: Option<&'static str>,
    /// Whether the preset is meant for tests that need no secrecy. Every other preset must meet the table for
    /// 128-bit security.
    pub is_for_tests: bool,
    /// The binary logarithm of the ring's degree `N`.
    pub log_degree: u32,
    /// The sizes of the primes.
    pub chain: ChainLiteral,
    /// The highest level at which right rotations have keys of their own. Above it they are composed of left ones.
    pub right_rotation_level: usize,
    /// The most memory that a matrix product spends on rotated copies of its inputs, in limbs (one polynomial
    /// modulo one prime). It must also cover the working space of a bootstrap.
    pub working_limbs: usize,
    /// The shape and the noise of a bootstrap.
    pub bootstrap: BootstrapParams,
    /// The TFHE side, which evaluates lookup tables.
    pub lut: LutParams,
    /// The timings from which plans are made.
    pub costs: CostTable,
}

/// The sizes, in bits, of the primes of a [`Chain`](crate::Chain), from the bottom up. None may exceed 50.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChainLiteral {
    /// The bottom prime `q_0`, from which a bootstrap raises the modulus.
    pub bottom: u32,
    /// The two or three primes that the three stages of slots-to-coefficients spend. The last two are also the
    /// modulus of the ring in which lookup tables are evaluated.
    pub slots_to_coefficients: &'static [u32],
    /// The scale `Δ` of a ciphertext, and so the prime of each usable level.
    pub scale: u32,
    /// The number of usable levels, `L`.
    pub levels: usize,
    /// A full-size prime of the modular reduction (EvalMod). [`BootstrapParams`] decides how many there are.
    pub modular_reduction: u32,
    /// One prime for each stage of coefficients-to-slots after those that raise the modulus, which borrow special primes.
    pub coefficients_to_slots: &'static [u32],
    /// A special prime. Their product `P` divides the noise of a key switch.
    pub special: u32,
    /// The number of special primes, from 2 to 7. More of them make fewer digits, and so smaller keys.
    pub special_count: usize,
}

/// The shape and the noise of a bootstrap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BootstrapParams {
    /// The Hamming weight `h` of the sparse secret under which the modulus is raised. It is even.
    pub sparse_weight: usize,
    /// The ring's degree over that of the subring in which the sparse secret lies. So many slots share each of the
    /// secret's values, and coefficients-to-slots mixes those without any key.
    pub sparse_copies: usize,
    /// The keys that lead back from the sparse secret. Coefficients-to-slots mixes that many slots on the way.
    pub raising_keys: usize,
    /// `K`: the modular reduction removes fewer than this many multiples of the bottom prime from a coefficient.
    /// The multiple is a rounded sum of `h + 1` terms that are uniform in [-1/2, 1/2].
    pub overflow_bound: i32,
    /// The depth of the series for the cosine, which has `2^series_depth` coefficients.
    pub series_depth: usize,
    /// The number `r` of double-angle steps that follow the series.
    pub double_angles: usize,
    /// The bottom prime over the scale of a message that is being bootstrapped. The sine's cubic error falls with
    /// the square of this ratio, while noise grows with it.
    pub message_ratio: f64,
    /// The root-mean-square error that a bootstrap adds to a slot, as
    /// `cargo run --release -p hushloop-ckks --example costs` measures it.
    pub noise: f64,
}

/// The three secrets that the evaluation of a lookup table (LUT) passes through, besides that of CKKS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LutParams {
    /// The degree of the ring of a blind rotation, and so the number of cells that one rotation chooses among.
    pub rotation_degree: usize,
    /// The length of the binary LWE secret under which an index is read. It is even.
    pub lwe_dimension: usize,
    /// The binary logarithm of the modulus under the binary secret.
    pub lwe_bits: u32,
    /// The standard deviation of the noise under the binary secret.
    pub lwe_deviation: f64,
    /// How many leading bits of each coefficient the key switch to the binary secret keeps.
    pub switch_bits: u32,
    /// The pre-bootstrap scale of a table's largest value, on its way back to CKKS.
    pub prescale: f64,
}

/// Timings on one thread of a reference machine. They are scaled to the rings of the preset that uses them.
///
/// Each row of milliseconds has one entry for each of `levels`. Costs between those levels are interpolated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CostTable {
    /// The ring degree at which the timings were taken.
    pub degree: usize,
    /// The levels at which they were taken, ascending from 0.
    pub levels: &'static [usize],
    /// Milliseconds for [`Cost::Rotation`](crate::Cost::Rotation).
    pub rotation: &'static [f64],
    /// Milliseconds for [`Cost::Multiplication`](crate::Cost::Multiplication).
    pub multiplication: &'static [f64],
    /// Milliseconds for [`Cost::PlainProduct`](crate::Cost::PlainProduct).
    pub plain_product: &'static [f64],
    /// How many times cheaper [`Cost::PeriodicProduct`](crate::Cost::PeriodicProduct) is than that.
    pub periodic_speedup: f64,
    /// Milliseconds for [`Cost::Bootstrap`](crate::Cost::Bootstrap).
    pub bootstrap: &'static [f64],
    /// Milliseconds for [`Cost::BootstrapPair`](crate::Cost::BootstrapPair).
    pub bootstrap_pair: &'static [f64],
    /// Seconds for one value's index, blind rotation and trace, when six values share each pass over the key.
    pub blind_rotation_seconds: f64,
    /// The rotation degree times the LWE dimension at which that was measured.
    pub blind_rotation_size: usize,
    /// Seconds to take one value out of its slots, and to put its result back into coefficients.
    pub scheme_switch_seconds: f64,
}
