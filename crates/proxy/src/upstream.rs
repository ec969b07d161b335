//! What the proxy needs of a client that holds the keys and talks to the server.

use hushloop_base::{Error, Event};
use hushloop_client::{Answer, Input};
use hushloop_protocol::ManifestHeader;
use hushloop_protocol::wire::Job;
use serde::Serialize;

/// How the label of each of the proxy's jobs starts.
pub const LABEL_PREFIX: &str = "proxy-";

/// What one job asks.
#[derive(Clone)]
pub struct Question {
    /// Several make a batch. Only messages go through the chat template.
    pub inputs: Vec<Input>,
    /// The text before each of them.
    pub system: String,
    /// The tokens to generate.
    pub tokens: usize,
    /// Zero takes the best token.
    pub temperature: f64,
    /// Only at a temperature.
    pub seed: Option<u64>,
    /// Whether the server should keep the job's cache, if it can.
    pub keep: bool,
    /// The length to show if it is sent whole, in place of the usual one.
    pub padded: Option<usize>,
}

/// A question's inputs as the model reads them.
#[derive(Clone, PartialEq, Serialize)]
pub struct Encoded {
    /// The tokens that the server reads in the clear.
    pub prefix: Vec<u32>,
    /// The other tokens of each input.
    pub private: Vec<Vec<u32>>,
    /// The length that the server sees of those.
    pub padded: usize,
}

/// A cheaper way to ask a question.
pub struct FollowUp {
    /// The id of the job that has answered its earlier messages.
    pub job: String,
    /// The messages after that answer.
    pub rest: Input,
}

/// An answer, with the text that each of its tokens completes.
#[derive(Clone)]
pub struct Spelt {
    /// The answer.
    pub answer: Answer,
    /// One for each token.
    pub pieces: Vec<String>,
}

/// One key folder's connection to one server.
pub trait Upstream: Send + Sync {
    /// What the server offers.
    fn manifest(&self) -> &ManifestHeader;

    /// Checks that `question` can be asked. It makes no call to the server.
    fn encode(&self, question: &Question) -> Result<Encoded, Error>;

    /// The length to show for `length` private tokens between `prefix` and `tokens`, or all that the context leaves.
    fn pad(&self, prefix: usize, length: usize, tokens: usize) -> usize;

    /// The job with this label, if the server has one.
    fn find(&self, label: &str, on_event: &mut dyn FnMut(Event)) -> Result<Option<Job>, Error>;

    /// Queues `question` under `label`, as the `follow_up` if the server can still answer that. If the label has a job that
    /// has neither failed nor been cancelled, it returns that one. To make room for its cache it may delete jobs that are `spare`.
    fn submit(
        &self,
        label: &str,
        question: &Question,
        follow_up: Option<&FollowUp>,
        spare: &dyn Fn(&Job) -> bool,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Job, Error>;

    /// Where `job` stands now.
    fn status(&self, job: &Job, on_event: &mut dyn FnMut(Event)) -> Result<Job, Error>;

    /// Downloads and decrypts the finished tokens of each input.
    fn fetch(&self, job: &Job, on_event: &mut dyn FnMut(Event)) -> Result<Vec<Spelt>, Error>;

    /// Drops the label of a job that nobody will ask for again.
    fn forget(&self, job: &Job) -> Result<(), Error>;

    /// Stops `job` for good.
    fn cancel(&self, job: &Job, on_event: &mut dyn FnMut(Event)) -> Result<(), Error>;
}
