//! One job on several ranks of MPI, and the exchanges by which they agree before it starts.

mod flow;
#[cfg(feature = "mpi")]
mod link;
mod post;
mod preparation;
mod store;

use std::cell::Cell;
use std::env;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::post::{Label, Post};
use crate::{Error, Event, Model, Options, Step};

/// Raise the number whenever a message, or the way in which work is dealt out, changes.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), ", protocol 2");

/// How the ranks share a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// Rank 0 runs the model, and the others take bootstraps and other work that needs no weights.
    Barriers,
    /// Each rank holds some of the layers.
    Layers,
}

/// What to run.
pub struct Assignment<'a> {
    /// How it is shared.
    pub split: Split,
    /// The evaluation keys of all the requests.
    pub keys: &'a Path,
    /// Each request, and its response.
    pub jobs: &'a [[PathBuf; 2]],
}

/// What one rank held and did.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RankReport {
    weight_bytes: u64,
    cache_bytes: u64,
    key_bytes: u64,
    bootstraps: u64,
    sent_bytes: u64,
}

/// What rank 0 knows at the end.
#[derive(Debug)]
pub struct ClusterReport {
    /// For each request.
    pub steps: Vec<Vec<Step>>,
    /// For each rank.
    pub ranks: Vec<RankReport>,
}

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(
        "--split needs MPI, which this build lacks: install Open MPI's headers and libclang, and build it with \
         `cargo install --locked --path crates/hushloop --features mpi`"
    )]
    NotBuilt,
    #[error("MPI could not be started, or was started before in this process")]
    Joined,
    #[error("rank {rank} and rank 0 differ in {what}. Give every rank the same program, files and options")]
    Differ { rank: usize, what: &'static str },
    #[error("{ranks} ranks cannot share {layers} layers. Start at most {layers}, or use --split barriers")]
    TooManyRanks { ranks: usize, layers: usize },
    #[error(
        "{0} differs from the first request in its public prefix, temperature or size of batch. Run it by itself"
    )]
    UnlikeRequests(String),
    #[error("{0} is named for two responses. Give each request its own")]
    SharedResponse(String),
    #[error("{0} is a pipe, or changed while the job was starting. Give every rank a regular file")]
    Unsteady(String),
    #[error(
        "the launcher started several tasks, but MPI sees only this one. Use the mpirun of the MPI that this program \
         was built with, or give srun --mpi=pmix"
    )]
    Alone,
    #[error("on rank {rank}: {message}")]
    OnRank { rank: usize, message: String },
    #[error("a message from rank {0} cannot be read. Give every rank the same program")]
    Unreadable(usize),
}

/// This process as a rank. Dropping it before all ranks know the outcome ends them all.
pub struct Cluster {
    post: Post,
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

    /// Does on every rank what [`run`](crate::run) does in one process. `load` gives the model and the options.
    /// Rank 0 writes the responses, and gets the events and the report.
    pub fn run(
        &self,
        assignment: &Assignment,
        load: impl FnOnce(&mut dyn FnMut(Event)) -> Result<(Model, Options), Error>,
        mut on_event: impl FnMut(Event),
    ) -> Result<Option<ClusterReport>, Error> {
        let on_event: &mut dyn FnMut(Event) = if self.rank() == 0 { &mut on_event } else { &mut |_| {} };
        self.same("their version", VERSION)?;
        let (model, options) = self.together(load(on_event))?;
        let report = self.prepare_and_compute(assignment, &model, &options, on_event)?;
        self.post.settle();
        Ok((self.rank() == 0).then_some(report))
    }

    fn ranks(&self) -> usize {
        self.post.identity.ranks
    }

    fn next_round(&self) -> Label {
        Label::Round(self.rounds.replace(self.rounds.get() + 1))
    }

    fn read<T: DeserializeOwned>(&self, from: usize, label: Label) -> Result<T, ClusterError> {
        serde_json::from_slice(&self.post.receive(from, label)).map_err(|_| ClusterError::Unreadable(from))
    }

    /// Rank 0's value, which only it has, on every rank.
    fn broadcast<T: Serialize + DeserializeOwned>(&self, value: Option<T>) -> Result<T, ClusterError> {
        let label = self.next_round();
        let Some(value) = value else { return self.read(0, label) };
        let bytes = serde_json::to_vec(&value).expect("these values are plain data");
        (1..self.ranks()).for_each(|to| self.post.send(to, label, bytes.clone()));
        Ok(value)
    }

    /// Every rank's value, on every rank.
    fn gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>, ClusterError> {
        let label = self.next_round();
        if self.rank() > 0 {
            self.post.send(0, label, serde_json::to_vec(&own).expect("these values are plain data"));
            return self.broadcast(None);
        }
        let others = (1..self.ranks()).map(|from| self.read(from, label));
        self.broadcast(Some([Ok(own)].into_iter().chain(others).collect::<Result<_, _>>()?))
    }

    /// Fails on every rank unless all have the same `value`.
    fn same(&self, what: &'static str, value: &str) -> Result<(), ClusterError> {
        let values = self.gather(blake3::hash(value.as_bytes()).to_string())?;
        let Some(rank) = values.iter().position(|value| *value != values[0]) else { return Ok(()) };
        self.post.settle();
        Err(ClusterError::Differ { rank, what })
    }

    /// Fails on every rank if `own` is a failure on any.
    fn together<T>(&self, own: Result<T, Error>) -> Result<T, Error> {
        let failures = self.gather(own.as_ref().err().map(Error::to_string))?;
        let Some((rank, message)) = (0..).zip(failures).find_map(|(rank, failure)| Some((rank, failure?)))
        else {
            return own;
        };
        self.post.settle();
        if rank == self.rank() { own } else { Err(ClusterError::OnRank { rank, message }.into()) }
    }
}
