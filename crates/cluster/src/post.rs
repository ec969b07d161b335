//! Labelled messages between ranks, which are kept until they are asked for.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use hushloop_base::{Error, SystemError};
use hushloop_plan::Item;
use hushloop_runtime::{Courier, Parcel};

use crate::error::ClusterError;
use crate::order::{Identity, Order};

/// No two messages from one rank to another have the same.
#[derive(Clone, Copy)]
pub(crate) enum Label {
    /// One turn of an exchange among all ranks.
    Round(usize),
    /// Of a job and a pass.
    Parcel(usize, usize, Parcel),
    /// The sender has saved a job after so many passes.
    Saved(usize, usize),
}

type Trailer = [[u8; 8]; 5];

impl Label {
    /// Ranks compare their versions in round 0, so its trailer must never change.
    fn trailer(self) -> Trailer {
        let words = match self {
            Self::Round(round) => [0, round, 0, 0, 0],
            Self::Saved(job, passes) => [1, job, passes, 0, 0],
            Self::Parcel(job, pass, Parcel::Summary) => [2, job, pass, 0, 0],
            Self::Parcel(job, pass, Parcel::Token(piece)) => [3, job, pass, piece, 0],
            Self::Parcel(job, pass, Parcel::Item(Item::Value(value))) => [4, job, pass, value, 0],
            Self::Parcel(job, pass, Parcel::Item(Item::Block(block))) => {
                [5, job, pass, block.tensor, block.index]
            }
        };
        words.map(|word| (word as u64).to_le_bytes())
    }
}

/// Dropping it ends every rank, unless it was [settled](Self::settle).
pub(crate) struct Post {
    pub identity: Identity,
    pub sent_bytes: Cell<u64>,
    orders: Option<Sender<Order>>,
    inbox: Receiver<(usize, Vec<u8>)>,
    early: RefCell<HashMap<(usize, Trailer), Vec<u8>>>,
    is_settled: Cell<bool>,
    link: Option<JoinHandle<()>>,
}

type Link = fn(Sender<Identity>, Receiver<Order>, Sender<(usize, Vec<u8>)>);

#[cfg(feature = "mpi")]
const LINK: Option<Link> = Some(crate::link::serve);
#[cfg(not(feature = "mpi"))]
const LINK: Option<Link> = None;

impl Post {
    pub fn open() -> Result<Self, Error> {
        let serve = LINK.ok_or(ClusterError::NotBuilt)?;
        let ((joined, identity), (orders, taken), (delivered, inbox)) =
            (mpsc::channel(), mpsc::channel(), mpsc::channel());
        let link = thread::Builder::new().name("mpi".into()).spawn(move || serve(joined, taken, delivered));
        Ok(Self {
            link: Some(link.map_err(SystemError)?),
            identity: identity.recv().map_err(|_| ClusterError::Joined)?,
            sent_bytes: Cell::new(0),
            orders: Some(orders),
            inbox,
            early: RefCell::default(),
            is_settled: Cell::new(false),
        })
    }

    pub fn send(&self, to: usize, label: Label, mut bytes: Vec<u8>) {
        bytes.extend(label.trailer().as_flattened());
        self.sent_bytes.set(self.sent_bytes.get() + bytes.len() as u64);
        let orders = self.orders.as_ref().expect("they are taken only at the end");
        orders.send(Order::Send(to, bytes)).expect("the link ends only with the process");
    }

    pub fn receive(&self, from: usize, label: Label) -> Vec<u8> {
        loop {
            if let Some(bytes) = self.early.borrow_mut().remove(&(from, label.trailer())) {
                return bytes;
            }
            self.keep(self.inbox.recv().expect("the link ends only with the process"));
        }
    }

    /// Whether [`Self::receive`] would return at once.
    pub fn has(&self, from: usize, label: Label) -> bool {
        self.inbox.try_iter().for_each(|message| self.keep(message));
        self.early.borrow().contains_key(&(from, label.trailer()))
    }

    fn keep(&self, (sender, mut bytes): (usize, Vec<u8>)) {
        let (mut trailer, length) = (Trailer::default(), bytes.len() - size_of::<Trailer>());
        trailer.as_flattened_mut().copy_from_slice(&bytes[length..]);
        bytes.truncate(length);
        self.early.borrow_mut().insert((sender, trailer), bytes);
    }

    /// Records that every rank knows the outcome, so that all can leave in order.
    pub fn settle(&self) {
        self.is_settled.set(true);
    }

    pub fn is_settled(&self) -> bool {
        self.is_settled.get()
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        // If the link has gone, there is nothing left to end.
        let _ = self.orders.take().filter(|_| self.is_settled()).map(|orders| orders.send(Order::Leave));
        let _ = self.link.take().map(JoinHandle::join);
    }
}

/// The post of one job, by its number.
#[derive(Clone, Copy)]
pub(crate) struct JobPost<'a>(pub &'a Post, pub usize);

impl Courier for JobPost<'_> {
    fn send(&self, to: usize, pass: usize, parcel: Parcel, bytes: Vec<u8>) {
        self.0.send(to, Label::Parcel(self.1, pass, parcel), bytes);
    }

    fn receive(&self, from: usize, pass: usize, parcel: Parcel) -> Vec<u8> {
        self.0.receive(from, Label::Parcel(self.1, pass, parcel))
    }
}
