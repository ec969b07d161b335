//! The thread that makes every MPI call.
//!
//! MPI moves a message only while it is called, and its own waits spin. This thread polls and sleeps instead, so
//! messages cross while the rank computes, and a rank that waits leaves its cores to others.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use mpi::traits::{Communicator, Destination, MatchedReceiveVec, Source};

use crate::order::{Identity, Order};

/// Short beside any task that crosses. At a sixth of this, polling takes 3% of a core.
const IDLE_PAUSE: Duration = Duration::from_millis(3);
const SENDING_PAUSE: Duration = Duration::from_micros(50);

/// MPI counts bytes in 31 bits, so a longer message travels in pieces. The tag says whether more follow.
const PIECE_BYTES: usize = 1 << 26;
const LAST: i32 = 0;
const MORE: i32 = 1;

/// Runs until it is told to leave. If `orders` is dropped first, it ends every rank.
pub(crate) fn serve(joined: Sender<Identity>, orders: Receiver<Order>, inbox: Sender<(usize, Vec<u8>)>) {
    let Some((universe, _)) = mpi::initialize_with_threading(mpi::Threading::Funneled) else { return };
    let world = universe.world();
    let (rank, ranks) = (world.rank() as usize, world.size() as usize);
    // A rank that has stopped listening is about to leave or to abort.
    let _ =
        joined.send(Identity { rank, ranks, host: mpi::environment::processor_name().unwrap_or_default() });

    let mut unfinished = vec![Vec::new(); ranks];
    let mut collect = || {
        while let Some(probed) = world.any_process().immediate_matched_probe() {
            let (mut piece, status) = probed.matched_receive_vec::<u8>();
            let from = status.source_rank() as usize;
            unfinished[from].append(&mut piece);
            if status.tag() == LAST {
                let _ = inbox.send((from, std::mem::take(&mut unfinished[from])));
            }
        }
    };
    loop {
        collect();
        let (to, bytes) = match orders.recv_timeout(IDLE_PAUSE) {
            Ok(Order::Send(to, bytes)) => (world.process_at_rank(to as i32), bytes),
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) if ranks > 1 => world.abort(1),
            Ok(Order::Leave) | Err(RecvTimeoutError::Disconnected) => return,
        };
        let count = bytes.len().div_ceil(PIECE_BYTES);
        for (index, piece) in bytes.chunks(PIECE_BYTES).enumerate() {
            mpi::request::scope(|scope| {
                let mut request =
                    to.immediate_send_with_tag(scope, piece, if index + 1 == count { LAST } else { MORE });
                // The other rank may be sending too.
                while let Err(pending) = request.test() {
                    request = pending;
                    collect();
                    thread::sleep(SENDING_PAUSE);
                }
            });
        }
    }
}
