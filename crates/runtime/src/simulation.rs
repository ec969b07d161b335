//! A job on clear slots.

use std::collections::BTreeMap;
use std::sync::Arc;

use hushloop_graph::State;
use hushloop_plan::Plan;

use crate::ClearRequest;
use crate::executor::{Event, Executor};
use crate::simulator::{Simulator, Slots};
use crate::violation::RangeViolation;

/// The KV cache that one simulated turn leaves for the next.
#[derive(Default)]
pub struct SimulatedCache(BTreeMap<State, Arc<Slots>>);

/// Runs `plan` on a clear prompt. The same input always gives the same result.
///
/// `noise` holds each step's sampling noise if the plan samples. Returns each step's first range violation and, if
/// that one is too slight, the first that fails a range check. They change nothing in the events, which show what a
/// client would see.
pub fn simulate<E>(
    plan: &Plan,
    prompt: &[u32],
    noise: &[Vec<f64>],
    on_event: &mut dyn FnMut(Event<Vec<f64>>) -> Result<(), E>,
) -> Result<Vec<RangeViolation>, E> {
    simulate_lane(plan, 0, prompt, prompt.len(), noise, on_event)
}

/// The same for one [lane](Plan::lanes), whose `prompt` is padded as in a request and has this true `length`.
pub fn simulate_lane<E>(
    plan: &Plan,
    lane: usize,
    prompt: &[u32],
    length: usize,
    noise: &[Vec<f64>],
    on_event: &mut dyn FnMut(Event<Vec<f64>>) -> Result<(), E>,
) -> Result<Vec<RangeViolation>, E> {
    let request = ClearRequest { lane, prompt, length, noise, history: &[] };
    simulate_turn(plan, request, &mut SimulatedCache::default(), on_event)
}

/// The same for any request. A follow-up goes on from `cache`, and every job leaves its own there.
///
/// A lane belongs to one part, so its events count the progress and the work of that part alone.
pub fn simulate_turn<E>(
    plan: &Plan,
    request: ClearRequest,
    cache: &mut SimulatedCache,
    on_event: &mut dyn FnMut(Event<Vec<f64>>) -> Result<(), E>,
) -> Result<Vec<RangeViolation>, E> {
    let steps = if plan.circuit().samples() { plan.steps().len() } else { 0 };
    let shape = [request.prompt.len(), request.noise.len()];
    assert_eq!(shape, [plan.prompt_tokens(), steps], "the plan is for another request");
    let mut executor = Executor::new(plan, Simulator::of(plan, request));
    executor.memory.stored = std::mem::take(&mut cache.0);
    executor.finish_part(on_event)?;
    cache.0 = executor.final_cache();
    let unpadded = |violation: RangeViolation| RangeViolation {
        position: plan.padding(request.lane).unpadded(violation.position),
        ..violation
    };
    Ok(executor.backend.violations.named.into_iter().map(unpadded).collect())
}
