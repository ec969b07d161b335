//! The one loop that runs conversations under encryption.

use hushloop_base::{Error, Event, Stage};
use hushloop_runtime::Role;

use crate::Conversation;

/// What happens around the passes of one conversation. An error from any method ends the loop.
pub trait Supervisor {
    /// This process's place among several ranks, if it does not run whole passes.
    fn role(&self) -> Option<Role<'_>> {
        None
    }

    /// Whether the loop should run another pass of an unfinished conversation.
    fn wants_more(&self, _conversation: &Conversation) -> bool {
        true
    }

    /// Called before each pass.
    fn before_pass(&mut self, _conversation: &Conversation) -> Result<(), Error> {
        Ok(())
    }

    /// Called after each operation, with the share of the job that is done.
    fn during_pass(&self, _share: f64) -> Result<(), Error> {
        Ok(())
    }

    /// Called after each pass, when the conversation can be saved.
    fn after_pass(
        &mut self,
        _conversation: &Conversation,
        _on_event: &mut dyn FnMut(Event),
    ) -> Result<(), Error> {
        Ok(())
    }
}

/// Runs a conversation until it has this many tokens, and does nothing else.
pub struct Until(pub usize);

impl Supervisor for Until {
    fn wants_more(&self, conversation: &Conversation) -> bool {
        conversation.tokens_done() < self.0
    }
}

/// Runs the conversations until each is done, or its supervisor wants no more.
///
/// They take one pass each in turn, so that a rank has work while another rank chooses a token.
pub fn drive<S: Supervisor>(
    jobs: &mut [(&mut Conversation, &mut S)],
    on_event: &mut dyn FnMut(Event),
) -> Result<(), Error> {
    let goes_on = |job: &Conversation, supervisor: &S| !job.is_done() && supervisor.wants_more(job);
    let share_of = |job: &Conversation| job.plan().share_before(job.passes_done());
    let mean =
        |shares: &[f64]| Event::progress(Stage::Generation, shares.iter().sum::<f64>() / shares.len() as f64);
    let mut shares = Vec::from_iter(jobs.iter().map(|(job, _)| share_of(job)));
    while jobs.iter().any(|(job, supervisor)| goes_on(job, supervisor)) {
        for (number, (job, supervisor)) in jobs.iter_mut().enumerate() {
            if !goes_on(job, supervisor) {
                continue;
            }
            supervisor.before_pass(job)?;
            shares[number] = share_of(job);
            on_event(mean(&shares));
            job.advance(supervisor.role(), &mut |share| {
                shares[number] = share;
                on_event(mean(&shares));
                supervisor.during_pass(share)
            })?;
            supervisor.after_pass(job, on_event)?;
        }
    }
    Ok(())
}
