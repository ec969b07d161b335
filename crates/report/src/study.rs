//! The further plans behind a report: other contexts, other optimizations, and one layer in detail.

use std::sync::Arc;

use hushloop_base::Error;
use hushloop_graph::{Circuit, Op};
use hushloop_nn::{Transformer, shape_of};
use hushloop_plan::{Baseline, BaselineStep, Optimization, Plan, Settings};

use hushloop_engine::{Length, Outline};

/// The plots reach this context if the model does, and always the job's.
const USUAL_CONTEXT: usize = 2048;
const LEAST_CONTEXT: usize = 8;
/// Without the optimizations, the work of planning grows with the square of a prompt's length.
const MOST_ABLATED_TOKENS: usize = 64;

/// A job of two tokens.
#[derive(Clone, Copy)]
pub(crate) struct Trial {
    /// That of the generated step.
    pub context: usize,
    /// Whether it rests on assumed ranges.
    pub projected: bool,
    /// Of the prompt step and of the generated step, as are the next two.
    pub bootstraps: [u64; 2],
    pub seconds: [f64; 2],
    pub baseline: [u64; 2],
    /// After calibration, which is the same for every trial.
    pub memory: u64,
}

/// An operation that changes a level.
pub(crate) struct Operation {
    pub stage: &'static str,
    pub name: &'static str,
    pub high: usize,
    pub low: usize,
    pub bootstraps: usize,
}

pub(crate) struct Study {
    pub curve: Vec<Trial>,
    /// The job's own point of the curve.
    pub context: usize,
    /// With no optimization, and then with one more each time.
    pub ablation: Vec<Trial>,
    /// The layer that `operations` are of, in the job's last step.
    pub layer: usize,
    pub operations: Vec<Operation>,
}

/// The job that a study is about.
pub(crate) struct Case<'a> {
    pub outline: Outline<'a>,
    pub transformer: &'a Arc<Transformer>,
    pub plan: &'a Plan,
    pub projected: bool,
    pub speed_factor: f64,
}

impl Case<'_> {
    pub fn study(&self, progress: &mut dyn FnMut(f64)) -> Result<Study, Error> {
        let Outline { config, prefix, settings, .. } = self.outline;
        let own = self.outline.positions(Length { prompt: self.plan.prompt_tokens(), new: 1 });
        let last = self.plan.steps().last().map_or(own, |step| step.context.max(own));
        let reach = config.positions.min(USUAL_CONTEXT).max(last);
        let powers = (LEAST_CONTEXT.ilog2()..=reach.ilog2()).map(|power| 1 << power);
        let mut contexts: Vec<usize> = powers.chain([last]).filter(|&context| context > prefix + 1).collect();
        contexts.sort_unstable();
        contexts.dedup();

        let ablated = (0..=Optimization::ALL.len()).map(|count| {
            let mut settings = settings;
            for (index, optimization) in Optimization::ALL.iter().enumerate() {
                *settings.switch(*optimization) = index < count;
            }
            (own.min(prefix + MOST_ABLATED_TOKENS + 1), settings)
        });
        let wanted: Vec<_> = contexts.iter().map(|&context| (context, settings)).chain(ablated).collect();
        let mut curve = Vec::new();
        for &(context, settings) in &wanted {
            progress(curve.len() as f64 / wanted.len() as f64);
            curve.push(self.trial(context, settings)?);
        }
        let ablation = curve.split_off(contexts.len());
        // The first layer starts from a fresh embedding, and the last has no next one to serve.
        let layer = (config.layers - 1) / 2;
        Ok(Study { curve, context: last, ablation, layer, operations: self.operations(layer) })
    }

    /// Beyond the calibrated positions, ranges are assumed.
    fn trial(&self, context: usize, settings: Settings) -> Result<Trial, Error> {
        let outline = Outline { settings, is_scoring: false, earlier: &[], ..self.outline };
        let beyond =
            (context > self.transformer.context()).then(|| outline.transformer(context)).transpose()?;
        let length = Length { prompt: context - 1 - outline.prefix, new: 2 };
        let plan = outline.plan(beyond.as_ref().unwrap_or(self.transformer), length)?;
        let baseline = |index| BaselineStep { prompt: context - 1, new_tokens: length.new, index };
        Ok(Trial {
            context,
            projected: self.projected || beyond.is_some(),
            bootstraps: [0, 1].map(|step| plan.steps()[step].bootstraps),
            seconds: [0, 1].map(|step| self.speed_factor * plan.steps()[step].estimated_seconds),
            baseline: [0, 1]
                .map(|step| Baseline::of(&shape_of(outline.config)).bootstraps(baseline(step), settings)),
            memory: outline.footprint_of(&plan).running(),
        })
    }

    fn operations(&self, layer: usize) -> Vec<Operation> {
        let schedule = self.plan.schedule(self.plan.passes().len() - 1, 0);
        let mut operations = Vec::new();
        for (instruction, node) in schedule.instructions().filter(|(_, node)| node.stage.layer == Some(layer))
        {
            let (stage, high) = (node.stage.kind.name(), instruction.level);
            let name = match node.op {
                Op::Linear(_) | Op::Embed(_) => "matrix product",
                Op::Series(_) => "polynomial",
                Op::Products(_) => "product",
                Op::Scores { .. } => "query times keys",
                Op::Mix { .. } => "weights times values",
                _ => "product with public values",
            };
            if instruction.bootstraps {
                operations.push(Operation {
                    stage,
                    name,
                    high,
                    low: 0,
                    bootstraps: schedule.barrier_width(instruction, node),
                });
            } else if node.op.depth() > 0 {
                operations.push(Operation { stage, name, high, low: high - node.op.depth(), bootstraps: 0 });
            }
        }
        // Equal neighbours, such as the same work on each ciphertext of the cache, are drawn as one.
        operations.dedup_by(|next, kept| {
            let same =
                (next.stage, next.name, next.high, next.low) == (kept.stage, kept.name, kept.high, kept.low);
            kept.bootstraps += if same { next.bootstraps } else { 0 };
            same
        });
        operations
    }
}
