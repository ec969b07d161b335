//! Passing the files between a client and a server that share one process.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::Arc;

use hushloop_base::SystemError;
use hushloop_ckks::Context;
use hushloop_client::Client;
use hushloop_protocol::{EvaluationKeysReader, Fault, Reader};
use hushloop_tfhe::Evaluators;

use crate::{Error, Event, Stage};

/// Passes a small file from one side to the other, in memory.
pub(crate) fn hand_over(
    name: &str,
    write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
) -> Result<Reader<io::Cursor<Vec<u8>>>, Error> {
    let mut bytes = Vec::new();
    write(&mut bytes).map_err(|error| Fault::Write(error).of(name))?;
    Ok(Reader::new(io::Cursor::new(bytes), name)?)
}

/// The server loads the keys from a pipe while the client makes them, so that they are held only once.
pub(crate) fn stream_keys(
    client: &Client,
    context: &Arc<Context>,
    with_tables: bool,
    on_event: &mut dyn FnMut(Event),
) -> Result<Evaluators, Error> {
    const NAME: &str = "the stream of evaluation keys";
    let (source, sink) = io::pipe().map_err(SystemError)?;
    // Each end blocks on the pipe, so on one shared pool either could starve the other.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build();
    let pool = pool.map_err(|error| SystemError(io::Error::other(error)))?;
    let mut written = Ok(());
    let evaluator = pool.in_place_scope(|scope| {
        scope.spawn(|_| written = client.write_evaluation_keys(sink, &mut |_| {}));
        // A failure drops `source`, which ends the writer too.
        EvaluationKeysReader::new(Reader::new(source, NAME)?)?.load(
            context,
            with_tables,
            &mut Stage::KeyGeneration.reporter(on_event),
        )
    });
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Fault::Write(error).of(NAME).into()),
        _ => Ok(evaluator?),
    }
}

/// A pipe within one thread: it never blocks, and reads as ended while it is empty.
#[derive(Default)]
pub(crate) struct Queue(RefCell<VecDeque<u8>>);

impl Write for &Queue {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for &Queue {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.borrow_mut().read(into)
    }
}
