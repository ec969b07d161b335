//! A turn in the simulator.

use std::ops::Range;

use hushloop_client::Reading;
use hushloop_engine::{Planned, Residence, Workload};
use hushloop_nn::Calibration;
use hushloop_runtime::{
    ClearRequest, Event as RunEvent, HEALTH_CAPACITY, RangeViolation, SimulatedCache, simulate_turn,
};

use super::record::{Record, Turn, together};
use crate::{Answer, Error, Event, Stage, Step};

/// What one turn keeps for the next.
#[derive(Default)]
pub(super) struct Simulation {
    cache: SimulatedCache,
    calibration: Option<Calibration>,
}

/// A step of one lane, as it would be read if no other lane overflowed.
enum Outcome {
    Token(Reading, Option<Vec<f32>>),
    Logits(Vec<f64>, bool),
}

impl Outcome {
    fn record(
        self,
        turn: &Turn,
        record: &mut Record,
        is_spoiled: bool,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        match self {
            Self::Token(reading, state) => {
                record.push(if is_spoiled { Reading::OutOfRange } else { reading }, state, on_event)?
            }
            Self::Logits(logits, is_healthy) => {
                let has_blend = turn.prompts.follows_blend();
                record.scores =
                    turn.choices.map(|own| own.read(&logits, is_healthy && !is_spoiled, has_blend));
            }
        }
        Ok(())
    }
}

impl Simulation {
    pub fn run(
        &mut self,
        turn: &Turn,
        records: &mut [Record],
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Vec<Step>, Error> {
        let workload = Workload { pinned: self.calibration.as_ref(), ..turn.workload };
        workload.vet()?;
        // A batch is divided as a run on this machine would divide it.
        let workload = workload.divided(Residence::Host, &|footprint| footprint.fits(None))?;
        workload.admit_simulation()?;
        let planned = workload.planned(on_event)?;
        self.calibration = Some(planned.transformer.calibration().unsampled());
        for (part, records) in records.chunks_mut(planned.plan.lanes()).enumerate() {
            self.run_part(turn, &planned, part, records, on_event)?;
        }
        Ok(together(records))
    }

    fn run_part(
        &mut self,
        turn: &Turn,
        Planned { transformer, plan }: &Planned,
        part: usize,
        records: &mut [Record],
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        let Turn { workload, prompts, .. } = turn;
        let (count, all, parts) = (records.len(), prompts.list().len(), plan.parts());
        // The tokens of several lanes wait until all have run, since they share the room in a health vector.
        let (mut held, mut mean_health) = (Vec::new(), vec![0.0; workload.new_tokens]);
        for (lane, record) in records.iter_mut().enumerate() {
            let (number, mut outcomes) = (part * plan.lanes() + lane, Vec::new());
            let prompt = prompts.numbered(number);
            let noise: Vec<_> =
                prompt.sampling().noise(workload.new_tokens, workload.model.config().vocabulary).collect();
            let (tokens, history) = (prompts.padded(number), prompts.history_vector());
            let request = ClearRequest {
                lane,
                prompt: &tokens,
                length: prompt.private().len(),
                noise: &noise,
                history: &history,
            };
            // Spare lanes repeat the last prompt.
            let copies = if lane + 1 == count { plan.lanes() - lane } else { 1 };
            let mut cache = std::mem::take(&mut self.cache);
            let escapes = simulate_turn::<Error>(plan, request, &mut cache, &mut |event| {
                workload.options.cancellation.check()?;
                match event {
                    RunEvent::Progress(share) => on_event(Event::progress(
                        Stage::Generation,
                        (number as f64 + share * parts as f64) / all as f64,
                    )),
                    RunEvent::Token { one_hot, sketch, health, probe, bootstraps, lookups, seconds } => {
                        let (step, parts) = (record.steps.len(), parts as u64);
                        mean_health[step] +=
                            copies as f64 * health.iter().sum::<f64>() / plan.preset().slots() as f64;
                        record.steps.push(Step::measured(
                            plan,
                            step,
                            parts * bootstraps,
                            parts * lookups,
                            seconds,
                        ));
                        record.is_spoiled |= Reading::spoils_cache(&health);
                        let outcome = match plan.sketch().zip(sketch) {
                            Some((shape, sums)) => {
                                let state = probe.map(|probe| transformer.hidden_state(&probe));
                                Outcome::Token(Reading::sketched(shape, &sums, &health), state)
                            }
                            None => Outcome::Logits(one_hot.concat(), Reading::is_healthy(&health)),
                        };
                        if count == 1 {
                            outcome.record(turn, record, false, on_event)?
                        } else {
                            outcomes.push(outcome)
                        }
                    }
                }
                Ok(())
            })?;
            if turn.is_followed {
                self.cache = cache;
            }
            held.push((outcomes, escapes, prompt.private().len()));
        }

        let overflow = mean_health.iter().position(|&mean| !(0.0..HEALTH_CAPACITY).contains(&mean));
        for (record, (outcomes, escapes, length)) in records.iter_mut().zip(held) {
            for (step, outcome) in outcomes.into_iter().enumerate() {
                outcome.record(turn, record, overflow.is_some_and(|first| first <= step), on_event)?;
            }
            let padding = plan.prompt_start() + length..plan.prompt_start() + plan.prompt_tokens();
            let (unseen, overflow) =
                (padding.start - record.prompt_ids.len(), overflow.filter(|_| count > 1));
            record.causes =
                Some(Box::new(move |answer| causes(answer, &escapes, overflow, &padding, unseen)));
        }
        Ok(())
    }
}

/// The places that cut `answer` short or, if none did, the first where a value left its range without harm.
/// Positions are counted in the user's own text, which lacks those of the `padding`, and `unseen` ones before the prompt.
fn causes(
    answer: &Answer,
    escapes: &[RangeViolation],
    overflow: Option<usize>,
    padding: &Range<usize>,
    unseen: usize,
) -> Vec<String> {
    let describe = |escape: &RangeViolation| {
        if padding.contains(&escape.position) {
            return format!("in the padding after the prompt, {escape}");
        }
        let mut escape = escape.clone();
        escape.position -= unseen + if escape.position >= padding.end { padding.len() } else { 0 };
        escape.to_string()
    };
    if !answer.is_cut_short() {
        let is_read = |escape: &&RangeViolation| escape.step <= answer.tokens.len();
        return escapes.first().filter(is_read).map(describe).into_iter().collect();
    }
    let step = answer.tokens.len().saturating_sub(1);
    let own: Vec<String> = escapes.iter().filter(|escape| escape.step == step).map(describe).collect();
    match overflow {
        _ if !own.is_empty() => own,
        Some(first) if first == step => {
            vec!["a value of another prompt went so far out of range that it overflowed the batch's ciphertexts".into()]
        }
        _ => vec![format!("at token {}, the encrypted argmax left no token clearly in the lead", step + 1)],
    }
}
