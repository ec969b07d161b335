//! The program that every driver compiles, and the sizes that it is written for.

/// The threads of every work-group.
pub const THREADS: usize = 256;

/// The values that a work-group holds at once: eight for each thread.
pub(crate) const TILE: usize = 8 * THREADS;

/// The largest ring of a blind rotation. Its limb fills the 32 KiB of shared memory that OpenCL promises.
pub const ROTATION_DEGREE: usize = 4096;

/// The most products of two values up to 2^49 that a kernel sums before it reduces them.
const GROUP: usize = 8;

/// The most primes that one base conversion starts from.
pub const MOST_SHARES: usize = 9;

/// A kernel of the program. Each takes the tape, and the 32-bit index of the word at which its arguments start.
#[derive(Clone, Copy)]
pub enum Entry {
    /// One pass of the number-theoretic transform (NTT).
    Forward,
    /// One pass of its inverse.
    Inverse,
    /// Sums of pointwise products.
    SumProducts,
    /// Exact base conversion.
    ConvertBase,
    /// The automorphism `X -> 1/X`.
    Conjugate,
    /// Uniform residues from ChaCha20.
    ExpandSeed,
    /// The slots of a diagonal, from the weights of a matrix.
    GatherDiagonal,
    /// One pass of the transform from slots to coefficients.
    EncodeSlots,
    /// The low and high digits of coefficients.
    SplitDigits,
    /// The first half of a blind rotation's step.
    RotationDigits,
    /// Its second half, the external product.
    RotationProduct,
}

impl Entry {
    /// The kernels' names in the source, in the order of the variants.
    pub const NAMES: [&str; 11] = [
        "forward",
        "inverse",
        "sum_products",
        "convert_base",
        "conjugate",
        "expand_seed",
        "gather_diagonal",
        "encode_slots",
        "split_digits",
        "rotation_digits",
        "rotation_product",
    ];
}

/// The one source of all kernels, which is both OpenCL C and CUDA C++.
pub fn source() -> String {
    let constants = [
        ("THREADS", THREADS),
        ("TILE_BITS", TILE.ilog2() as usize),
        ("ROTATION_DEGREE", ROTATION_DEGREE),
        ("GROUP", GROUP),
        ("MOST_SHARES", MOST_SHARES),
    ];
    let files = [
        include_str!("kernels/dialect.cl"),
        include_str!("kernels/field.cl"),
        include_str!("kernels/transform.cl"),
        include_str!("kernels/pointwise.cl"),
        include_str!("kernels/sampling.cl"),
        include_str!("kernels/encoding.cl"),
        include_str!("kernels/rotation.cl"),
    ];
    constants.map(|(name, value)| format!("#define {name} {value}\n")).concat() + &files.concat()
}
