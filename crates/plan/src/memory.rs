//! The memory that the ciphertexts of one pass take.

use hushloop_graph::Op;
use hushloop_params::Preset;

use crate::Schedule;

/// The most that a pass holds at once.
pub(crate) fn working_bytes(preset: &Preset, schedule: &Schedule) -> u64 {
    let (mut sizes, mut held, mut peak) = (vec![0; schedule.values()], 0, 0);
    for (instruction, node) in schedule.instructions() {
        // The powers of a series, or one block's rotations and weights.
        let scratch = match &node.op {
            Op::Series(series) => 2 * series.coefficients().len().isqrt() + series.depth(),
            Op::Mix { pairing, .. } => 2 * pairing.pairs().len().min(pairing.layout.tokens_per_block()),
            Op::Embed(table) => (1 << table.digits()[0]) / 2 + (2 << table.digits()[1]),
            _ => node.inputs.len(),
        };
        sizes[node.outputs.clone()].fill(preset.ciphertext_bytes(instruction.level - node.op.depth()));
        held += sizes[node.outputs.clone()].iter().sum::<u64>();
        peak = peak.max(held + scratch as u64 * preset.ciphertext_bytes(instruction.level));
        held -= instruction.frees.iter().map(|&value| sizes[value]).sum::<u64>();
    }
    peak
}
