//! Which calls of a batch share one job.

use hushloop_protocol::MAX_BATCH;
use hushloop_protocol::wire::Job;

use crate::call::Call;
use crate::shared::Shared;
use crate::upstream::{LABEL_PREFIX, Question};

pub struct Group {
    /// Each with the index of its line.
    pub calls: Vec<(usize, Call)>,
    /// Once the server has queued it.
    pub job: Option<Job>,
}

impl Group {
    /// Puts `call` into the latest group that takes it, or into a new one.
    ///
    /// To leave out the calls of whole groups changes no other group, so a restart finds the jobs that are still unread.
    pub fn place(groups: &mut Vec<Self>, line: usize, call: Call) {
        let latest = groups.iter_mut().rfind(|group| are_alike(&group.calls[0].1, &call));
        match latest.filter(|group| group.inputs() + call.question.inputs.len() <= MAX_BATCH) {
            Some(group) => group.calls.push((line, call)),
            None => groups.push(Self { calls: vec![(line, call)], job: None }),
        }
    }

    pub fn inputs(&self) -> usize {
        self.calls.iter().map(|(_, call)| call.question.inputs.len()).sum()
    }

    pub fn question(&self) -> Question {
        let inputs = self.calls.iter().flat_map(|(_, call)| call.question.inputs.iter().cloned()).collect();
        Question { inputs, ..self.calls[0].1.question.clone() }
    }

    pub fn label(&self, shared: &Shared, batch: &str) -> String {
        let lines = Vec::from_iter(self.calls.iter().map(|(line, _)| line));
        format!("{LABEL_PREFIX}{}", shared.store.fingerprint(&(batch, lines)))
    }
}

/// Whether each costs no more in the other's company. A call that samples stays alone, since its draws depend on its place.
fn are_alike(one: &Call, other: &Call) -> bool {
    let [own, others] = [one, other].map(|Call { question, encoded, .. }| {
        (
            question.temperature,
            question.tokens,
            &question.system,
            &encoded.prefix,
            encoded.padded,
            question.padded,
        )
    });
    own == others && one.question.temperature == 0.0
}
