//! A rank's passes, with checkpoints from which all ranks can go on together.

use hushloop_ckks::{Context, SeededCiphertext};
use hushloop_plan::{Division, Plan};
use hushloop_protocol::{FinishedToken, JobHeader, save_checkpoint};
use hushloop_runtime::{EncryptedRun, Event as RunEvent, Role};
use hushloop_tfhe::Evaluators;

use super::Cluster;
use super::post::{JobPost, Label};
use super::store::Store;
use crate::resume::{Resumable, forget, restore};
use crate::{Error, Event, Stage, Step, device};

/// One request on one rank.
pub(super) struct Flow<'a> {
    cluster: &'a Cluster,
    number: usize,
    plan: &'a Plan<'a>,
    job: &'a JobHeader,
    division: &'a Division,
    evaluators: &'a Evaluators,
    store: Store<'a>,
    run: EncryptedRun<'a>,
    /// Only rank 0 has any.
    tokens: Vec<FinishedToken>,
    /// The passes that rank 0 is known to have saved.
    confirmed: usize,
}

impl<'a> Flow<'a> {
    /// Goes on from rank 0's checkpoint if every rank has its part of that, and else from the beginning.
    pub fn take_up(
        cluster: &'a Cluster,
        number: usize,
        (plan, job): (&'a Plan<'a>, &'a JobHeader),
        (division, evaluators): (&'a Division, &'a Evaluators),
        store: Store<'a>,
        prompt: Vec<Vec<SeededCiphertext>>,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Self, Error> {
        let rank = cluster.rank();
        let fresh = || EncryptedRun::part(plan, evaluators, prompt.clone());
        let (mut run, mut tokens, mut opening) = (fresh(), Vec::new(), None);
        if rank == 0 {
            let checkpoint = store.after(0);
            let resumable =
                Resumable { plan, evaluators, job, checkpoint: &checkpoint, response: store.response };
            let mut keep = |event: Event| {
                if let Event::Notice(line) = event {
                    opening = Some(line.to_owned());
                }
            };
            (run, tokens) = resumable.take_up(store.origin, prompt.clone(), &mut keep);
        }
        let mut passes = cluster.broadcast((rank == 0).then(|| run.passes_done()))?;

        let mut lack = None;
        if let (1.., 1.., Division::Layers(_)) = (rank, passes, division) {
            let path = store.after(passes);
            lack = match restore(&path, store.origin, evaluators.context(), &mut run) {
                Ok(Some(_)) if run.passes_done() == passes => None,
                Ok(_) => Some(format!("{} is for another request or another plan", path.display())),
                Err(error) => Some(error.to_string()),
            };
        } else if rank > 0 {
            run.skip_to(passes);
        }
        if let Some((rank, lack)) =
            (0..).zip(cluster.gather(lack)?).find_map(|(rank, lack)| Some((rank, lack?)))
        {
            opening = Some(format!("Starting from the beginning, since on rank {rank} {lack}"));
            (run, tokens, passes) = (fresh(), Vec::new(), 0);
        }
        if rank > 0 {
            (0..passes).for_each(|earlier| forget(&store.after(earlier)));
        }
        opening.iter().for_each(|line| on_event(Event::Notice(line)));

        run.give_token(Role { rank, division, courier: &JobPost(&cluster.post, number) })?;
        Ok(Self { cluster, number, plan, job, division, evaluators, store, run, tokens, confirmed: passes })
    }

    /// Takes one pass of each request in turn, so that a rank has work while another's token is being chosen.
    pub fn compute(flows: &mut [Self], on_event: &mut dyn FnMut(Event)) -> Result<(), Error> {
        let mut shares =
            Vec::from_iter(flows.iter().map(|flow| flow.plan.share_before(flow.run.passes_done())));
        while flows.iter().any(|flow| !flow.run.is_done()) {
            for flow in flows.iter_mut().filter(|flow| !flow.run.is_done()) {
                let number = flow.number;
                flow.advance(&mut |share| {
                    shares[number] = share;
                    let share = shares.iter().sum::<f64>() / shares.len() as f64;
                    on_event(Event::Progress { stage: Stage::Generation, share });
                })?;
            }
        }
        Ok(())
    }

    pub fn cache_bytes(&self) -> u64 {
        self.run.cache_bytes()
    }

    /// Removes the checkpoints. The response must be on the disk.
    pub fn finish(self) -> Vec<Step> {
        self.store.clear();
        Step::of_tokens(self.plan, &self.tokens)
    }

    fn context(&self) -> &'a Context {
        self.evaluators.context()
    }

    /// Removes the checkpoints that rank 0 has left behind. A rank leads it by its own distance from the pipeline's
    /// end, and by one pass more at most.
    fn catch_up(&mut self) {
        let (post, rank) = (&self.cluster.post, self.cluster.rank());
        while rank > 0 && matches!(self.division, Division::Layers(_)) {
            let next = Label::Saved(self.number, self.confirmed + 1);
            if self.confirmed + rank + 1 >= self.run.passes_done() && !post.has(0, next) {
                break;
            }
            post.receive(0, next);
            forget(&self.store.after(self.confirmed));
            self.confirmed += 1;
        }
    }

    fn advance(&mut self, progress: &mut dyn FnMut(f64)) -> Result<(), Error> {
        let (post, rank, context) = (&self.cluster.post, self.cluster.rank(), self.context());
        let keeps_state = matches!(self.division, Division::Layers(_));
        self.catch_up();
        let role = Role { rank, division: self.division, courier: &JobPost(post, self.number) };
        self.run.advance_as::<Error>(role, &mut |event| {
            match event {
                RunEvent::Progress(share) => progress(share),
                RunEvent::Token { one_hot, health, bootstraps, lookups, seconds, .. } => {
                    let parts = [one_hot, vec![health]].concat();
                    self.tokens.push(FinishedToken { parts, bootstraps, lookups, seconds });
                }
            }
            Ok(device::status(context)?)
        })?;

        self.catch_up();
        let (passes, Self { plan, job, evaluators, .. }) = (self.run.passes_done(), &*self);
        let (checkpoint, saved) = (&self.store.after(passes), Label::Saved(self.number, passes));
        let save = || {
            let (origin, lookups) = (self.store.origin, self.run.lookups());
            save_checkpoint(checkpoint, context, job, origin, &self.tokens, lookups, |sink| {
                self.run.save(sink)
            })
        };
        let others = 1..if keeps_state { self.cluster.ranks() } else { 1 };
        match (rank, self.run.is_done()) {
            (0, true) => {
                let resumable =
                    Resumable { plan, evaluators, job, checkpoint, response: self.store.response };
                resumable.write_response(&self.tokens)?;
            }
            (0, false) => {
                others.clone().for_each(|from| drop(post.receive(from, saved)));
                save()?;
                others.for_each(|to| post.send(to, saved, Vec::new()));
            }
            (_, false) if keeps_state => save().map(|()| post.send(0, saved, Vec::new()))?,
            _ => {}
        }
        Ok(())
    }
}
