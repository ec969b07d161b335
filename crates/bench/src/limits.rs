//! The magnitudes that ciphertexts and lookup tables can hold.

/// The mask that takes a value out of its slots is rounded, which adds noise to larger inputs. Results keep to it too.
pub(crate) const LARGEST: f64 = 65536.0;
/// Results that all lie under this would be hardly more than a ciphertext's noise.
pub(crate) const SMALLEST: f64 = 1e-6;
/// A cell of a narrower range would be under the noise of a fresh encryption.
pub(crate) const NARROWEST: f64 = 1e-4;
/// The largest quotient of the ends of a range beside a pole. An input reaches its table with an error of at most
/// 2^-31 of the range's width, so this leaves the lower end seven bits.
pub(crate) const WIDEST_RATIO: f64 = (1 << 24) as f64;
