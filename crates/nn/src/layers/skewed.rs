//! Attention between whole blocks, as products of encrypted matrices, with almost no rotate-and-sum.
//!
//! The method follows [Jiang, Kim, Lauter and Song](https://eprint.iacr.org/2018/1041). Cut each of a block's `T` stripes
//! into `T` *cells*, so that a block is a square matrix with a row for each position. To *skew* it is to move its column `p`
//! up by `p` rows. The scores `S[t, k]` of query `t` and key `t + k`, and the weighted values `O`, are then
//!
//! ```text
//! S[t, k] = Σ_m Q[t, k + m] · skewed K[t - m, k + m]
//! O[t, p] = Σ_m W[t, p + m] · skewed V[t + m, p]
//! ```
//!
//! Every factor is a rotation of a whole vector. A rotation carries cells over into the next stripe, so `m` runs from `1 - T`
//! to `T - 1`, and a mask on the keys or values removes what was carried over. Those `2T - 1` masked rotations of a block
//! are most of the work, and serve all blocks of queries in the pass. The other factor rotates by baby and giant steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use hushloop_graph::{Graph, Layout, Op, Pair, Pairing, Plaintext, Shuffle, Value, sum_rotations};

/// The products between a stored block and the result of [`mix`].
pub(crate) const VALUE_DEPTH: usize = 3;

/// The shape of a block as a square matrix of cells.
#[derive(Clone, Copy)]
struct Square {
    /// `T`.
    side: isize,
    /// The slots of a cell.
    cell: isize,
    /// The baby steps. Term `m` has the giant step `g` and the baby step `b` for which `m + T = g·babies + b`.
    babies: isize,
}

/// A block's factor in one term, and that term's baby step.
type Factor = (usize, Value);

impl Square {
    fn new(layout: Layout, giants: usize) -> Self {
        let side = layout.tokens_per_block();
        Self {
            side: side as isize,
            cell: (layout.period() / side) as isize,
            babies: (2 * side / giants) as isize,
        }
    }

    fn rotate(self, g: &mut Graph, x: Value, cells: isize) -> Value {
        g.apply(Op::Rotate(cells * self.cell), &[x])
    }

    fn baby_steps(self, g: &mut Graph, x: Value) -> Vec<Value> {
        let mut steps = vec![x];
        for _ in 1..self.babies {
            steps.push(self.rotate(g, steps[steps.len() - 1], 1));
        }
        steps
    }

    /// For each giant step, the factors of a stored `block`. `term(m, b)` gives the rotation of the skewed block in cells,
    /// and the first of the `T - |m|` cells of each stripe that its mask keeps.
    fn factors(
        self,
        g: &mut Graph,
        block: Value,
        term: impl Fn(isize, isize) -> (isize, isize),
    ) -> Vec<Vec<Factor>> {
        let Self { side, cell, babies } = self;
        let column = move |slot: usize| slot as isize / cell % side;
        let weight = Box::new(move |_, m: usize, slot: usize| f64::from(column(slot) == m as isize));
        let skew = Shuffle { step: (side * cell) as usize, count: side as usize, weight, sums: Vec::new() };
        let mut known = BTreeMap::from([(0, g.apply(Op::Shuffle(Arc::new(skew)), &[block]))]);

        let mut factors = vec![Vec::new(); (2 * side / babies) as usize];
        for m in 1 - side..side {
            let (giant, baby) = ((m + side) / babies, (m + side) % babies);
            let (cells, first) = term(m, baby);
            let rotated = self.rotation(g, &mut known, cells);
            let mask =
                Plaintext::mask(1.0, move |slot| (column(slot) - first).rem_euclid(side) < side - m.abs());
            factors[giant as usize].push((baby as usize, g.multiply_plaintext(rotated, mask)));
        }
        factors
    }

    /// A rotation by so many cells, from the `known` one that takes the fewest key switches.
    fn rotation(self, g: &mut Graph, known: &mut BTreeMap<isize, Value>, cells: isize) -> Value {
        let all = self.side * self.side;
        let cells = cells.rem_euclid(all);
        // A run of ones takes two keys, one to each side.
        let switches = |step: isize| ((3 * step) ^ step).count_ones();
        let ways = known
            .iter()
            .flat_map(|(&from, &x)| [0, all].map(|turn| ((cells - from).rem_euclid(all) - turn, x)));
        let (step, x) =
            ways.min_by_key(|&(step, _)| (switches(step.abs()), step < 0)).expect("the block is known");
        *known.entry(cells).or_insert_with(|| self.rotate(g, x, step))
    }

    /// For each giant step, the sum over its baby steps.
    fn products(self, g: &mut Graph, baby_steps: &[Value], factors: &[Vec<Factor>]) -> Vec<Value> {
        let of_giant = |factors: &Vec<Factor>| {
            let pairs = Vec::from_iter(factors.iter().flat_map(|&(baby, factor)| [baby_steps[baby], factor]));
            g.apply(Op::Products(Vec::new()), &pairs)
        };
        factors.iter().map(of_giant).collect()
    }

    /// The whole sum by Horner's rule. It lies one stripe to the left of its place.
    fn giant_steps(self, g: &mut Graph, sums: &[Value]) -> Value {
        let (&last, earlier) = sums.split_last().expect("there is a giant step");
        earlier.iter().rfold(last, |later, &sum| {
            let later = self.rotate(g, later, self.babies);
            g.sum(&[sum, later])
        })
    }
}

