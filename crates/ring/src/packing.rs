//! Polynomials as bytes: limb after limb, each residue in `[0, q)` in as many bits as `q` has, least
//! significant bit first.

use std::io::{self, Read, Write};

use rayon::prelude::*;

use crate::buffer::Buffer;
use crate::{Poly, Ring};

impl Ring {
    /// The bytes that [`Ring::write`] writes for a polynomial with these primes.
    pub fn packed_bytes(&self, basis: &[usize]) -> usize {
        basis.iter().map(|&prime| self.modulus(prime).bits() * self.degree() / 8).sum()
    }

    /// Writes the residues of a polynomial, but not its basis.
    pub fn write(&self, poly: &Poly, writer: &mut dyn Write) -> io::Result<()> {
        let poly = self.fetch(poly).map_err(io::Error::other)?;
        let packed: Vec<_> = poly.basis.par_iter().map(|&prime| self.pack(poly.limb(prime), prime)).collect();
        packed.iter().try_for_each(|bytes| writer.write_all(bytes))
    }

    /// Reads what [`Ring::write`] wrote, and no further.
    pub fn read(&self, basis: &[usize], reader: &mut dyn Read) -> io::Result<Poly> {
        let mut packed = Vec::new();
        for &prime in basis {
            // A limb's buffer has room for the bytes, and for the last word to reach beyond them.
            let mut buffer = self.buffer(self.degree());
            reader.read_exact(&mut bytemuck::cast_slice_mut(&mut buffer)[..self.packed_bytes(&[prime])])?;
            packed.push((prime, buffer));
        }
        let limbs: Option<Vec<Buffer>> = packed
            .into_par_iter()
            .map(|(prime, bytes)| self.unpack(bytemuck::cast_slice(&bytes), prime))
            .collect();
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, "a residue exceeds its prime");
        Ok(self.place(&Poly::new(basis, limbs.ok_or_else(damaged)?)))
    }

    fn pack(&self, limb: &[f64], prime: usize) -> Vec<u8> {
        let (modulus, length) = (self.modulus(prime), self.packed_bytes(&[prime]));
        let mut bytes = vec![0; length + 8];
        let (mut written, mut pending, mut pending_bits) = (0, 0, 0);
        for &residue in limb.iter().cycle().take(self.degree()) {
            pending |= modulus.canonical(residue) << pending_bits;
            pending_bits += modulus.bits();
            bytes[written..][..8].copy_from_slice(&pending.to_le_bytes());
            written += pending_bits / 8;
            pending >>= pending_bits / 8 * 8;
            pending_bits %= 8;
        }
        bytes.truncate(length);
        bytes
    }

    fn unpack(&self, bytes: &[u8], prime: usize) -> Option<Buffer> {
        let modulus = self.modulus(prime);
        let bits = modulus.bits();
        let mut limb = self.buffer(self.degree());
        let mut largest = 0;
        for (index, out) in limb.iter_mut().enumerate() {
            let word = u64::from_le_bytes(*bytes[index * bits / 8..].first_chunk()?);
            let residue = word >> (index * bits % 8) & ((1 << bits) - 1);
            largest = residue.max(largest);
            *out = modulus.centre(residue);
        }
        (largest < modulus.value).then_some(limb)
    }
}
