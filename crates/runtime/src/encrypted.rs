//! A job on ciphertexts, which can be saved and taken up again between passes.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::sync::Arc;

use hushloop_ckks::{Ciphertext, Context, ResultCiphertext, SeededCiphertext};
use hushloop_graph::{ID_STRIDE, Product, State};
use hushloop_plan::Plan;
use hushloop_tfhe::Evaluators;

use crate::executor::{Event, Executor, Memory};
use crate::lowering::{Encrypted, Parts};

/// The blocks of a KV cache that outlive their job. Clones share them.
#[derive(Clone, Default)]
pub struct KeptCache(BTreeMap<State, Arc<Ciphertext>>);

impl KeptCache {
    /// Writes a list of named ciphertexts.
    pub fn write(&self, context: &Context, sink: &mut dyn Write) -> io::Result<()> {
        write_vectors(context, &self.0, sink)
    }

    /// Reads what [`write`](Self::write) wrote, and no further.
    pub fn read(context: &Context, source: &mut dyn Read) -> io::Result<Self> {
        read_vectors(context, source).map(Self)
    }

    /// Whether it has exactly the blocks that `plan` goes on from, each at its level.
    pub fn fits(&self, plan: &Plan) -> bool {
        self.0.iter().map(|(&state, block)| (state, block.level())).eq(plan.earlier_cache())
    }
}

/// A job under way.
pub struct EncryptedRun<'a>(pub(crate) Executor<Arc<Plan>, Encrypted<'a>>);

impl<'a> EncryptedRun<'a> {
    /// Starts on an encrypted prompt: the pieces of each of the plan's [vectors](Plan::request_pieces), for each part in turn.
    ///
    /// Bootstraps are counted by `evaluators`, so they should serve one run at a time.
    ///
    /// # Panics
    /// If the keys or the prompt's shape are not those that the plan was made for.
    pub fn new(plan: Arc<Plan>, evaluators: &'a Evaluators, prompt: Vec<Vec<SeededCiphertext>>) -> Self {
        assert!(evaluators.tables.is_some() || !plan.uses_tables(), "the plan needs the keys for tables");
        Self::part(plan, evaluators, prompt)
    }

    /// The same for one of several [ranks](Self::advance_as), which needs only the keys for its own part, and no prompt
    /// unless it [reads it](Plan::reads_request).
    pub fn part(plan: Arc<Plan>, evaluators: &'a Evaluators, prompt: Vec<Vec<SeededCiphertext>>) -> Self {
        assert!(evaluators.context().preset() == plan.preset(), "the keys are for another preset");
        let pieces = Vec::from_iter(prompt.iter().map(Vec::len));
        assert!(
            pieces.is_empty() || pieces == plan.request_pieces().repeat(plan.parts()),
            "the plan is for another request"
        );
        let entries = (ID_STRIDE * plan.prompt_tokens() * plan.lanes()).next_power_of_two();
        let parts = Parts { vectors: plan.request_pieces().len(), stride: entries % plan.preset().slots() };
        let backend = Encrypted::new(evaluators, plan.lanes(), prompt).in_parts(parts);
        Self(Executor::new(plan, backend))
    }

    /// The plan that it follows.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.0.plan
    }

    /// Goes straight to the last step, so that it can be timed. `fresh(level)` stands in for each vector that the
    /// earlier steps would have left, so its token means nothing.
    pub fn skip_to_last_step(&mut self, fresh: &dyn Fn(usize) -> Ciphertext) {
        self.0.memory = Memory::before_last_step(&self.0.plan, fresh);
    }

    /// Counts so many passes as done, for a rank that keeps nothing between them.
    pub fn skip_to(&mut self, passes: usize) {
        self.0.memory.passes = passes;
    }

    /// Whether every pass has run.
    pub fn is_done(&self) -> bool {
        self.0.is_done()
    }

    /// The passes that have run.
    pub fn passes_done(&self) -> usize {
        self.0.memory.passes
    }

    /// The tokens that those passes yielded, over all parts.
    pub fn tokens_done(&self) -> usize {
        self.0.plan.passes()[..self.passes_done()]
            .iter()
            .filter(|pass| pass.product != Product::Cache)
            .count()
    }

    /// Runs the next pass: the prefill of some blocks, or the decode of one position. A step's token comes in its last
    /// pass.
    ///
    /// It stops early only if `on_event` returns an error, and must then be neither saved nor advanced.
    pub fn advance<E>(
        &mut self,
        on_event: &mut dyn FnMut(Event<ResultCiphertext>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.0.advance(on_event)
    }

    /// The values that the step under way has looked up so far.
    pub fn lookups(&self) -> u64 {
        self.0.memory.lookups
    }

    /// Writes all that later passes need, except the prompt and [`lookups`](Self::lookups): four counters and two
    /// lists of named ciphertexts.
    pub fn save(&self, sink: &mut dyn Write) -> io::Result<()> {
        let (memory, context) = (&self.0.memory, self.0.backend.evaluator.context());
        write_words(
            sink,
            &[memory.passes as u64, memory.bootstraps, memory.seconds.to_bits(), memory.range_checks],
        )?;
        [&memory.stored, &memory.tokens]
            .into_iter()
            .try_for_each(|vectors| write_vectors(context, vectors, sink))
    }

    /// Begins a follow-up on a kept cache that [fits](KeptCache::fits) its plan.
    pub fn follow(&mut self, cache: &KeptCache) {
        self.0.memory.stored.clone_from(&cache.0);
    }

    /// The KV cache of a job that is done. It shares the run's memory.
    pub fn kept_cache(&self) -> KeptCache {
        KeptCache(self.0.final_cache())
    }

    /// Reads what [`save`](Self::save) wrote, and no further. The caller vouches that the bytes are whole and
    /// come from a plan with the same [digest](Plan::digest). After an error, the run is as it was.
    pub fn restore(&mut self, source: &mut dyn Read, lookups: u64) -> io::Result<()> {
        let context = self.0.backend.evaluator.context();
        let [passes, bootstraps, seconds, range_checks] = read_words(source)?;
        if passes > self.0.plan.passes().len() as u64 {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the saved state lies beyond the job's end",
            ));
        }
        let (stored, tokens) = (read_vectors(context, source)?, read_vectors(context, source)?);
        self.0.memory = Memory {
            passes: passes as usize,
            bootstraps,
            lookups,
            seconds: f64::from_bits(seconds),
            range_checks,
            stored,
            tokens,
        };
        Ok(())
    }
}

pub(crate) fn write_words(sink: &mut dyn Write, words: &[u64]) -> io::Result<()> {
    words.iter().try_for_each(|word| sink.write_all(&word.to_le_bytes()))
}

pub(crate) fn read_words<const N: usize>(source: &mut dyn Read) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    source.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u64::from_le_bytes))
}

fn write_vectors(
    context: &Context,
    vectors: &BTreeMap<State, Arc<Ciphertext>>,
    sink: &mut dyn Write,
) -> io::Result<()> {
    write_words(sink, &[vectors.len() as u64])?;
    vectors.iter().try_for_each(|(state, vector)| {
        write_words(sink, &[state.tensor as u64, state.index as u64])?;
        vector.write_to(context, sink)
    })
}

fn read_vectors(context: &Context, source: &mut dyn Read) -> io::Result<BTreeMap<State, Arc<Ciphertext>>> {
    let [count] = read_words(source)?;
    let read = |_| {
        let [tensor, index] = read_words(source)?.map(|word| word as usize);
        Ok((State { tensor, index }, Arc::new(Ciphertext::read_from(context, source)?)))
    };
    (0..count).map(read).collect()
}
