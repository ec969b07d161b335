//! Pools the sums of all blocks of a pass in one vector, so that they share the bootstraps and the series of an inverse.
//!
//! A norm or a softmax has one sum for many slots. Each block's sums are masked down to one slot each, and the blocks are
//! rotated into one another's gaps. The results take the same way back.

use std::sync::Arc;

use hushloop_graph::{Graph, Layout, Op, Owners, Plaintext, Source, Value, sum_rotations};

/// The sets of slots that are summed. Each has one slot in every `stride` of a stretch as long as a stripe.
#[derive(Clone)]
pub(crate) struct Pool {
    layout: Layout,
    stride: usize,
    /// Where in a stripe the last slots of its sets begin.
    last: usize,
    /// For each block, the set that a slot belongs to.
    owners: Arc<[Owners]>,
}

impl Pool {
    /// The sets of `owners` have the given `stride` and end at slot `last` of a stripe, or within a stride after it.
    pub fn new(layout: Layout, stride: usize, last: usize, owners: Vec<Owners>) -> Self {
        assert!(owners.len() * stride <= layout.period(), "the blocks fit one another's gaps");
        Self { layout, stride, last, owners: owners.into() }
    }

    /// `slope` times the sums of squares over each block's `vectors`, all in one vector.
    pub fn sums_of_squares(&self, g: &mut Graph, vectors: &[Vec<Value>], slope: f64) -> Value {
        let mut pooled = None;
        for (block, vectors) in vectors.iter().enumerate().rev() {
            let mut terms = vec![self.in_first_slots(g, block, vectors, slope)];
            terms.extend(pooled.map(|later| g.apply(Op::Rotate(-(self.stride as isize)), &[later])));
            pooled = Some(g.sum(&terms));
        }
        let pooled = self.to_last_slots(g, pooled.expect("there is a block"));
        g.attribute(pooled, Source::Pooled { first: self.last, stride: self.stride });
        pooled
    }

    /// The sums of squares of one block, in every slot of their sets and without pooling.
    pub fn own_sums_of_squares(&self, g: &mut Graph, block: usize, vectors: &[Value]) -> Value {
        let sums = self.in_first_slots(g, block, vectors, 1.0);
        let moved = self.to_last_slots(g, sums);
        g.apply(Op::RotateAndSum(self.rotations()), &[moved])
    }

    /// The set whose sum a slot of the pooled vector holds. They are numbered block after block.
    pub fn owners(&self) -> Owners {
        let (pool, count) = (self.clone(), self.owners.iter().map(Owners::count).sum());
        Owners::new(count, move |slot| {
            let (slots, period) = (pool.layout.slots, pool.layout.period());
            let block = (slot + period - pool.last) % period / pool.stride;
            let own = pool.owners.get(block)?.of((slot + slots - block * pool.stride) % slots)?;
            Some(own + pool.owners[..block].iter().map(Owners::count).sum::<usize>())
        })
    }

    /// For each block, `factor` times its values of a pooled vector, in every slot of their sets.
    pub fn spread(&self, g: &mut Graph, mut pooled: Value, factor: f64) -> Vec<Value> {
        let of_block = |block: usize| {
            if block > 0 {
                pooled = g.apply(Op::Rotate(self.stride as isize), &[pooled]);
            }
            let own = g.apply(
                Op::MultiplyPlaintext(self.mask(block, self.last, factor), self.rotations()),
                &[pooled],
            );
            g.attribute(own, Source::Block(block));
            own
        };
        (0..self.owners.len()).map(of_block).collect()
    }

    fn in_first_slots(&self, g: &mut Graph, block: usize, vectors: &[Value], slope: f64) -> Value {
        let sums =
            g.apply(Op::Products(self.rotations()), &Vec::from_iter(vectors.iter().flat_map(|&x| [x, x])));
        g.multiply_plaintext(sums, self.mask(block, self.last + self.stride, slope))
    }

    /// A rotate-and-sum moves to the left, so a value must start from the last slot of its set to fill them all.
    fn to_last_slots(&self, g: &mut Graph, x: Value) -> Value {
        g.apply(Op::Rotate(self.stride as isize - self.layout.period() as isize), &[x])
    }

    fn rotations(&self) -> Vec<isize> {
        sum_rotations(self.stride as isize, self.layout.period() / self.stride)
    }

    /// `value` in the one slot of each of a block's sets that lies within a stride of slot `start` of a stripe.
    fn mask(&self, block: usize, start: usize, value: f64) -> Plaintext {
        let (owners, period, stride) = (self.owners[block].clone(), self.layout.period(), self.stride);
        Plaintext::mask(value, move |slot| {
            slot.wrapping_sub(start) % period < stride && owners.of(slot).is_some()
        })
    }
}
