//! How well the simulated circuit predicts a text, beside the plain model.

use std::convert::Infallible;
use std::panic::resume_unwind;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use hushloop_base::{Error, Event, Stage, SystemError};
use hushloop_client::Reading;
use hushloop_engine::{Length, Planned, RunOptions, Workload};
use hushloop_graph::Circuit;
use hushloop_model::{Forward, KvCache, Matrix, Model};
use hushloop_plan::{Plan, Settings};
use hushloop_runtime::{Event as RunEvent, simulate};

use crate::plain::{Overflow, leader};
use hushloop_memory as memory;

/// Under this lead in logits, the circuit may choose the runner-up.
const CLEAR_LEAD: f64 = 0.1;

/// Bounds the memory of the logits.
const ROWS_AT_ONCE: usize = 128;

/// How well the circuit and the plain model predict a text.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// Of the exact model.
    pub plain_perplexity: f64,
    /// From the circuit's final hidden states. After a value has left its range it may be infinite or NaN.
    pub simulated_perplexity: f64,
    /// Of the steps where the plain model's token leads by 0.1 or more, the share where the circuit chooses it.
    /// NaN if there is no such step.
    pub agreement: f64,
    /// The windows in which a client would have seen `out_of_range`.
    pub out_of_range_windows: usize,
}

/// Sums over a window's tokens.
#[derive(Default)]
struct Tally {
    plain_loss: f64,
    simulated_loss: f64,
    clear_leads: usize,
    agreements: usize,
    is_out_of_range: bool,
}

/// Scores `pieces` of text, which have one length of at least two tokens, each after the public `prefix`.
pub fn evaluate(
    model: &Arc<Model>,
    options: &RunOptions,
    prefix: &[u32],
    pieces: &[&[u32]],
    on_event: &mut dyn FnMut(Event),
) -> Result<Evaluation, Error> {
    let (window, windows) = (pieces[0].len(), pieces.len());
    // The last token of a window is scored but never read, and the first follows from the prefix alone.
    let workload = Workload {
        settings: Settings { probe: true, ..options.settings },
        ..Workload::new(model, options, prefix, Length { prompt: window - 1, new: 1 })
    };
    workload.vet()?;
    workload.admit_simulation()?;
    let transformer = workload.transformer(on_event)?;
    let plan = Plan::evaluating(transformer.clone(), workload.preset, window - 1, workload.settings)?;
    let (plan, forward) = (Planned { transformer, plan: plan.into() }, Forward::new(model));

    let score = |index: usize, advance: &dyn Fn()| Tally::of(&plan, &forward, prefix, pieces[index], advance);
    let fits = |count: &usize| memory::require(*count as u64 * window_bytes(&plan)).is_ok();
    let at_once = (2..=rayon::current_num_threads().min(windows)).rev().find(fits).unwrap_or(1);
    let mut steps = 0;
    let tallies = side_by_side(windows, at_once, score, || {
        steps += 1;
        let share = steps as f64 / (windows * (window - 1)) as f64;
        on_event(Event::progress(Stage::Evaluation, share));
    })?;

    let total = |part: fn(&Tally) -> f64| tallies.iter().map(part).sum::<f64>();
    let perplexity = |loss: f64| (loss / (window * windows) as f64).exp();
    Ok(Evaluation {
        plain_perplexity: perplexity(total(|tally| tally.plain_loss)),
        simulated_perplexity: perplexity(total(|tally| tally.simulated_loss)),
        agreement: total(|tally| tally.agreements as f64) / total(|tally| tally.clear_leads as f64),
        out_of_range_windows: tallies.iter().filter(|tally| tally.is_out_of_range).count(),
    })
}

/// What one window holds: the circuit's cache and the plain one, and two batches of logits.
fn window_bytes(Planned { transformer, plan }: &Planned) -> u64 {
    let (config, layout) = (transformer.config(), transformer.layout());
    let positions = transformer.prefix() + plan.prompt_tokens() + layout.tokens_per_block();
    let cached = 2 * config.layers * positions * layout.period();
    (cached * (size_of::<f64>() + size_of::<f32>()) + 2 * ROWS_AT_ONCE * config.vocabulary * size_of::<f32>())
        as u64
}

