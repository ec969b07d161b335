//! This process as a rank, and the exchanges by which all ranks agree.

use std::cell::Cell;
use std::env;

use hushloop_base::Error;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::ClusterError;
use crate::post::{Label, Post};

/// This process as a rank. Dropping it before all ranks know the outcome ends them all.
pub struct Cluster {
    pub(crate) post: Post,
    rounds: Cell<usize>,
}

impl Cluster {
    /// Starts MPI, which a process can do once. Without a launcher, it is the only rank.
    pub fn join() -> Result<Self, Error> {
        let post = Post::open()?;
        let is_several =
            |name| env::var(name).is_ok_and(|tasks| tasks.parse().is_ok_and(|tasks: usize| tasks > 1));
        // Under Open MPI's own launcher, Slurm's tasks are its daemons.
        let is_foreign = env::var_os("OMPI_COMM_WORLD_SIZE").is_none();
        if post.identity.ranks == 1
            && is_foreign
            && ["PMI_SIZE", "SLURM_STEP_NUM_TASKS"].into_iter().any(is_several)
        {
            return Err(ClusterError::Alone.into());
        }
        Ok(Self { post, rounds: Cell::new(0) })
    }

    /// Its number, from 0.
    pub fn rank(&self) -> usize {
        self.post.identity.rank
    }

    /// Whether it falls to this rank to print an error. It must do so before it drops this.
    pub fn reports_errors(&self) -> bool {
        self.rank() == 0 || !self.post.is_settled()
    }

    pub(crate) fn ranks(&self) -> usize {
        self.post.identity.ranks
    }

    fn next_round(&self) -> Label {
        Label::Round(self.rounds.replace(self.rounds.get() + 1))
    }

    fn read<T: DeserializeOwned>(&self, from: usize, label: Label) -> Result<T, ClusterError> {
        serde_json::from_slice(&self.post.receive(from, label)).map_err(|_| ClusterError::Unreadable(from))
    }

    /// Rank 0's value, which only it has, on every rank.
    pub(crate) fn broadcast<T: Serialize + DeserializeOwned>(
        &self,
        value: Option<T>,
    ) -> Result<T, ClusterError> {
        let label = self.next_round();
        let Some(value) = value else { return self.read(0, label) };
        let bytes = serde_json::to_vec(&value).expect("these values are plain data");
        (1..self.ranks()).for_each(|to| self.post.send(to, label, bytes.clone()));
        Ok(value)
    }

    /// Every rank's value, on every rank.
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>, ClusterError> {
        let label = self.next_round();
        if self.rank() > 0 {
            self.post.send(0, label, serde_json::to_vec(&own).expect("these values are plain data"));
            return self.broadcast(None);
        }
        let others = (1..self.ranks()).map(|from| self.read(from, label));
        self.broadcast(Some([Ok(own)].into_iter().chain(others).collect::<Result<_, _>>()?))
    }

    /// Fails on every rank unless all have the same `value`.
    pub(crate) fn same(&self, what: &'static str, value: &str) -> Result<(), ClusterError> {
        let values = self.gather(blake3::hash(value.as_bytes()).to_string())?;
        let Some(rank) = values.iter().position(|value| *value != values[0]) else { return Ok(()) };
        self.post.settle();
        Err(ClusterError::Differ { rank, what })
    }

    /// Fails on every rank if `own` is a failure on any.
    pub(crate) fn together<T>(&self, own: Result<T, Error>) -> Result<T, Error> {
        let failures = self.gather(own.as_ref().err().map(Error::to_string))?;
        let Some((rank, message)) = (0..).zip(failures).find_map(|(rank, failure)| Some((rank, failure?)))
        else {
            return own;
        };
        self.post.settle();
        if rank == self.rank() { own } else { Err(ClusterError::OnRank { rank, message }.into()) }
    }
}
