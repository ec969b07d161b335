//! Ciphertexts: the working form, and the seeded form in which a request travels.

use std::fmt;
use std::io::{self, Read, Write};

use hushloop_ring::Poly;

use crate::Context;
use crate::pair::Pair;
use crate::rlwe::Sample;

/// An encrypted vector. Clones share their memory.
#[derive(Clone)]
pub struct Ciphertext {
    pub(crate) pair: Pair,
    level: usize,
}

impl Ciphertext {
    /// `pair` must have exactly the primes of some level.
    pub(crate) fn new(context: &Context, pair: Pair) -> Self {
        Self { level: context.level_of(pair[0].basis()), pair }
    }

    /// How many more products it can take before a bootstrap.
    pub fn level(&self) -> usize {
        self.level
    }

    /// Its body and its mask.
    pub fn parts(&self) -> &[Poly; 2] {
        &self.pair
    }

    /// Writes the level and the residues.
    pub fn write_to(&self, context: &Context, writer: &mut dyn Write) -> io::Result<()> {
        writer.write_all(&[self.level() as u8])?;
        self.pair.iter().try_for_each(|part| context.ring.write(part, writer))
    }

    /// Reads what [`Self::write_to`] wrote, and no further.
    pub fn read_from(context: &Context, reader: &mut dyn Read) -> io::Result<Self> {
        let basis = read_basis(context, reader)?;
        Ok(Self::new(context, [context.ring.read(&basis, reader)?, context.ring.read(&basis, reader)?]))
    }
}

/// Reads a level, and gives its primes.
fn read_basis(context: &Context, reader: &mut dyn Read) -> io::Result<Vec<usize>> {
    let mut level = [0];
    reader.read_exact(&mut level)?;
    let level = usize::from(level[0]);
    if level > context.preset().levels() {
        let message = format!("a ciphertext claims level {level}, which its preset does not have");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(context.basis(level))
}

/// A fresh ciphertext whose uniform half is given by a seed, which halves its size.
#[derive(Clone)]
pub struct SeededCiphertext {
    sample: Sample,
    level: usize,
}

impl SeededCiphertext {
    pub(crate) fn new(context: &Context, sample: Sample) -> Self {
        Self { level: context.level_of(sample.body.basis()), sample }
    }

    /// The level at which it was encrypted.
    pub fn level(&self) -> usize {
        self.level
    }

    /// The form to compute on.
    pub fn expand(&self, context: &Context) -> Ciphertext {
        Ciphertext::new(context, self.sample.expand(&context.ring))
    }

    /// Writes the level, the seed and the residues.
    pub fn write_to(&self, context: &Context, writer: &mut dyn Write) -> io::Result<()> {
        writer.write_all(&[self.level() as u8])?;
        self.sample.write_to(&context.ring, writer)
    }

    /// Reads what [`Self::write_to`] wrote, and no further.
    pub fn read_from(context: &Context, reader: &mut dyn Read) -> io::Result<Self> {
        Sample::read_from(&context.ring, &read_basis(context, reader)?, reader)
            .map(|sample| Self::new(context, sample))
    }
}

impl fmt::Debug for Ciphertext {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Ciphertext").field("level", &self.level()).finish()
    }
}

impl fmt::Debug for SeededCiphertext {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SeededCiphertext").field("level", &self.level()).finish()
    }
}
