//! How well the simulated circuit predicts a text, beside the plain model.

use std::convert::Infallible;

use hushloop_client::{Prompt, Reading};
use hushloop_model::{Cache, Forward, Matrix};
use hushloop_plan::{Plan, Settings};
use hushloop_runtime::{Event as RunEvent, simulate};

use crate::error::Cause;
use crate::plain::leader;
use crate::workload::Workload;
use crate::{Error, Event, Model, Options, Stage};

/// Under this lead in logits, the circuit may choose the runner-up.
const CLEAR_LEAD: f64 = 0.1;

/// Bounds the memory of the logits.
const ROWS_AT_ONCE: usize = 128;

/// What [`evaluate`] returns.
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

/// Sums over the scored tokens.
#[derive(Default)]
struct Tally {
    plain_loss: f64,
    simulated_loss: f64,
    clear_leads: usize,
    agreements: usize,
}

/// Scores the first `windows` pieces of `window` tokens of `text`, each after the public prefix, with the plain
/// model and with the simulated circuit. Every step reads the text's own tokens.
pub fn evaluate(
    model: &Model,
    text: &str,
    window: usize,
    windows: usize,
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<Evaluation, Error> {
    let manifest = model.manifest(options, options.context.unwrap_or(model.max_context()))?.header;
    let prefix =
        Prompt::public_prefix(model.0.tokenizer(), &manifest, options.chat_template, &options.system)?;
    let config = model.0.config();
    let most = manifest.terms.context.saturating_sub(prefix.len());
    if !(2..=most).contains(&window) || windows == 0 {
        return Err(Cause::Window { most }.into());
    }
    let tokens = model.0.tokenizer().encode(text)?;
    if tokens.len() / window < windows {
        return Err(Cause::ShortText { tokens: tokens.len(), window, windows }.into());
    }
    // The last token of a window is scored but never read, and the first follows from the prefix alone.
    let workload = Workload {
        model,
        preset: options.preset(),
        prefix: &prefix,
        prompt_tokens: window - 1,
        new_tokens: 1,
        temperature: 0.0,
        selection: options.selection,
        settings: Settings { probe: true, ..options.settings },
    };
    workload.admit_simulation()?;
    let transformer = workload.transformer(options, &mut on_event)?;
    let (plan, forward) = (
        Plan::scoring(&transformer, workload.preset, window - 1, workload.settings)?,
        Forward::new(&model.0),
    );

    let (mut tally, mut out_of_range_windows) = (Tally::default(), 0);
    for (index, piece) in tokens.chunks_exact(window).take(windows).enumerate() {
        let mut steps = Vec::new();
        let Ok(_) = simulate::<Infallible>(&plan, &piece[..window - 1], &[], &mut |event| {
            match event {
                RunEvent::Progress(share) => on_event(Event::Progress {
                    stage: Stage::Evaluation,
                    share: (index as f64 + share) / windows as f64,
                }),
                RunEvent::Token { one_hot, health, probe, .. } => {
                    let state = transformer.hidden_state(&probe.expect("a scoring plan has probes"));
                    steps.push((Reading::checked(&one_hot, &health, config.vocabulary), state));
                }
            }
            Ok(())
        });
        out_of_range_windows += usize::from(steps.iter().any(|(reading, _)| *reading == Reading::OutOfRange));

        let mut cache = Cache::new(config);
        let logits = forward.extend(&mut [(&mut cache, &prefix)], &mut ());
        let first = loss(logits.row(prefix.len() - 1), piece[0]);
        (tally.plain_loss, tally.simulated_loss) = (tally.plain_loss + first, tally.simulated_loss + first);
        for (batch, steps) in steps.chunks(ROWS_AT_ONCE).enumerate() {
            let text = &piece[batch * ROWS_AT_ONCE..][..=steps.len()];
            let plain = forward.extend(&mut [(&mut cache, &text[..steps.len()])], &mut ());
            let data = steps.iter().flat_map(|(_, state)| state).copied().collect();
            let simulated = forward.logits(&Matrix { rows: steps.len(), columns: config.width, data });
            for (row, ((reading, _), &next)) in steps.iter().zip(&text[1..]).enumerate() {
                tally.add(plain.row(row), simulated.row(row), *reading, next)?;
            }
        }
    }
    let perplexity = |loss: f64| (loss / (window * windows) as f64).exp();
    Ok(Evaluation {
        plain_perplexity: perplexity(tally.plain_loss),
        simulated_perplexity: perplexity(tally.simulated_loss),
        agreement: tally.agreements as f64 / tally.clear_leads as f64,
        out_of_range_windows,
    })
}

impl Tally {
    fn add(&mut self, plain: &[f32], simulated: &[f32], reading: Reading, next: u32) -> Result<(), Cause> {
        self.plain_loss += loss(plain, next);
        self.simulated_loss += loss(simulated, next);
        let (id, lead) = leader(plain).ok_or(Cause::Overflow)?;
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