/// Each block of the cache that any of the `pairings` reads. With it come the numbers of those pairings, and where each has
/// it among its blocks.
fn readers(pairings: &[Arc<Pairing>]) -> BTreeMap<usize, Vec<(usize, usize)>> {
    let mut readers = BTreeMap::<_, Vec<_>>::new();
    for (number, pairing) in pairings.iter().enumerate() {
        for (place, &block) in pairing.skewed_blocks().iter().enumerate() {
            readers.entry(block).or_default().push((number, place));
        }
    }
    readers
}

/// `value` in the first slots of each cell `k` of each stripe that `keeps` accepts with offset `k` of `block`. The mask
/// lies `before` stripes to the left.
fn cell_mask(
    pairing: &Arc<Pairing>,
    block: usize,
    before: usize,
    value: f64,
    keeps: fn(&Pairing, Pair, usize) -> bool,
) -> Plaintext {
    let pairing = pairing.clone();
    Plaintext::written_by(move |slots| {
        let side = pairing.layout.tokens_per_block();
        for (index, cell) in slots.chunks_exact_mut(pairing.layout.period() / side).enumerate() {
            if keeps(&pairing, Pair { block, offset: index % side }, (index / side + before) % side) {
                cell[..pairing.heads()].fill(value);
            }
        }
    })
}

/// For each block of `queries`, `slope` times its packed scores in each group. `keys` gives a block of the cache.
/// If a block has encrypted `masks`, one for each group, they multiply its scores.
pub(crate) fn scores(
    g: &mut Graph,
    pairings: &[Arc<Pairing>],
    queries: &[Value],
    slope: f64,
    masks: &[Vec<Value>],
    keys: impl Fn(&mut Graph, usize) -> Value,
) -> Vec<Vec<Value>> {
    let (layout, interleaved) = (pairings[0].layout, pairings[0].blocks_in_group());
    // The queries' baby steps serve every block of keys, so they take more of the rotations than the giant steps do.
    let (square, heads) = (Square::new(layout, 4), layout.heads as isize);
    let queries = Vec::from_iter(queries.iter().map(|&query| square.baby_steps(g, query)));
    let mut terms = Vec::from_iter(pairings.iter().map(|pairing| vec![Vec::new(); pairing.groups()]));
    for (block, readers) in readers(pairings) {
        let stored = keys(g, block);
        let factors = square.factors(g, stored, |m, baby| (baby - m * square.side, m.max(0) - baby));
        for (number, place) in readers {
            let sums = square.products(g, &queries[number], &factors);
            let mut sums = square.giant_steps(g, &sums);
            if interleaved > 1 {
                sums = g.apply(Op::RotateAndSum(sum_rotations(heads, interleaved)), &[sums]);
            }
            let (group, to_columns) =
                (place / interleaved, (place % interleaved) as isize * heads - square.cell);
            let causal = cell_mask(&pairings[number], block, 1, slope, Pairing::scores);
            let own = match masks[number].get(group) {
                Some(&hidden) => {
                    let hidden = g.apply(Op::Rotate(-to_columns), &[hidden]);
                    let both = g.multiply_plaintext(hidden, causal);
                    g.multiply(sums, both)
                }
                None => g.multiply_plaintext(sums, causal),
            };
            terms[number][group].push(g.apply(Op::Rotate(to_columns), &[own]));
        }
    }
    terms.iter().map(|groups| groups.iter().map(|terms| g.sum(terms)).collect()).collect()
}

/// For each block of queries, the values weighted by its packed `weights`. `values` gives a block of the cache.
pub(crate) fn mix(
    g: &mut Graph,
    pairings: &[Arc<Pairing>],
    weights: &[Vec<Value>],
    values: impl Fn(&mut Graph, usize) -> Value,
) -> Vec<Value> {
    let (layout, interleaved) = (pairings[0].layout, pairings[0].blocks_in_group());
    let (square, heads) = (Square::new(layout, 8), layout.heads as isize);
    let Square { side, cell, .. } = square;
    let mut totals: Vec<Vec<Value>> = vec![Vec::new(); pairings.len()];
    for (block, readers) in readers(pairings) {
        let stored = values(g, block);
        // The weights are unpacked one stripe to the left of their place, and the factors with them.
        let giant_cells = |m: isize, baby: isize| m + side - baby;
        let term = |m, baby| ((m + 2) * side - giant_cells(m, baby), giant_cells(m, baby) - m.min(0));
        let factors = square.factors(g, stored, term);
        for (number, place) in readers {
            let to_cells = Op::Rotate(cell - (place % interleaved) as isize * heads);
            let packed = g.apply(to_cells, &[weights[number][place / interleaved]]);
            let mask = cell_mask(&pairings[number], block, 1, 1.0, Pairing::attends);
            let own = g.apply(Op::MultiplyPlaintext(mask, sum_rotations(-heads, interleaved)), &[packed]);
            let baby_steps = square.baby_steps(g, own);
            let sums = square.products(g, &baby_steps, &factors);
            let earlier = &mut totals[number];
            *earlier = (0..sums.len())
                .map(|giant| {
                    g.sum(&Vec::from_iter(earlier.get(giant).into_iter().copied().chain([sums[giant]])))
                })
                .collect();
        }
    }
    let finish = |sums: &Vec<Value>| {
        let total = square.giant_steps(g, sums);
        square.rotate(g, total, -2 * side)
    };
    totals.iter().map(finish).collect()
}
