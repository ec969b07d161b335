//! One rank's part of a job on ciphertexts.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use hushloop_base::{Cause, ErrorKind};
use hushloop_ckks::{Ciphertext, ResultCiphertext};
use hushloop_graph::{Graph, Op, Product, State};
use hushloop_plan::{Act, Division, Item, Portion, Task};

use crate::EncryptedRun;
use crate::encrypted::{read_words, write_words};
use crate::executor::{Event, HEALTH, versions};

/// Names a message of one pass, from one rank to another.
#[derive(Clone, Copy, Debug)]
pub enum Parcel {
    /// What an instruction reads.
    Item(Item),
    /// A piece of the token that the pass chose, for the rank that embeds it.
    Token(usize),
    /// A rank's counts and its sum of range checks, for rank 0.
    Summary,
}

/// Carries one job's messages. A link that breaks ends every rank, so no call fails.
pub trait Courier {
    /// Returns at once.
    fn send(&self, to: usize, pass: usize, parcel: Parcel, bytes: Vec<u8>);
    /// Waits for that message, whatever others came first.
    fn receive(&self, from: usize, pass: usize, parcel: Parcel) -> Vec<u8>;
}

/// A rank's place in a job.
#[derive(Clone, Copy)]
pub struct Role<'a> {
    /// Its number.
    pub rank: usize,
    /// The same on every rank.
    pub division: &'a Division,
    /// Its link to the others.
    pub courier: &'a dyn Courier,
}

/// A ciphertext could not be packed, or came damaged.
#[derive(Debug, thiserror::Error)]
#[error("a ciphertext could not cross between ranks: {0}. Run the same command again to resume")]
pub struct Undeliverable(#[from] io::Error);

impl Cause for Undeliverable {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Server
    }
}

