//! One prime: exact scalar arithmetic, and the twiddles of its number-theoretic transform (NTT).

use crate::buffer::Buffer;

pub(crate) struct Modulus {
    pub value: u64,
    /// Entries `h..2h` join two transforms of length `h`: entry `h + 2j` is `ψ^(5^j)` for a primitive
    /// `4h`-th root `ψ`, and the entry after it is the inverse.
    pub twiddles: Buffer,
}

impl Modulus {
    pub fn new(value: u64, degree: usize) -> Self {
        let order = 2 * degree;
        assert!(value < 1 << 50 && value % order as u64 == 1, "{value} does not suit degree {degree}");
        let mut modulus = Self { value, twiddles: Buffer::new(degree, false) };
        let root = (2..)
            .map(|base| modulus.power(base, value / order as u64))
            .find(|&root| modulus.power(root, degree as u64) == value - 1)
            .expect("half of all residues give a primitive root");
        let powers: Vec<u64> =
            std::iter::successors(Some(1), |&x| Some(modulus.multiply(x, root))).take(order).collect();

        modulus.twiddles[0] = 0.0;
        for half in (0..degree.ilog2()).map(|bit| 1 << bit) {
            let mut exponent = order / (4 * half);
            for index in 0..half {
                modulus.twiddles[half + index] = modulus.centre(powers[exponent]);
                exponent = (order - exponent) * if index % 2 == 0 { 1 } else { 5 } % order;
            }
        }
        modulus
    }

    pub fn multiply(&self, a: u64, b: u64) -> u64 {
        (u128::from(a) * u128::from(b) % u128::from(self.value)) as u64
    }

    pub fn product(&self, factors: impl IntoIterator<Item = u64>) -> u64 {
        factors.into_iter().fold(1, |product, factor| self.multiply(product, factor))
    }

    fn power(&self, base: u64, exponent: u64) -> u64 {
        (0..=exponent.ilog2()).rev().fold(1, |x, bit| {
            let square = self.multiply(x, x);
            if exponent >> bit & 1 == 1 { self.multiply(square, base) } else { square }
        })
    }

    /// The inverse of `a`, or 0 if there is none.
    pub fn invert(&self, a: u64) -> u64 {
        self.power(a, self.value - 2)
    }

    /// What an inverse NTT of `length` values multiplies by, for the coefficients to come out times `factor`.
    pub fn over_length(&self, factor: u64, length: usize) -> f64 {
        self.centre(self.multiply(factor, self.value - self.value / length as u64))
    }

    /// Maps a residue in `[0, q)` to `(-q/2, q/2)`.
    pub fn centre(&self, residue: u64) -> f64 {
        (residue as i64 - if residue > self.value / 2 { self.value as i64 } else { 0 }) as f64
    }

    /// Maps a residue in `(-q, q)` to `[0, q)`.
    pub fn canonical(&self, residue: f64) -> u64 {
        let signed = residue as i64;
        (signed + (signed >> 63 & self.value as i64)) as u64
    }

    /// The bits of a stored residue.
    pub fn bits(&self) -> usize {
        self.value.ilog2() as usize + 1
    }
}
