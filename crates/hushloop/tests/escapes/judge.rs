//! Follows a simulated job with the plain model.

use std::convert::Infallible;
use std::env;
use std::path::PathBuf;

use hushloop_client::Reading;
use hushloop_model::{Forward, KvCache, Matrix, Model};
use hushloop_nn::{Calibration, Transformer, calibrate};
use hushloop_plan::Plan;
use hushloop_runtime::{Event, simulate};

/// A downloaded model's calibration is kept in `HUSHLOOP_CACHE`, if that is set.
pub fn calibration(model: &Model, prefix: &[u32], context: usize) -> Calibration {
    let cache = env::var_os("HUSHLOOP_CACHE").map(PathBuf::from).filter(|_| model.name() != "bundled");
    calibrate(model, prefix, context, cache.as_deref(), &mut |_| {}).unwrap()
}

/// A job counts up to its first token that is not `ok`, or up to its end token.
#[derive(Debug, Default)]
pub struct Outcome {
    pub tokens: usize,
    pub blends: usize,
    pub alarms: usize,
    /// The jobs in which a value left its range.
    pub escapes: usize,
    /// The `ok` tokens that followed an escape.
    pub ok_after_escape: usize,
    /// The most by which an `ok` step changed the distance between two of the five best logits.
    pub worst_error: f32,
    /// The most by which an `ok` token lay under the plain model's best.
    pub worst_shortfall: f32,
    /// The largest lead at which the circuit gave a blend.
    pub widest_tie: f32,
    /// The escapes that ended in an alarm.
    pub causes: Vec<String>,
}

impl Outcome {
    /// `plan` must have probes.
    pub fn judge(
        &mut self,
        transformer: &Transformer,
        forward: &Forward,
        plan: &Plan,
        prefix: &[u32],
        prompt: &[u32],
    ) {
        let (config, mut steps) = (transformer.config(), Vec::new());
        let Ok(escapes) = simulate::<Infallible>(plan, prompt, &[], &mut |event| {
            if let Event::Token { sketch, health, probe, .. } = event {
                let state = transformer.hidden_state(&probe.unwrap());
                steps.push((Reading::sketched(plan.sketch().unwrap(), &sketch.unwrap(), &health), state));
            }
            Ok(())
        });
        let ids: Vec<u32> = (steps.iter())
            .map_while(|(reading, _)| if let Reading::Ok(id) = reading { Some(*id) } else { None })
            .collect();
        let ending = ids.iter().position(|id| config.end_tokens.contains(id));
        let last = ending.unwrap_or(ids.len()).min(steps.len() - 1);
        let escaped = |step: usize| escapes.first().is_some_and(|escape| escape.step <= step);
        self.escapes += usize::from(escaped(last));

        let text = [prefix, prompt, &ids[..last]].concat();
        let states = forward.final_states(&mut [(&mut KvCache::new(config), &text)], &mut ());
        let logits = |data| forward.logits(&Matrix { rows: last + 1, columns: config.hidden_size, data });
        let plain = logits(states.data[states.data.len() - (last + 1) * config.hidden_size..].to_vec());
        let simulated = logits(steps[..=last].iter().flat_map(|(_, state)| state).copied().collect());
        for (step, (reading, _)) in steps[..=last].iter().enumerate() {
            let (plain, simulated) = (plain.row(step), simulated.row(step));
            let mut best: Vec<usize> = (0..plain.len()).collect();
            best.select_nth_unstable_by(5, |&a, &b| plain[b].total_cmp(&plain[a]));
            best[..5].sort_unstable_by(|&a, &b| plain[b].total_cmp(&plain[a]));
            self.tokens += 1;
            match *reading {
                Reading::Ok(id) => {
                    let errors = || best[..5].iter().map(|&id| simulated[id] - plain[id]);
                    let spread = errors().fold(f32::MIN, f32::max) - errors().fold(f32::MAX, f32::min);
                    self.worst_error = self.worst_error.max(spread);
                    self.worst_shortfall = self.worst_shortfall.max(plain[best[0]] - plain[id as usize]);
                    self.ok_after_escape += usize::from(escaped(step));
                }
                Reading::NearTie(_) => {
                    self.blends += 1;
                    self.widest_tie = self.widest_tie.max(plain[best[0]] - plain[best[1]]);
                }
                Reading::OutOfRange => {
                    self.alarms += 1;
                    let cause = escapes.iter().find(|escape| escape.step == step);
                    self.causes.push(cause.unwrap_or_else(|| panic!("no cause after {text:?}")).to_string());
                }
            }
        }
    }
}
