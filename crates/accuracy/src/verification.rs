//! AR-HE's checks of a run against the plain model. They are the client's, since they need the tokens.

use hushloop_base::Error;
use hushloop_client::{Reading, Sampling};
use hushloop_model::{Forward, KvCache, Matrix, Model, Observer};

use crate::plain::{Overflow, draw};

/// How a run compares with the plain model, which reads the same tokens at every step.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Verification {
    /// One for each step, up to and including the one that ended the answer.
    pub steps: Vec<Comparison>,
}

/// One step of a [`Verification`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// The run's token, unless it is out of range.
    pub id: Option<u32>,
    /// The plain model's token.
    pub plain_id: u32,
    /// Its lead over the runner-up in logits.
    pub gap: f64,
    /// The cosine between the two final hidden states, which is 1 at exact agreement. It is 0 if the run's
    /// state is zero or not finite.
    pub alignment: f64,
}

impl Comparison {
    /// Whether both chose the same token.
    pub fn agrees(&self) -> bool {
        self.id == Some(self.plain_id)
    }
}

impl Verification {
    /// The share of steps that agree.
    pub fn agreement(&self) -> f64 {
        self.steps.iter().filter(|step| step.agrees()).count() as f64 / self.steps.len() as f64
    }

    /// The index of the first step that does not agree.
    pub fn first_difference(&self) -> Option<usize> {
        self.steps.iter().position(|step| !step.agrees())
    }

    /// Follows the run through `probed`: the token and the final hidden state of each step.
    #[doc(hidden)]
    pub fn of(
        model: &Model,
        prompt_ids: &[u32],
        sampling: &Sampling,
        probed: &[(Reading, Vec<f32>)],
    ) -> Result<Self, Error> {
        let (forward, mut cache) = (Forward::new(model), KvCache::new(model.config()));
        let (mut input, mut steps) = (prompt_ids.to_vec(), Vec::new());
        let mut noise = sampling.noise(probed.len(), model.config().vocabulary);
        for (reading, state) in probed {
            let mut plain = LastState::default();
            let logits = forward.extend(&mut [(&mut cache, &input)], &mut plain);
            let (plain_id, gap) =
                draw(logits.row(input.len() - 1), sampling, noise.next()).ok_or(Overflow)?;
            let id = match *reading {
                Reading::Ok(id) | Reading::NearTie(id) => Some(id),
                Reading::OutOfRange => None,
            };
            steps.push(Comparison { id, plain_id, gap, alignment: cosine(state, &plain.0) });
            let Some(id) = id else { break };
            input = vec![id];
        }
        Ok(Self { steps })
    }
}

#[derive(Default)]
struct LastState(Vec<f32>);

impl Observer for LastState {
    fn final_state(&mut self, rows: &Matrix) {
        self.0 = rows.row(rows.rows - 1).to_vec();
    }
}

fn cosine(a: &[f32], b: &[f32]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    Some(dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()).filter(|cosine| cosine.is_finite()).unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_token_is_found_and_then_followed() {
        let model = Model::load(None, &|_| {}).unwrap();
        let verify = |prompt: &[u32], readings: &[Reading]| {
            let state = vec![1.0; model.config().hidden_size];
            let probed: Vec<_> = readings.iter().map(|&reading| (reading, state.clone())).collect();
            Verification::of(&model, prompt, &Sampling::default(), &probed).unwrap()
        };
        let next = |prompt: &[u32]| verify(prompt, &[Reading::OutOfRange]).steps[0].plain_id;
        let first = next(&[0, 500]);
        let wrong = next(&[0, 500, first]) ^ 1;
        let after_wrong = next(&[0, 500, first, wrong]);
        let readings = [
            Reading::Ok(first),
            Reading::NearTie(wrong),
            Reading::Ok(after_wrong),
            Reading::OutOfRange,
            Reading::Ok(1),
        ];

        let verification = verify(&[0, 500], &readings);
        assert_eq!(
            Vec::from_iter(verification.steps.iter().map(Comparison::agrees)),
            [true, false, true, false]
        );
        assert_eq!((verification.agreement(), verification.first_difference()), (0.5, Some(1)));
        assert!(verification.steps.iter().all(|step| step.alignment.abs() < 0.5));
    }

    #[test]
    fn alignment_is_a_cosine_or_zero() {
        assert_eq!(cosine(&[3.0, 4.0], &[-2.0, 0.0]), -0.6);
        assert_eq!([0.0, f32::NAN].map(|value| cosine(&[value], &[1.0])), [0.0, 0.0]);
    }
}
