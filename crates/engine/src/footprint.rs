//! The memory of an encrypted run, and the refusal of one that will not fit.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use hushloop_base::units::{bytes, plural};
use hushloop_base::{Cause, Error, ErrorKind};
use hushloop_graph::{Circuit, Layout};
use hushloop_memory::{self as memory, Shortage};
use hushloop_model::Config;
use hushloop_nn::{Selection, Transformer, calibration_bytes, most_sequences};
use hushloop_params::Preset;
use hushloop_plan::{JobShape, Plan, Prompting, Sections, Settings};
use hushloop_protocol::{JobHeader, PromptForm, Turn};
use hushloop_ring::device::{Device, DeviceError};

use crate::EngineError;

/// The host's buffers for what is on its way to a device, and a driver's own memory.
const DRIVER_BYTES: u64 = 384 << 20;

/// Where a run's keys and ciphertexts live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// In the host's memory.
    Host,
    /// On a device with memory of its own.
    Device,
    /// On a device whose memory is the host's.
    SharedDevice,
}

impl Residence {
    /// That of a run on `device`, or on the CPU.
    pub fn of(device: Option<&Device>) -> Self {
        device.map_or(
            Self::Host,
            |device| if device.shares_host_memory() { Self::SharedDevice } else { Self::Device },
        )
    }

    /// What the host needs for `keys` bytes of keys, if a device would hold `pool` bytes in all. On their way
    /// there, keys pass through the host one by one. With the key that stays, they take under an eighth.
    pub fn host_bytes(self, keys: u64, pool: u64) -> u64 {
        match self {
            Self::Host => keys,
            Self::Device => keys / 8 + DRIVER_BYTES,
            Self::SharedDevice => keys / 8 + DRIVER_BYTES + pool,
        }
    }
}

/// What a run holds at its fullest, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// The circuit's matrices.
    pub weights: u64,
    /// With the bootstrap's tables and working space.
    pub keys: u64,
    /// What the keys take beyond that on a device, where they are not compact.
    pub key_growth: u64,
    /// The request, the KV cache, the working values and the results.
    pub ciphertexts: u64,
    /// Calibration is over before the keys are loaded.
    pub calibration: u64,
    /// The pool on a device, if there is one. All else is the host's.
    pub device: u64,
}

impl Footprint {
    /// That of one process on the host, for a plan of a model with this configuration.
    pub fn of(config: &Config, plan: &Plan) -> Self {
        // Each finished token is kept for the checkpoints. Each ciphertext of its result is two polynomials of one prime.
        let results = plan.parts()
            * plan.steps().len()
            * plan.result_pieces()
            * 2
            * plan.preset().degree()
            * size_of::<u64>();
        Self {
            weights: circuit_weight_bytes(config, plan.circuit().layout()),
            keys: plan.preset().evaluator_bytes()
                + if plan.uses_tables() { plan.preset().lut_evaluator_bytes() } else { 0 },
            key_growth: plan.preset().device_evaluator_bytes() - plan.preset().evaluator_bytes(),
            ciphertexts: plan.peak_bytes() + results as u64,
            calibration: calibration_bytes(config, plan.circuit().context()),
            device: 0,
        }
    }

    /// That of a rank which holds the sections `own`, once rank 0 has calibrated.
    pub fn of_rank(config: &Config, plan: &Plan, sections: &Sections, own: Range<usize>) -> Self {
        let (whole, all) = (Self::of(config, plan), sections.holding(0..2 * config.layers));
        let keys = if own.is_empty() { plan.preset().evaluator_bytes() } else { whole.keys };
        let unread = if plan.reads_request(&own) { 0 } else { plan.request_bytes() };
        // A worker for barriers is lent one layer's cache at a time.
        let lent = if own.is_empty() { sections.holding(0..2).cache } else { 0 };
        let own = sections.holding(own);
        let ciphertexts = whole.ciphertexts.saturating_sub(all.cache + unread) + own.cache + lent;
        Self { weights: own.weights, keys, ciphertexts, calibration: 0, ..whole }
    }

    /// That of two jobs which share their model and keys. On a device, each has its own copy of the weights.
    pub fn beside(self, other: Self, residence: Residence) -> Self {
        let copy = if residence == Residence::Host { 0 } else { other.weights };
        Self {
            keys: self.keys.max(other.keys),
            ciphertexts: self.ciphertexts + other.ciphertexts + copy,
            ..self
        }
    }

    /// The same run elsewhere. The host keeps the model, and room for the request and the results.
    pub fn at(self, residence: Residence) -> Self {
        let device = if residence == Residence::Host {
            0
        } else {
            self.weights + self.keys + self.key_growth + self.ciphertexts
        };
        Self { keys: residence.host_bytes(self.keys, device), device, ..self }
    }