/// The results of `count` tasks in order, of which `at_once` share the threads at any time.
///
/// When a task calls the function that it is given, `on_advance` runs on the calling thread.
fn side_by_side<T: Send>(
    count: usize,
    at_once: usize,
    task: impl Fn(usize, &dyn Fn()) -> Result<T, Error> + Sync,
    mut on_advance: impl FnMut(),
) -> Result<Vec<T>, Error> {
    let (threads, task) = (rayon::current_num_threads() / at_once, &task);
    thread::scope(|scope| {
        let (sender, advances) = mpsc::channel();
        let start = |first: usize| {
            // In one shared pool, a thread that waits would start further tasks, each with its own memory.
            let pool =
                rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(io::Error::other)?;
            let sender = sender.clone();
            let run = move |index| task(index, &|| sender.send(()).unwrap_or_default());
            let work = move || (first..count).step_by(at_once).map(run).collect::<Vec<_>>();
            thread::Builder::new().spawn_scoped(scope, move || pool.install(work))
        };
        let workers = (0..at_once).map(start).collect::<io::Result<Vec<_>>>().map_err(SystemError)?;
        drop(sender);
        advances.iter().for_each(|()| on_advance());
        let results =
            workers.into_iter().map(|worker| worker.join().unwrap_or_else(|panic| resume_unwind(panic)));
        let mut results: Vec<_> = results.map(Vec::into_iter).collect();
        (0..count).map(|index| results[index % at_once].next().expect("every task ran")).collect()
    })
}

impl Tally {
    /// Scores one window, and calls `advance` after each of the circuit's steps.
    fn of(
        Planned { transformer, plan }: &Planned,
        forward: &Forward,
        prefix: &[u32],
        piece: &[u32],
        advance: &dyn Fn(),
    ) -> Result<Self, Error> {
        let (config, mut steps) = (transformer.config(), Vec::new());
        let Ok(_) = simulate::<Infallible>(plan, &piece[..piece.len() - 1], &[], &mut |event| {
            if let RunEvent::Token { one_hot, health, probe, .. } = event {
                let state = transformer.hidden_state(&probe.expect("a scoring plan has probes"));
                steps.push((Reading::checked(&one_hot, &health, config.vocabulary), state));
                advance();
            }
            Ok(())
        });

        let mut cache = KvCache::new(config);
        let logits = forward.extend(&mut [(&mut cache, prefix)], &mut ());
        let first = loss(logits.row(prefix.len() - 1), piece[0]);
        let mut tally = Self { plain_loss: first, simulated_loss: first, ..Self::default() };
        for (batch, steps) in steps.chunks(ROWS_AT_ONCE).enumerate() {
            let text = &piece[batch * ROWS_AT_ONCE..][..=steps.len()];
            let plain = forward.extend(&mut [(&mut cache, &text[..steps.len()])], &mut ());
            let data = steps.iter().flat_map(|(_, state)| state).copied().collect();
            let simulated = forward.logits(&Matrix { rows: steps.len(), columns: config.hidden_size, data });
            for (row, ((reading, _), &next)) in steps.iter().zip(&text[1..]).enumerate() {
                tally.add(plain.row(row), simulated.row(row), *reading, next)?;
            }
        }
        Ok(tally)
    }

    fn add(&mut self, plain: &[f32], simulated: &[f32], reading: Reading, next: u32) -> Result<(), Error> {
        self.is_out_of_range |= reading == Reading::OutOfRange;
        self.plain_loss += loss(plain, next);
        self.simulated_loss += loss(simulated, next);
        let (id, lead) = leader(plain).ok_or(Overflow)?;
        if lead >= CLEAR_LEAD {
            self.clear_leads += 1;
            self.agreements += usize::from([Reading::Ok(id), Reading::NearTie(id)].contains(&reading));
        }
        Ok(())
    }
}

/// `-ln softmax(logits)[token]`.
fn loss(logits: &[f32], token: u32) -> f64 {
    let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    logits.iter().map(|logit| f64::from((logit - top).exp())).sum::<f64>().ln()
        - f64::from(logits[token as usize] - top)
}
