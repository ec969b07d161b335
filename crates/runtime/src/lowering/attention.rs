//! Attention's scores and weighted values, a part at a time.
//!
//! Two neighbouring pairs form a *couple*. Their keys or values are the real and the imaginary part of one ciphertext, so
//! one product and one rotate-and-sum serve both. The real part is taken once, at the end of a part.

use std::ops::Range;

use hushloop_ckks::Ciphertext;
use hushloop_graph::{Node, Op, Pair, Pairing};

use super::Encrypted;
use crate::executor::{Block, Blocks};

/// Yields the rotated blocks of each couple in turn, or of a lone pair.
struct Rotations<'a> {
    backend: &'a Encrypted<'a>,
    period: usize,
    blocks: Blocks<'a, Ciphertext>,
    last: Option<(Vec<Pair>, Ciphertext)>,
}

impl Rotations<'_> {
    /// The first pair's block is the real part. The result has the level of `beside`.
    fn of(&mut self, pairs: &[Pair], beside: &Ciphertext) -> Ciphertext {
        let (backend, period) = (self.backend, self.period as isize);
        // The stripes from one pair to another, if they are of one block.
        let distance = |from: &Pair, to: &Pair| {
            (from.block == to.block).then(|| to.offset as isize - from.offset as isize)
        };
        let turned = |x: &Ciphertext, stripes: isize| backend.rotate(x, stripes * period);
        // Most couples are one rotation away from the one before.
        let moved =
            self.last.take().filter(|(last, _)| last.len() == pairs.len()).and_then(|(last, rotated)| {
                let stripes = distance(&last[0], &pairs[0])?;
                let is_alike = last.iter().zip(pairs).all(|(from, to)| distance(from, to) == Some(stripes));
                is_alike.then(|| turned(&rotated, stripes))
            });
        let rotated = moved.unwrap_or_else(|| {
            let alone = |pair: &Pair| turned(&self.block(pair.block, beside), pair.offset as isize);
            let first = alone(&pairs[0]);
            let Some(second) = pairs.get(1) else { return first };
            let second =
                distance(&pairs[0], second).map_or_else(|| alone(second), |stripes| turned(&first, stripes));
            backend.evaluator.join(&first, &second)
        });
        self.last.insert((pairs.to_vec(), rotated)).1.clone()
    }

    fn block(&self, index: usize, beside: &Ciphertext) -> Ciphertext {
        let Encrypted { evaluator, lanes, .. } = self.backend;
        match (self.blocks)(index) {
            Block::Stored(block) => evaluator.lower(&block, beside.level()),
            Block::Public(values) => {
                evaluator.add_values(&evaluator.multiply_integer(beside, 0), &lanes.interleave(vec![values]))
            }
        }
    }
}

