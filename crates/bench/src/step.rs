//! One step of a job, by stage and by kernel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hushloop_ckks::device::{Device, DeviceError};
use hushloop_ckks::{Context, SecretKey};
use hushloop_graph::Product;
use hushloop_plan::{PROMPT_LEVEL, Plan, Prompting};
use hushloop_ring::Ring;
use hushloop_ring::profile::{self, Kind, Rehearsal, Shape, Tally};
use hushloop_runtime::{EncryptedRun, Event};
use hushloop_tfhe::{Evaluators, LutEvaluator};
use serde::Serialize;

/// A kernel's least time is that of the quickest of this many rounds, each at least this long.
const ROUNDS: usize = 20;
const ROUND: Duration = Duration::from_micros(500);

/// The step of a plan that is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimedStep {
    /// The prefill, with all its passes.
    First,
    /// The last generated step, on a cache of fresh encryptions.
    Last,
}

/// What [`step`] measured.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StepReport {
    /// The encrypted tokens of the job's prompt, padding included.
    pub prompt_tokens: usize,
    /// Whether that prompt was padded.
    pub padded: bool,
    /// The positions that the step attended to.
    pub context: usize,
    /// Its wall time.
    pub seconds: f64,
    /// Those that end a lookup are included.
    pub bootstraps: u64,
    /// The values that went through tables.
    pub lookups: u64,
    /// In the order of their first work.
    pub stages: Vec<StageTime>,
    /// The slowest first. Empty on a device.
    pub kernels: Vec<KernelTime>,
}

/// One part of the model, over all layers.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct StageTime {
    /// What it does.
    pub name: &'static str,
    /// Its wall time.
    pub seconds: f64,
    /// The part of that which went into bootstraps and lookups.
    pub bootstrap_seconds: f64,
    /// How many it took.
    pub bootstraps: u64,
}

/// All calls of one kernel. Times are summed over the threads.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct KernelTime {
    /// What it does.
    pub name: &'static str,
    /// How often it ran.
    pub calls: u64,
    /// As they ran.
    pub core_seconds: f64,
    /// Had each call been as quick as one of its size that is repeated alone, on operands in the caches.
    pub floor_core_seconds: f64,
}

/// Makes keys, and runs one step of `plan` on encrypted zeros. A step's time does not depend on
/// its data. The secret stays in `host`, and the step runs in `context`. `progress` gets the share that is done.
pub fn step(
    plan: &Arc<Plan>,
    timed: TimedStep,
    host: &Arc<Context>,
    context: &Arc<Context>,
    progress: &mut dyn FnMut(f64),
) -> Result<StepReport, DeviceError> {
    let secret = SecretKey::generate(host);
    let tables = plan.uses_tables().then(|| LutEvaluator::with_fresh_keys_in(&secret, context));
    let evaluators = Evaluators { ckks: secret.evaluator_in(context), tables };
    let zeros = secret.encrypt(&[], PROMPT_LEVEL);
    let prompt = plan.request_pieces().into_iter().map(|pieces| vec![zeros.clone(); pieces]).collect();
    let mut run = EncryptedRun::new(plan.clone(), &evaluators, prompt);
    let (step, end) = match timed {
        TimedStep::First => {
            let choosing = plan.passes().iter().position(|pass| pass.product != Product::Cache);
            (0, choosing.expect("a step ends with a token") + 1)
        }
        TimedStep::Last => {
            run.skip_to_last_step(&|level| secret.encrypt(&[], level).expand(context));
            (plan.steps().len() - 1, plan.passes().len())
        }
    };
    // Time counts for a stage only if the device has caught up at its end.
    let finish = || context.device().map_or(Ok(()), Device::finish);
    finish()?;

    // A run reports its progress after each instruction.
    let mut instructions = Vec::new();
    for index in run.passes_done()..end {
        let schedule = plan.schedule(index, 0);
        instructions.extend(
            schedule
                .instructions()
                .map(|(own, node)| (node.stage.kind.name(), schedule.barrier_width(own, node))),
        );
    }
    let (mut instructions, skipped) = (instructions.into_iter(), plan.share_before(run.passes_done()));
    let (mut stages, mut last) = (Vec::<StageTime>::new(), Instant::now());
    let (mut totals, start) = ((0, 0), last);
    let mut on_event = |event| {
        finish()?;
        match event {
            Event::Progress(share) => {
                let (name, bootstraps) = instructions.next().expect("the run follows its schedule");
                let known = stages.iter().position(|stage| stage.name == name);
                stages.extend(known.is_none().then(|| StageTime { name, ..StageTime::default() }));
                let at = known.unwrap_or(stages.len() - 1);
                let seconds = std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
                stages[at].seconds += seconds;
                stages[at].bootstraps += bootstraps as u64;
                stages[at].bootstrap_seconds += if bootstraps > 0 { seconds } else { 0.0 };
                progress((share - skipped) / (plan.share_before(end) - skipped));
            }
            Event::Token { bootstraps, lookups, .. } => totals = (bootstraps, lookups),
        }
        Ok::<_, DeviceError>(())
    };
    let mut outcome = Ok(());
    let tallies = profile::record(|| {
        while outcome.is_ok() && run.passes_done() < end {
            outcome = run.advance(&mut on_event);
        }
    });
    outcome.map(|()| StepReport {
        seconds: start.elapsed().as_secs_f64(),
        prompt_tokens: plan.prompt_tokens(),
        padded: matches!(plan.prompting(), Prompting::Ids { is_padded: true, .. }),
        context: plan.steps()[step].context,
        bootstraps: totals.0,
        lookups: totals.1,
        stages,
        kernels: if context.device().is_some() { Vec::new() } else { kernels(context.ring(), &tallies) },
    })
}

fn kernels(ring: &Ring, tallies: &[Tally]) -> Vec<KernelTime> {
    let (mut kernels, mut floors) = (BTreeMap::<Kind, KernelTime>::new(), BTreeMap::new());
    for &Tally { shape, calls, seconds } in tallies {
        let floor = *floors.entry(shape).or_insert_with(|| least_seconds(ring, shape));
        let kernel =
            kernels.entry(shape.kind).or_insert(KernelTime { name: shape.kind.name(), ..Default::default() });
        kernel.calls += calls;
        kernel.core_seconds += seconds;
        kernel.floor_core_seconds += calls as f64 * floor;
    }
    let mut kernels: Vec<KernelTime> = kernels.into_values().collect();
    kernels.sort_by(|a, b| b.core_seconds.total_cmp(&a.core_seconds));
    kernels
}

fn least_seconds(ring: &Ring, shape: Shape) -> f64 {
    let mut rehearsal = Rehearsal::new(ring, shape);
    let mut timed = |calls: u32| {
        let start = Instant::now();
        (0..calls).for_each(|_| rehearsal.run());
        start.elapsed()
    };
    let calls = (0..).map(|bits| 1 << bits).find(|&calls| timed(calls) >= ROUND).expect("a call takes time");
    (0..ROUNDS).map(|_| timed(calls).as_secs_f64() / f64::from(calls)).fold(f64::INFINITY, f64::min)
}
