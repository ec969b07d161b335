//! The time of an instruction and the memory of a job, from the preset's cost table.

use hushloop_circuit::Layout;
use hushloop_circuit::graph::{Node, Op};
use hushloop_model::Config;
use hushloop_params::{Cost, Preset};

use crate::{Instruction, PROMPT_LEVEL};

/// A rescale with no key switch takes about this share of a product of ciphertexts.
const RESCALE_SHARE: f64 = 0.25;

/// The levels at which the cache is assumed to rest: the deepest exponential's, and a value's.
const KEY_LEVEL: usize = 11;
const VALUE_LEVEL: usize = 3;

/// Top-level ciphertexts in use at once: the powers of the deepest series and the values beside them.
const WORKING_CIPHERTEXTS: usize = 56;

/// The time of one instruction on one thread of the reference machine.
pub(crate) fn seconds(preset: &Preset, instruction: &Instruction, node: &Node) -> f64 {
    let level = instruction.level;
    let time = |cost: Cost, level: usize| preset.seconds(cost, level);
    let rotations = |count: usize, level: usize| count as f64 * time(Cost::Rotation, level);
    let rescale = RESCALE_SHARE * time(Cost::Multiplication, level);
    match &node.op {
        Op::Site(_) if instruction.bootstraps => {
            let vectors = node.inputs.len();
            (vectors / 2) as f64 * time(Cost::BootstrapPair, level)
                + (vectors % 2) as f64 * time(Cost::Bootstrap, level)
        }
        Op::Scale(_) => rescale,
        Op::AddPattern(_) => time(Cost::PlainProduct, level),
        Op::MultiplyPattern(_) => time(Cost::PlainProduct, level) + rescale,
        Op::Products(fold) => time(Cost::Multiplication, level) + rotations(fold.len(), level),
        Op::Rotate(_) => rotations(1, level),
        Op::Fold(steps) => rotations(steps.len(), level),
        Op::Series(series) => {
            // Baby and giant steps, at levels about halfway down.
            let products = 2.0 * (series.coefficients().len() as f64).sqrt() + series.depth() as f64;
            products * time(Cost::Multiplication, level - series.depth() / 2)
        }
        Op::Linear(map) => {
            let (inputs, outputs, diagonals) = (map.inputs(), map.outputs(), map.diagonals());
            let steps = 2 * (inputs * outputs * diagonals).isqrt() + outputs * map.gather().len();
            let products = (inputs * outputs * diagonals) as f64 * time(Cost::PlainProduct, level);
            products + rotations(steps, level) + rotations(map.spread().len(), level - map.depth())
        }
        Op::Token(_)
        | Op::Load { .. }
        | Op::Store { .. }
        | Op::Emit
        | Op::Site(_)
        | Op::Add
        | Op::Affine { .. } => 0.0,
    }
}

/// An upper estimate of the memory that a job's ciphertexts take. Keys and weights come on top.
///
/// It needs no calibration, so that a job which cannot fit is refused at once.
pub fn memory_bytes(
    config: &Config,
    preset: &Preset,
    prefix: usize,
    prompt_tokens: usize,
    new_tokens: usize,
) -> u64 {
    let layout = Layout::new(config, preset.slots());
    let blocks = (prefix + prompt_tokens + new_tokens).div_ceil(layout.block_positions());
    let pieces = layout.pieces(config.vocabulary);
    let ciphertexts =
        |count: usize, level: usize| count as u64 * preset.ciphertext_bytes(level.min(preset.levels()));
    // One layer's blocks are loaded beside the cache. A prompt's ciphertexts are seeded, so half as large.
    let cached = (config.layers + 2) * blocks;
    let working = WORKING_CIPHERTEXTS + 3 * pieces.max(layout.pieces(config.hidden));
    ciphertexts(cached, KEY_LEVEL)
        + ciphertexts(cached, VALUE_LEVEL)
        + ciphertexts(prompt_tokens * pieces, PROMPT_LEVEL) / 2
        + ciphertexts(working, preset.levels())
}
