//! Sums of products, base conversion and conjugation.

use std::sync::Arc;

use super::Prime;
use crate::program::{Entry, THREADS, TILE};
use crate::queue::Launch;
use crate::{Block, Turn};

/// One side of a product, modulo one prime.
#[derive(Clone, Copy)]
pub enum Operand<'a> {
    /// The same centred residue everywhere.
    Constant(f64),
    /// A limb, which repeats if it is short, rotated to the left by this many pairs of values.
    Limb(&'a Block, usize),
}

impl Operand<'_> {
    fn words(self) -> [u64; 2] {
        match self {
            Self::Constant(residue) => [residue.to_bits(), 0],
            Self::Limb(block, rotation) => {
                let mask = block.length() as u64 / 2 - 1;
                [block.address(), mask << 32 | rotation as u64 & mask]
            }
        }
    }
}

/// Several sums of products modulo several primes, gathered for one launch.
pub struct SumsOfProducts {
    launch: Launch,
    /// What the launch reads and writes for each prime.
    values_per_prime: usize,
}

impl SumsOfProducts {
    /// Each sum has `length` values, and as many terms as its entry of `counts`. For [`Traffic`](crate::Traffic),
    /// `operand_values` is the total length of the distinct operands modulo one prime.
    pub fn new(length: usize, counts: impl ExactSizeIterator<Item = usize>, operand_values: usize) -> Self {
        let sums = counts.len();
        let mut header = vec![length as u64 / 2, sums as u64, 0];
        counts.for_each(|count| header.push(header[header.len() - 1] + count as u64));
        let launch = Launch::new(Entry::SumProducts, length.div_ceil(TILE) * sums, header);
        Self { launch, values_per_prime: sums * length + operand_values }
    }

    /// Adds the work modulo one prime: a target for each sum, and the terms of all sums in turn.
    pub fn add<'a>(
        &mut self,
        prime: &Prime,
        targets: impl Iterator<Item = &'a Block>,
        terms: impl Iterator<Item = [Operand<'a>; 2]>,
    ) {
        self.launch.record(prime.field());
        self.launch.extend(targets.map(Block::address));
        self.launch.extend(terms.flatten().flat_map(Operand::words));
        self.launch.values += self.values_per_prime;
    }
}

/// Exact base conversions, gathered so that neighbours of one length share a launch.
#[derive(Default)]
pub struct Conversions(Vec<(usize, Launch)>);

impl Conversions {
    /// Adds the conversion of the least integer that is `Σ share_i·Q/q_i` modulo `Q = Π q_i`. Each target comes with
    /// its prime, and with `-Q` and then every `Q/q_i` as centred residues modulo that prime.
    ///
    /// There are at most [`MOST_SHARES`](crate::program::MOST_SHARES) shares, and their primes sum to at most 2^53.
    pub fn add<'a>(
        &mut self,
        shares: &[(&Block, &Prime)],
        targets: impl ExactSizeIterator<Item = (&'a Block, &'a Prime, &'a [f64])>,
    ) {
        let length = shares[0].0.length();
        if self.0.last().is_none_or(|(last, _)| *last != length) {
            let groups = length.div_ceil(2 * THREADS);
            self.0.push((length, Launch::new(Entry::ConvertBase, groups, [length as u64 / 2])));
        }
        let (_, launch) = self.0.last_mut().expect("there is a launch of this length");
        launch.record([shares.len() as u64, targets.len() as u64]);
        launch.values += length * (shares.len() + targets.len());
        for (share, prime) in shares {
            launch.extend([share.address(), prime.field()[1]]);
        }
        for (target, prime, constants) in targets {
            launch.extend([target.address()].into_iter().chain(prime.field()));
            launch.extend(constants.iter().map(|constant| constant.to_bits()));
        }
    }
}

impl Turn<'_> {
    /// Computes the sums into their targets.
    pub fn sum_products(&mut self, sums: SumsOfProducts) {
        self.queue.launch(sums.launch);
    }

    /// Computes the conversions into their targets, as coefficients.
    pub fn convert_bases(&mut self, conversions: Conversions) {
        conversions.0.into_iter().for_each(|(_, launch)| self.queue.launch(launch));
    }

    /// Copies each limb with the two values of every pair exchanged, which is the automorphism `X -> 1/X`.
    pub fn conjugate(&mut self, limbs: &[Arc<Block>]) -> Vec<Block> {
        let longest = limbs.iter().map(|limb| limb.length()).max().unwrap_or(0);
        let mut launch = Launch::new(Entry::Conjugate, longest.div_ceil(2 * THREADS), []);
        let conjugate = |source: &Arc<Block>| {
            let target = self.block(source.length());
            launch.record([source.length() as u64 / 2, source.address(), target.address()]);
            launch.values += 2 * source.length();
            target
        };
        let targets = limbs.iter().map(conjugate).collect();
        self.queue.launch(launch);
        targets
    }
}