    /// Without the program's own overhead.
    pub fn data(&self) -> u64 {
        self.calibration.max(self.weights + self.keys + self.ciphertexts)
    }

    /// The peak after calibration.
    pub fn running(&self) -> u64 {
        Self { calibration: 0, ..*self }.peak()
    }

    /// The peak, with the program's own overhead.
    pub fn peak(&self) -> u64 {
        self.data() + memory::OVERHEAD_BYTES
    }
}

/// The memory of the weights in single precision, with the embedding and the head apart.
pub fn weight_bytes(config: &Config) -> u64 {
    let attention = 2 * (config.heads + config.kv_heads) * config.head_dim;
    let mlp = (2 + usize::from(config.gated)) * config.intermediate_size;
    let positions = if config.rotary.is_some() { 0 } else { config.positions };
    let rows = config.layers * (attention + mlp) + 2 * config.vocabulary + positions;
    size_of::<f32>() as u64 * rows as u64 * config.hidden_size as u64
}

/// The same as the circuit holds them: heads are padded, and each has its own copy of a shared key and value.
pub fn circuit_weight_bytes(config: &Config, layout: Layout) -> u64 {
    let added = 4 * layout.period() - 2 * (config.heads + config.kv_heads) * config.head_dim;
    weight_bytes(config) + (size_of::<f32>() * config.layers * added * config.hidden_size) as u64
}

/// The tokens of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Length {
    /// Those of its prompt, padding included.
    pub prompt: usize,
    /// Those of its answer.
    pub new: usize,
}

/// All that fixes a run's memory but its length. It takes no weights and no calibration, so it answers at once.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the fields are those of a workload")]
pub struct Outline<'a> {
    pub config: &'a Config,
    pub preset: &'static Preset,
    pub prefix: usize,
    pub form: PromptForm,
    pub is_padded: bool,
    /// Those of a batch, or 1.
    pub prompts: usize,
    pub lanes: usize,
    pub is_scoring: bool,
    pub earlier: &'a [Turn],
    pub settings: Settings,
    pub selection: Selection,
    pub temperature: f64,
    pub residence: Residence,
}

impl<'a> Outline<'a> {
    /// That of a request on the host, with the most lanes that it offers.
    pub fn of(config: &'a Config, job: &'a JobHeader, settings: Settings, selection: Selection) -> Self {
        Self {
            config,
            preset: job.stamp.public.preset,
            prefix: job.prefix.len(),
            form: job.form,
            is_padded: job.is_padded,
            prompts: job.prompts(),
            lanes: job.lanes(),
            is_scoring: job.logits.is_some(),
            earlier: job.earlier_turns(),
            settings,
            selection,
            temperature: job.temperature,
            residence: Residence::Host,
        }
    }

    /// Each lane's share of a ciphertext, if they all fit.
    pub fn slots(&self) -> Result<usize, EngineError> {
        let most = most_sequences(self.config, self.preset.slots());
        if self.lanes > most {
            Err(EngineError::BatchWidth { prompts: self.prompts, most })
        } else {
            Ok(self.preset.slots() / self.lanes)
        }
    }

    /// The positions of a job of this length, those of the prefix and of earlier turns included.
    pub fn positions(&self, length: Length) -> usize {
        self.prefix
            + self.earlier.iter().map(|turn| turn.positions()).sum::<usize>()
            + length.prompt
            + length.new
    }

    /// The circuit on assumed ranges.
    pub fn transformer(&self, context: usize) -> Result<Arc<Transformer>, Error> {
        Ok(Arc::new(Transformer::outline_for(
            self.selection,
            self.temperature,
            self.config,
            self.prefix,
            context,
            self.slots()?,
        )?))
    }

    /// Plans prompts that all show this length.
    pub fn plan(&self, transformer: &Arc<Transformer>, length: Length) -> Result<Plan, Error> {
        self.plan_batch(transformer, length, &[], &mut |_| {})
    }

    /// The same for the lengths in a header's `batch`, which differ only in a request of one-hot vectors.
    pub fn plan_batch(
        &self,
        transformer: &Arc<Transformer>,
        length: Length,
        batch: &[usize],
        progress: &mut dyn FnMut(f64),
    ) -> Result<Plan, Error> {
        let prompting = match self.form {
            PromptForm::Ids => Prompting::Ids { tokens: length.prompt, is_padded: self.is_padded },
            PromptForm::OneHots if batch.is_empty() => Prompting::OneHots(vec![length.prompt]),
            PromptForm::OneHots => Prompting::OneHots(batch.to_vec()),
        };
        let job = JobShape {
            is_scoring: self.is_scoring,
            earlier: self.earlier.iter().map(|turn| (turn.prompt_tokens, turn.positions())).collect(),
            parts: self.prompts.div_ceil(self.lanes),
            ..JobShape::new(prompting, length.new)
        };
        Ok(Plan::of_job(transformer.clone(), self.preset, job, self.settings, progress)?)
    }

