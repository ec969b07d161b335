//! Spreads the entries of the request's id vector over the stripes of their tokens.

use std::sync::Arc;

use hushloop_graph::{Graph, ID_STRIDE, Op, Plaintext, Shuffle, Value, sum_rotations};

use super::packing::PackingLayout;

/// For each block and each of `entries`, which must rise: a vector with that entry of each token in all its stripe.
pub(crate) fn spread_entries(
    g: &mut Graph,
    blocks: &[PackingLayout],
    prompt_start: usize,
    entries: &[usize],
) -> Vec<Vec<Value>> {
    // A stripe that is shorter than a token's entries takes them in several runs.
    let width = ID_STRIDE.min(blocks[0].layout.period());
    let runs = Vec::from_iter(entries.chunk_by(|a, b| a / width == b / width));
    let mut gathered = Vec::new();
    for &block in blocks {
        gathered.extend(gather(g, block, prompt_start, width, runs.iter().map(|run| run[0] / width * width)));
    }
    let gathered = g.bootstrap_candidate(&gathered, 1);

    let of_block = |gathered: &[Value]| {
        let mut spread = Vec::new();
        for (&(mut x), run) in gathered.iter().zip(&runs) {
            let mut turned = 0;
            for entry in run.iter().map(|entry| entry % width) {
                if entry > turned {
                    (x, turned) = (g.apply(Op::Rotate((entry - turned) as isize), &[x]), entry);
                }
                let last_slots = Plaintext::mask(1.0, move |slot| slot % width == width - 1);
                spread.push(g.apply(Op::MultiplyPlaintext(last_slots, sum_rotations(1, width)), &[x]));
            }
        }
        spread
    };
    gathered.chunks(runs.len()).map(of_block).collect()
}

/// For each of `firsts`: a vector in which each stripe repeats the `width` entries of its token that begin there.
///
/// The vectors are rotated to the right by `width - 1`. That is cheap at this low level, and leaves only rotations to
/// the left for afterwards.
fn gather(
    g: &mut Graph,
    block: PackingLayout,
    prompt_start: usize,
    width: usize,
    firsts: impl Iterator<Item = usize>,
) -> Vec<Value> {
    let (slots, own) = (
        block.layout.slots,
        (block.first - prompt_start) * ID_STRIDE..(block.end - prompt_start) * ID_STRIDE,
    );
    let (period, pieces) =
        (own.len().next_power_of_two().min(slots), own.start / slots..own.end.div_ceil(slots));
    let replicate = |piece: usize| {
        let (mut x, own) = (g.apply(Op::Ids { piece }, &[]), own.clone());
        if period < slots {
            let mask = Plaintext::mask(1.0, move |slot| own.contains(&(piece * slots + slot)));
            x = g.apply(Op::MultiplyPlaintext(mask, sum_rotations(period as isize, slots / period)), &[x]);
        }
        g.apply(Op::Rotate(1 - width as isize), &[x])
    };
    let inputs: Vec<Value> = pieces.clone().map(replicate).collect();
    let shuffle = |first: usize| {
        let weight = move |input: usize, m: usize, slot: usize| {
            let slot = (slot + slots + 1 - width) & (slots - 1);
            let Some(position) = block.position(slot) else { return 0.0 };
            let source = (position - prompt_start) * ID_STRIDE + first + (slot & (width - 1));
            let is_brought = (slot + m * width).wrapping_sub(source) & (period - 1) == 0;
            f64::from(is_brought && source / slots == pieces.start + input)
        };
        Shuffle { step: width, count: period / width, weight: Box::new(weight), sums: Vec::new() }
    };
    firsts.map(|first| g.apply(Op::Shuffle(Arc::new(shuffle(first))), &inputs)).collect()
}