impl EncryptedRun<'_> {
    /// Runs this rank's part of the next pass, as [`advance`](Self::advance) runs a whole one. Only rank 0 gets tokens.
    pub fn advance_as<E: From<Undeliverable>>(
        &mut self,
        role: Role,
        on_event: &mut dyn FnMut(Event<ResultCiphertext>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.take_token(role)?;
        let (plan, index, pass_start) = (self.0.plan.clone(), self.passes_done(), self.0.open());
        let (pass, schedule, lanes) =
            (&plan.passes()[index], plan.schedule(index, 0), plan.lane_graphs(index));
        let (acts, values) = role.division.acts(&plan, &schedule, role.rank);
        let share = |act: &Act| if let Act::Run(task) = act { task.seconds } else { 0.0 };
        let (start, end) = (plan.share_before(index), plan.share_before(index + 1));
        let own = acts.iter().map(share).sum::<f64>().max(f64::MIN_POSITIVE);

        let (mut values, mut done) = (vec![None; values], 0.0);
        for act in &acts {
            match *act {
                Act::Run(ref task) => {
                    let Task { instruction, node, .. } = &**task;
                    match &task.portion {
                        Portion::Whole => {
                            self.0.execute(pass, &schedule, &lanes, instruction, node, &mut values)
                        }
                        Portion::Pairs(numbers) => {
                            values[node.outputs.start] = Some(self.part_of(task, numbers, &lanes, &values));
                        }
                        // The lanes' graphs have no such node, and need none.
                        Portion::Sum => self.0.execute(pass, &schedule, &[], instruction, node, &mut values),
                    }
                    done += share(act);
                    on_event(Event::Progress(start + (end - start) * (done / own).min(1.0)))?;
                }
                Act::Send(item, to) => {
                    let vector = match item {
                        Item::Value(value) => {
                            values[value].as_ref().expect("a value is sent once it is made")
                        }
                        Item::Block(state) => &self.0.memory.stored[&state],
                    };
                    role.courier.send(to, index, Parcel::Item(item), self.packed(Vec::new(), vector)?);
                }
                Act::Receive(item, from) => {
                    let vector =
                        self.unpacked(&mut &role.courier.receive(from, index, Parcel::Item(item))[..])?;
                    match item {
                        Item::Value(value) => values[value] = Some(vector),
                        Item::Block(state) => drop(self.0.memory.stored.insert(state, vector)),
                    }
                }
                Act::Free(Item::Value(value)) => values[value] = None,
                Act::Free(Item::Block(state)) => drop(self.0.memory.stored.remove(&state)),
            }
        }

        if role.rank > 0 {
            self.0.tally(pass_start);
            return Ok(self.send_summary(role, index)?);
        }
        (1..role.division.ranks()).try_for_each(|from| self.add_summary(role, index, from))?;
        self.0.tally(pass_start);
        self.give_token(role)?;
        self.0.close(on_event)
    }

    /// Sends the token of the latest pass to the rank that embeds it. Rank 0 must call this after a
    /// [`restore`](Self::restore).
    pub fn give_token(&self, role: Role) -> Result<(), Undeliverable> {
        let Some((pass, tensor)) = self.travelling_token(role).filter(|_| role.rank == 0) else {
            return Ok(());
        };
        for (state, piece) in self.0.memory.tokens.range(State { tensor, index: 0 }..) {
            let bytes = self.packed(Vec::new(), piece)?;
            role.courier.send(role.division.embedder(), pass, Parcel::Token(state.index), bytes);
        }
        Ok(())
    }

    /// The memory of the cache that this rank holds.
    pub fn cache_bytes(&self) -> u64 {
        self.0.memory.stored.values().map(|block| self.0.plan.preset().ciphertext_bytes(block.level())).sum()
    }

    fn part_of(
        &mut self,
        Task { instruction, node, .. }: &Task,
        numbers: &Range<usize>,
        lanes: &[Graph],
        values: &[Option<Arc<Ciphertext>>],
    ) -> Arc<Ciphertext> {
        let (Op::Scores { pairing, cache, .. } | Op::Mix { pairing, cache }) = &node.op else {
            unreachable!("no other node has parts")
        };
        let inputs = self.0.inputs(instruction, node, values);
        Arc::new(self.0.backend.part(
            &versions(lanes, instruction, node),
            numbers.clone(),
            &Vec::from_iter(inputs.iter().map(Arc::as_ref)),
            &|block| self.0.memory.block(pairing, cache, block),
        ))
    }

    fn take_token(&mut self, role: Role) -> Result<(), Undeliverable> {
        if let Some((pass, tensor)) =
            self.travelling_token(role).filter(|_| role.rank == role.division.embedder())
        {
            for index in 0..self.0.plan.token_pieces() {
                let piece = self.unpacked(&mut &role.courier.receive(0, pass, Parcel::Token(index))[..])?;
                self.0.memory.tokens.insert(State { tensor, index }, piece);
            }
        }
        Ok(())
    }

    /// The latest pass and its token's position, if it chose one that another rank will embed.
    fn travelling_token(&self, role: Role) -> Option<(usize, usize)> {
        let index = self.passes_done().checked_sub(1)?;
        let pass = &self.0.plan.passes()[index];
        let travels = pass.product != Product::Cache
            && role.division.embedder() > 0
            && !self.passes_done().is_multiple_of(self.0.plan.part_passes());
        travels.then_some((index, pass.positions.end))
    }

    /// Leaves this rank with no counts and no range checks of its own.
    fn send_summary(&mut self, role: Role, pass: usize) -> Result<(), Undeliverable> {
        let (memory, mut bytes) = (&mut self.0.memory, Vec::new());
        let counts =
            [&mut memory.bootstraps, &mut memory.lookups, &mut memory.range_checks].map(std::mem::take);
        write_words(&mut bytes, &counts)?;
        if let Some(health) = memory.stored.remove(&HEALTH) {
            bytes = self.packed(bytes, &health)?;
        }
        role.courier.send(0, pass, Parcel::Summary, bytes);
        Ok(())
    }

    fn add_summary(&mut self, role: Role, pass: usize, from: usize) -> Result<(), Undeliverable> {
        let bytes = role.courier.receive(from, pass, Parcel::Summary);
        let mut rest = &bytes[..];
        let [bootstraps, lookups, range_checks] = read_words(&mut rest)?;
        self.0.memory.bootstraps += bootstraps;
        self.0.memory.lookups += lookups;
        if range_checks > 0 {
            let terms = self.unpacked(&mut rest)?;
            self.0.add_range_checks(terms, range_checks);
        }
        Ok(())
    }

    fn packed(&self, mut bytes: Vec<u8>, vector: &Ciphertext) -> Result<Vec<u8>, Undeliverable> {
        vector.write_to(self.0.backend.evaluator.context(), &mut bytes)?;
        Ok(bytes)
    }

    fn unpacked(&self, bytes: &mut dyn Read) -> Result<Arc<Ciphertext>, Undeliverable> {
        Ok(Arc::new(Ciphertext::read_from(self.0.backend.evaluator.context(), bytes)?))
    }
}