    /// The footprint of one of its plans.
    pub fn footprint_of(&self, plan: &Plan) -> Footprint {
        Footprint::of(self.config, plan).at(self.residence)
    }

    /// The footprint of a job of this length, on assumed ranges.
    pub fn footprint(&self, length: Length) -> Result<Footprint, Error> {
        Ok(self.footprint_of(&self.plan(&self.transformer(self.positions(length))?, length)?))
    }

    /// Checks that a run fits together with `extra` bytes, and returns its peak.
    pub fn admit(&self, length: Length, extra: u64, device: Option<&Device>) -> Result<u64, Error> {
        let transformer = self.transformer(self.positions(length))?;
        let footprint = self.footprint_of(&self.plan(&transformer, length)?);
        match device.map_or(Ok(()), |device| device.require(footprint.device)) {
            Err(error @ DeviceError::TooLittleMemory { available, .. }) => {
                let room = self.room_by(|footprint| footprint.device, &transformer, length, available)?;
                return Err(DeviceTooSmall(error, room).into());
            }
            outcome => outcome?,
        }
        memory::require(footprint.data() + extra).or_else(|shortage| {
            let room = self.room(&transformer, length, shortage.available.saturating_sub(extra))?;
            Err(Shortage { room: Some(room.to_string()), ..shortage }.into())
        })
    }

    /// Checks again if the calibrated `plan` needs more than was `admitted`. The weights are in memory by now.
    pub fn confirm(
        &self,
        plan: &Plan,
        transformer: &Arc<Transformer>,
        length: Length,
        admitted: u64,
    ) -> Result<(), Error> {
        let footprint = self.footprint_of(plan);
        match memory::require(footprint.keys + footprint.ciphertexts) {
            Err(shortage) if footprint.peak() > admitted => {
                let available = shortage.available + footprint.weights;
                let room = self.room(transformer, length, available)?;
                Err(Shortage {
                    needed: footprint.running(),
                    available,
                    room: Some(room.to_string()),
                    ..shortage
                }
                .into())
            }
            _ => Ok(()),
        }
    }

    /// What fits in `available` bytes, given that `length` does not. A batch is made smaller first, and
    /// then the prompt shorter.
    pub fn room(
        &self,
        transformer: &Arc<Transformer>,
        length: Length,
        available: u64,
    ) -> Result<Room, Error> {
        self.room_by(Footprint::peak, transformer, length, available)
    }

    fn room_by(
        &self,
        need: fn(&Footprint) -> u64,
        transformer: &Arc<Transformer>,
        length: Length,
        available: u64,
    ) -> Result<Room, Error> {
        if self.lanes > 1 {
            let smaller = Self { prompts: self.lanes / 2, lanes: self.lanes / 2, ..*self };
            let transformer = smaller.transformer(transformer.context())?;
            let fits = need(&self.footprint_of(&smaller.plan(&transformer, length)?)) <= available;
            return if fits {
                Ok(Room::Batch { prompts: smaller.prompts })
            } else {
                smaller.room_by(need, &transformer, length, available)
            };
        }
        let alone = Self { prompts: 1, ..*self };
        let peak = |length| Ok::<_, Error>(need(&self.footprint_of(&alone.plan(transformer, length)?)));
        let of_size = |size: usize| {
            let new = length.new.min(size - 1);
            Length { prompt: size - new, new }
        };
        let least = peak(of_size(2))?;
        if least > available {
            return Ok(Room::None { least });
        }
        let (mut fits, mut fails) = (2, length.prompt + length.new);
        while fits + 1 < fails {
            let size = fits.midpoint(fails);
            *if peak(of_size(size))? <= available { &mut fits } else { &mut fails } = size;
        }
        let Length { prompt, new } = of_size(fits);
        Ok(Room::Longest { prompt, new, is_padded: self.is_padded })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}. {1}")]
struct DeviceTooSmall(DeviceError, Room);

impl Cause for DeviceTooSmall {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Device
    }
}

/// What would fit in place of a job that does not.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the sentences that it displays as say it")]
pub enum Room {
    Batch { prompts: usize },
    Longest { prompt: usize, new: usize, is_padded: bool },
    None { least: u64 },
}

impl fmt::Display for Room {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Batch { prompts } => {
                write!(out, "The largest batch that would fit has {}", plural(prompts, "prompt"))
            }
            Self::Longest { prompt, new, is_padded } => {
                let (prompt, new) = (plural(prompt, "prompt token"), plural(new, "new token"));
                let padding = if is_padded { ". That includes the padding, which --pad-to sets" } else { "" };
                write!(out, "The longest job that would fit has {prompt} and {new}, for one prompt{padding}")
            }
            Self::None { least } => {
                write!(out, "No job of this model would fit: the shortest needs {}", bytes(least))
            }
        }
    }
}
