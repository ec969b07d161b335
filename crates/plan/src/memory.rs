//! The memory that a job's ciphertexts take.

use hushloop_circuit::Layout;
use hushloop_circuit::graph::Op;
use hushloop_params::Preset;

use crate::passes::Job;
use crate::{PROMPT_LEVEL, Schedule};

/// The cache at its fullest, and the request.
pub(crate) fn resting_bytes(job: &Job) -> u64 {
    let (transformer, prefix) = (job.transformer, job.transformer.prefix());
    let graph = transformer.graph(&job.choosing(prefix));
    let stored = graph.nodes().iter().filter_map(|node| match node.op {
        Op::Store { depth, .. } => Some(job.preset.ciphertext_bytes(depth)),
        _ => None,
    });
    let blocks = written_blocks(transformer.layout(), prefix, job.context);
    stored.sum::<u64>() * blocks as u64 + request_bytes(job)
}

/// The most that a pass holds at once.
pub(crate) fn working_bytes(preset: &Preset, schedule: &Schedule) -> u64 {
    let (mut sizes, mut held, mut peak) = (vec![0; schedule.values()], 0, 0);
    for (instruction, node) in schedule.instructions() {
        // The powers of a series, or one block's rotations and weights.
        let scratch = match &node.op {
            Op::Series(series) => 2 * series.coefficients().len().isqrt() + series.depth(),
            Op::Mix { pairing, .. } => 2 * pairing.pairs().len().min(pairing.layout.places()),
            _ => node.inputs.len(),
        };
        sizes[node.outputs.clone()].fill(preset.ciphertext_bytes(instruction.level - node.op.depth()));
        held += sizes[node.outputs.clone()].iter().sum::<u64>();
        peak = peak.max(held + scratch as u64 * preset.ciphertext_bytes(instruction.level));
        held -= instruction.frees.iter().map(|&value| sizes[value]).sum::<u64>();
    }
    peak
}

pub(crate) fn written_blocks(layout: Layout, prefix: usize, context: usize) -> usize {
    context.div_ceil(layout.places()) - prefix / layout.places()
}

/// A prompt's ciphertexts are seeded, so half as large.
pub(crate) fn request_bytes(job: &Job) -> u64 {
    let noise = if job.transformer.samples() { job.context + 1 - job.prompt_end } else { 0 };
    let tokens = job.prompt_end - job.transformer.prefix() + noise;
    let pieces = job.transformer.layout().pieces(job.transformer.config().vocabulary);
    (tokens * pieces) as u64 * job.preset.ciphertext_bytes(PROMPT_LEVEL) / 2
}
