//! The figures of a forecast.

use hushloop_engine::{Footprint, Length, Room};
use hushloop_graph::StageKind;
use hushloop_model::Config;
use hushloop_nn::shape_of;
use hushloop_params::{KeySecurity, Preset};
use hushloop_plan::{Baseline, BaselineStep, Choice, Optimization, Settings};

use crate::device::Target;
use crate::failure;
use crate::ranks::Ranks;
use crate::sizes::Sizes;

/// What `plan` found. It displays as the text of `hushloop plan`, and with `{:#}` as that of `hushloop plan --details`.
#[derive(Clone, Debug)]
pub struct Forecast {
    pub(crate) model: String,
    pub(crate) config: Config,
    /// Why ranges were assumed and not calibrated, if they were.
    pub(crate) projection: Option<String>,
    pub(crate) preset: &'static Preset,
    pub(crate) settings: Settings,
    pub(crate) prefix: usize,
    pub(crate) length: Length,
    /// Whether the prompt's length includes padding. A forecast never knows the true one.
    pub(crate) is_padded: bool,
    pub(crate) threads: usize,
    /// What the cost table's times were multiplied by.
    pub(crate) speed_factor: f64,
    /// If the machine is busy, how many times as long the job would take while it stays so.
    pub(crate) slowdown: Option<f64>,
    /// Those of a batch, or 1.
    pub(crate) prompts: usize,
    /// How many of them run together.
    pub(crate) lanes: usize,
    pub(crate) is_scoring: bool,
    /// The positions that a follow-up takes from its kept cache.
    pub(crate) earlier: usize,
    /// Whether the keys include those for tables.
    pub(crate) tables: bool,
    pub(crate) steps: Vec<hushloop_plan::Step>,
    /// Those of the last pass.
    pub(crate) choices: Vec<Choice>,
    pub(crate) footprint: Footprint,
    pub(crate) device: Option<Target>,
    /// What the tightest limit on memory leaves, if any is known.
    pub(crate) available: Option<u64>,
    /// What would fit, if this job does not.
    pub(crate) room: Option<Room>,
    pub(crate) sizes: Sizes,
    pub(crate) ranks: Option<Ranks>,
    /// A generated step's bootstraps in closed form, and the context up to which that holds.
    pub(crate) law: (String, usize),
}

/// The cost of one stage over some steps.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub bootstraps: u64,
    pub seconds: f64,
}

impl Forecast {
    /// Whether it rests on assumed ranges, for want of weights or of the memory to calibrate them. A real run
    /// can then take more or fewer bootstraps.
    pub fn is_projection(&self) -> bool {
        self.projection.is_some()
    }

    /// The encrypted tokens that the server sees of each prompt, padding included.
    pub fn prompt_tokens(&self) -> usize {
        self.length.prompt
    }

    /// The bootstraps of the whole job.
    pub fn bootstraps(&self) -> u64 {
        self.steps.iter().map(|step| step.bootstraps).sum()
    }

    /// The values that the whole job sends through tables.
    pub fn lookups(&self) -> u64 {
        self.steps.iter().map(|step| step.lookups).sum()
    }

    /// The time of the whole job on this machine, once the keys are loaded.
    pub fn estimated_seconds(&self) -> f64 {
        self.speed_factor * self.steps.iter().map(|step| step.estimated_seconds).sum::<f64>()
    }

    /// The peak memory of a run.
    pub fn peak_memory_bytes(&self) -> u64 {
        self.footprint.peak()
    }

    /// The size of the job's KV cache as a file, if it is kept for a follow-up. That of a batch cannot be.
    pub fn cache_bytes(&self) -> Option<u64> {
        self.sizes.cache
    }

    /// The memory that a run takes on the device, unless that is the CPU.
    pub fn device_memory_bytes(&self) -> Option<u64> {
        self.device.as_ref().map(|_| self.footprint.device)
    }

    /// What the paper's circuit would take for step `index`, under the same optimizations.
    pub(crate) fn baseline(&self, index: usize) -> u64 {
        let step = BaselineStep {
            prompt: self.prefix + self.earlier + self.length.prompt,
            new_tokens: self.length.new,
            index,
        };
        Baseline::of(&shape_of(&self.config)).bootstraps(step, self.settings)
    }

    /// What the server would save if the client chose each token and looked its embedding up. As in the paper,
    /// every assumption favours that loop: the client's work and the transfers take no time.
    pub(crate) fn saved_by_client(&self) -> Cost {
        let mut saved = Cost::default();
        for (index, step) in self.steps.iter().enumerate() {
            let moves = |kind| kind == StageKind::Argmax || kind == StageKind::Embedding && index > 0;
            for stage in step.stages.iter().filter(|stage| moves(stage.kind)) {
                saved.bootstraps += stage.bootstraps;
                saved.seconds += self.speed_factor * stage.seconds;
            }
        }
        saved
    }

    /// One entry for each secret.
    pub(crate) fn keys(&self) -> Vec<KeySecurity> {
        [self.preset.keys(), if self.tables { self.preset.lut_keys() } else { Vec::new() }].concat()
    }

    /// The names of the placement and of the schemes.
    pub(crate) fn placement_and_schemes(&self) -> [String; 2] {
        [format!("{:?}", self.settings.placement), format!("{:?}", self.settings.schemes)]
            .map(|name| name.to_lowercase())
    }

    pub(crate) fn failure_probability(&self) -> f64 {
        failure::probability(self.preset, self.bootstraps())
    }

    /// The names of the optimizations that are off.
    pub(crate) fn without(&self) -> Vec<&'static str> {
        let mut settings = self.settings;
        let off = Optimization::ALL.iter().filter(|&&optimization| !*settings.switch(optimization));
        off.map(|optimization| optimization.name()).collect()
    }
}
