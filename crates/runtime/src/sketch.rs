//! The linear map from a one-hot vector and its squares to its [`Sketch`].

use hushloop_graph::{Shuffle, sum_rotations};
use hushloop_params::Sketch;

/// The rotate-and-sum that folds a lane's slots to the length of a sketch.
pub(crate) fn folding(sketch: Sketch) -> Vec<isize> {
    sum_rotations(sketch.length() as isize, sketch.steps)
}

/// Its inputs are the `pieces` of a one-hot vector, and then their squares.
pub(crate) fn sketching(sketch: Sketch, pieces: usize) -> Shuffle {
    let slots = sketch.length() * sketch.steps;
    let weight = move |input: usize, m: usize, slot: usize| {
        let id = input % pieces * slots + (slot + m * sketch.buckets) % slots;
        sketch.weights(slot / sketch.buckets % 4, id)[input / pieces]
    };
    Shuffle { step: sketch.buckets, count: 4, weight: Box::new(weight), sums: folding(sketch) }
}