impl Encrypted<'_> {
    /// What the pairs with these `numbers` add to a node of scores or of weighted values. For the second, `inputs`
    /// are only the groups in which they lie.
    pub fn part(
        &self,
        nodes: &[&Node],
        numbers: Range<usize>,
        inputs: &[&Ciphertext],
        blocks: Blocks<Ciphertext>,
    ) -> Ciphertext {
        let rotations = |pairing: &Pairing| Rotations {
            backend: self,
            period: pairing.layout.period(),
            blocks,
            last: None,
        };
        match &nodes[0].op {
            Op::Scores { pairing, slope, .. } => {
                self.scores(nodes, pairing, numbers, *slope, inputs, rotations(pairing))
            }
            Op::Mix { pairing, .. } => self.mix(nodes, pairing, numbers, inputs, rotations(pairing)),
            _ => unreachable!("no other node has parts"),
        }
    }

    /// A [mask](Pairing::mask) for all lanes.
    fn mask(&self, nodes: &[&Node], value: f64, keeps: impl Fn(&Pairing, usize) -> bool) -> Vec<f64> {
        let of_lane = |node: &&Node| match &node.op {
            Op::Scores { pairing, .. } | Op::Mix { pairing, .. } => {
                pairing.mask(value, |stripe| keeps(pairing, stripe))
            }
            _ => unreachable!("all lanes have the same kind of node"),
        };
        self.lanes.interleave(nodes.iter().map(of_lane).collect())
    }

    /// Packs by Horner's rule, from the last pair.
    fn scores(
        &self,
        nodes: &[&Node],
        pairing: &Pairing,
        numbers: Range<usize>,
        slope: f64,
        inputs: &[&Ciphertext],
        mut keys: Rotations,
    ) -> Ciphertext {
        let (evaluator, query, heads) = (self.evaluator, inputs[0], pairing.layout.heads as isize);
        let [first, last] =
            [numbers.start, numbers.end - 1].map(|number| pairing.group_and_column(number).1 as isize);
        let pairs = Vec::from_iter(pairing.pairs()[numbers].iter().rev().copied());
        let slope = if pairs.len() > 1 { slope / 2.0 } else { slope };
        let over_channels = self.lanes.steps(&pairing.over_channels());
        // The encrypted mask is packed, so it is turned back to meet each pair.
        let mut hidden = inputs.get(1).map(|mask| self.rotate(mask, -last * heads));
        let mut packed: Option<Ciphertext> = None;
        for couple in pairs.chunks(2) {
            let products = self.sum_of_products(&[(query, &keys.of(couple, query))], &[]);
            let mut sums = evaluator.rotate_and_sum(&products, &over_channels);
            for (index, &pair) in couple.iter().enumerate() {
                if index > 0 {
                    sums = evaluator.swap_parts(&sums);
                }
                let mask = self.mask(nodes, slope, |pairing, stripe| pairing.scores(pair, stripe));
                let own = match &mut hidden {
                    Some(hidden) => {
                        if packed.is_some() {
                            *hidden = self.rotate(hidden, heads);
                        }
                        self.sum_of_products(&[(&sums, &evaluator.multiply_values(hidden, &mask))], &[])
                    }
                    None => evaluator.multiply_values(&sums, &mask),
                };
                packed =
                    Some(self.sum([own].into_iter().chain(packed.map(|later| self.rotate(&later, heads)))));
            }
        }
        let packed = packed.expect("a part has a pair");
        self.rotate(&if pairs.len() > 1 { evaluator.twice_real_part(&packed) } else { packed }, first * heads)
    }

    /// A weight that the causal mask hides is zero already, so the pairs of a couple can share one mask.
    fn mix(
        &self,
        nodes: &[&Node],
        pairing: &Pairing,
        numbers: Range<usize>,
        groups: &[&Ciphertext],
        mut values: Rotations,
    ) -> Ciphertext {
        let (evaluator, to_channels) = (self.evaluator, pairing.to_channels());
        let (heads, is_complex) = (pairing.layout.heads as isize, pairing.group(0).len() > 1);
        let mut factors = Vec::new();
        for (group, &packed) in pairing.groups_of(&numbers).zip(groups) {
            let own = pairing.numbers(group);
            let own = own.start.max(numbers.start)..own.end.min(numbers.end);
            let mut packed = self.rotate(packed, -(pairing.group_and_column(own.start).1 as isize) * heads);
            if own.len() > 1 {
                packed = evaluator.join_conjugated(&packed, &self.rotate(&packed, -heads));
            }
            for (index, couple) in pairing.pairs()[own].chunks(2).enumerate() {
                if index > 0 {
                    packed = self.rotate(&packed, -2 * heads);
                }
                let weights = if pairing.masks_weights() {
                    let attends =
                        |pairing: &Pairing, stripe| couple.iter().any(|&pair| pairing.attends(pair, stripe));
                    self.masked(
                        &packed,
                        &self.mask(nodes, if is_complex { 0.5 } else { 1.0 }, attends),
                        &to_channels,
                    )
                } else {
                    evaluator.rotate_and_sum(&packed, &self.lanes.steps(&to_channels))
                };
                factors.push((values.of(couple, &weights), weights));
            }
        }
        let sum = self
            .sum_of_products(&Vec::from_iter(factors.iter().map(|(a, b)| (a, b))), &pairing.over_stripes());
        if is_complex { evaluator.twice_real_part(&sum) } else { sum }
    }
}
