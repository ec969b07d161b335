//! What a rank does between passes: it keeps checkpoints from which all ranks can go on together.

use hushloop_base::{Error, Event};
use hushloop_engine::{Conversation, Supervisor, forget, resume};
use hushloop_plan::Division;
use hushloop_protocol::Reader;
use hushloop_runtime::Role;

use crate::Cluster;
use crate::post::{JobPost, Label};
use crate::store::Store;

/// Supervises one request on one rank.
pub(crate) struct RankSupervisor<'a> {
    cluster: &'a Cluster,
    post: JobPost<'a>,
    division: &'a Division,
    pub store: Store<'a>,
    /// The passes that rank 0 is known to have saved.
    confirmed: usize,
}

impl<'a> RankSupervisor<'a> {
    /// For request `number`.
    pub fn new(cluster: &'a Cluster, number: usize, division: &'a Division, store: Store<'a>) -> Self {
        Self { cluster, post: JobPost(&cluster.post, number), division, store, confirmed: 0 }
    }

    /// Brings `job` to rank 0's checkpoint if every rank has its part of that, and else leaves it at its beginning.
    pub fn resume(&mut self, job: &mut Conversation, on_event: &mut dyn FnMut(Event)) -> Result<(), Error> {
        let (cluster, rank) = (self.cluster, self.cluster.rank());
        let mut notice = if rank == 0 { resume(job, &self.store.after(0)) } else { None };
        let passes = cluster.broadcast((rank == 0).then(|| job.passes_done()))?;

        let mut lack = None;
        if rank > 0 && passes > 0 && self.all_keep_state() {
            let path = self.store.after(passes);
            lack = match Reader::open(&path).and_then(|file| job.restore_part(file)) {
                Ok(true) if job.passes_done() == passes => None,
                Ok(_) => Some(format!("{} is for another request or another plan", path.display())),
                Err(error) => Some(error.to_string()),
            };
        } else if rank > 0 {
            job.skip_to(passes);
        }
        if let Some((rank, lack)) =
            (0..).zip(cluster.gather(lack)?).find_map(|(rank, lack)| Some((rank, lack?)))
        {
            notice = Some(format!("Starting from the beginning, since on rank {rank} {lack}"));
            job.restart();
        }
        self.confirmed = job.passes_done();
        if rank > 0 {
            (0..self.confirmed).for_each(|earlier| forget(&self.store.after(earlier)));
        }
        notice.iter().for_each(|line| on_event(Event::Notice(line)));
        Ok(job.give_token(self.own_role())?)
    }

    fn own_role(&self) -> Role<'_> {
        Role { rank: self.cluster.rank(), division: self.division, courier: &self.post }
    }

    /// Whether every rank holds a part of the KV cache. Otherwise rank 0 holds all of it.
    fn all_keep_state(&self) -> bool {
        matches!(self.division, Division::Layers(_))
    }

    /// Removes the checkpoints that rank 0 has left behind. A rank leads it by its own distance from the pipeline's
    /// end, and by one pass more at most.
    fn catch_up(&mut self, passes_done: usize) {
        let (JobPost(post, number), rank) = (self.post, self.cluster.rank());
        while rank > 0 && self.all_keep_state() {
            let next = Label::Saved(number, self.confirmed + 1);
            if self.confirmed + rank + 1 >= passes_done && !post.has(0, next) {
                break;
            }
            post.receive(0, next);
            forget(&self.store.after(self.confirmed));
            self.confirmed += 1;
        }
    }
}

impl Supervisor for RankSupervisor<'_> {
    fn role(&self) -> Option<Role<'_>> {
        Some(self.own_role())
    }

    fn before_pass(&mut self, job: &Conversation) -> Result<(), Error> {
        self.catch_up(job.passes_done());
        Ok(())
    }

    fn after_pass(&mut self, job: &Conversation, _: &mut dyn FnMut(Event)) -> Result<(), Error> {
        let (JobPost(post, number), passes) = (self.post, job.passes_done());
        self.catch_up(passes);
        let (saved, save) =
            (Label::Saved(number, passes), || job.checkpoint().save(&self.store.after(passes)));
        let others = 1..if self.all_keep_state() { self.cluster.ranks() } else { 1 };
        match (self.cluster.rank(), job.is_done()) {
            (0, true) => job.save_response(self.store.response)?,
            (0, false) => {
                others.clone().for_each(|from| drop(post.receive(from, saved)));
                save()?;
                others.for_each(|to| post.send(to, saved, Vec::new()));
            }
            (_, false) if self.all_keep_state() => save().map(|()| post.send(0, saved, Vec::new()))?,
            _ => {}
        }
        Ok(())
    }
}
