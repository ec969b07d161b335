//! The embeddings of a block from the bits of its ids, as [`TokenTable`] describes.

use hushloop_ckks::Ciphertext;
use hushloop_graph::TokenTable;
use rayon::prelude::*;

use super::Encrypted;

impl Encrypted<'_> {
    pub(super) fn embed(&self, table: &TokenTable, bits: &[&Ciphertext]) -> Ciphertext {
        let (evaluator, lanes, [low, middle, _]) = (self.evaluator, self.lanes.0, table.digits());
        let level = bits[0].level() - table.depth();
        let of_digit = |bits: &[&Ciphertext], above: usize| -> Vec<Vec<Ciphertext>> {
            let start = level + above + bits.len().next_power_of_two().ilog2() as usize;
            let values = |bit: Ciphertext| {
                vec![evaluator.add_constant(&evaluator.multiply_integer(&bit, -1), 1.0), bit]
            };
            bits.iter().map(|bit| values(evaluator.lower(bit, start))).collect()
        };
        // The two values of the low digit's top bit share a complex indicator, and their embeddings a plaintext vector.
        let mut low_bits = of_digit(&bits[..low], 3);
        low_bits[low - 1] = vec![evaluator.join_conjugated(&low_bits[low - 1][0], &low_bits[low - 1][1])];
        let lows = self.indicators(&low_bits, level + 3);
        let middles = self.indicators(&of_digit(&bits[low..low + middle], 2), level + 2);
        let highs = self.indicators(&of_digit(&bits[low + middle..], 1), level + 1);

        let of_high = |first: usize| {
            let weight = |middle: usize, own: usize, slot: usize| {
                let id = first + (middle << low) + own;
                [id, id + lows.len()].map(|id| table.weight(id, slot / lanes) / 2.0)
            };
            let count = (table.weights.columns - first).div_ceil(1 << low).min(middles.len());
            let sums = evaluator.combinations(&lows, count, table.period * lanes, &weight);
            self.sum_of_products(&Vec::from_iter(middles.iter().zip(&sums)), &[])
        };
        let sums = Vec::from_iter((0..table.weights.columns).step_by(1 << (low + middle)).map(of_high));
        evaluator.twice_real_part(&self.sum_of_products(&Vec::from_iter(highs.iter().zip(&sums)), &[]))
    }

    /// Every product of one vector from each list, at `level`. The first list's index changes fastest.
    fn indicators(&self, lists: &[Vec<Ciphertext>], level: usize) -> Vec<Ciphertext> {
        let evaluator = self.evaluator;
        if let [only] = lists {
            return only.iter().map(|x| evaluator.lower(x, level)).collect();
        }
        let (low, high) = lists.split_at(lists.len() / 2);
        let [low, high] = [low, high].map(|lists| self.indicators(lists, level + 1));
        let pairs = Vec::from_iter(high.iter().flat_map(|high| low.iter().map(move |low| (low, high))));
        pairs.par_iter().map(|&pair| evaluator.sum_of_products(&[pair], &[])).collect()
    }
}
