//! Counting and timing the calls of the CPU kernels.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// What a kernel does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// From coefficients to evaluations.
    Forward,
    /// The way back.
    Inverse,
    /// From some primes to others.
    Convert,
    /// A sum of products.
    Dot,
    /// From slots to coefficients.
    Encode,
    /// Exchanging neighbours.
    Conjugate,
    /// The leading digit of a blind rotation's step.
    TopDigit,
    /// That digit times the key.
    ExternalProduct,
}

const KINDS: usize = Kind::ExternalProduct as usize + 1;

impl Kind {
    /// Its name in a report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "NTT",
            Self::Inverse => "inverse NTT",
            Self::Convert => "base conversion",
            Self::Dot => "multiply-accumulate",
            Self::Encode => "encoding",
            Self::Conjugate => "conjugation",
            Self::TopDigit => "rotation digit",
            Self::ExternalProduct => "external product",
        }
    }
}

/// All that decides the arithmetic of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    /// The kernel.
    pub kind: Kind,
    /// The values of each limb that it covers.
    pub length: usize,
    /// A sum's terms, a conversion's primes, or 1 for a transform that first reduces its input. Otherwise 0.
    pub inputs: usize,
    /// A conversion's target primes. Otherwise 0.
    pub targets: usize,
}

impl Shape {
    /// With no inputs or targets.
    pub fn of(kind: Kind, length: usize) -> Self {
        Self { kind, length, inputs: 0, targets: 0 }
    }
}

/// A kernel call that can be counted.
pub(crate) trait Shaped {
    fn shape(&self) -> Shape;
}

/// One thread's calls of one shape.
#[derive(Clone, Copy, Debug)]
pub struct Tally {
    /// That shape.
    pub shape: Shape,
    /// How many there were.
    pub calls: u64,
    /// Their wall time.
    pub seconds: f64,
}

/// One thread's tallies, by kind. No other thread takes the lock while calls are counted.
type Ledger = Mutex<[Vec<Tally>; KINDS]>;

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static LEDGERS: Mutex<Vec<Arc<Ledger>>> = Mutex::new(Vec::new());

thread_local! {
    static LEDGER: Arc<Ledger> = {
        let ledger = Arc::default();
        locked(&LEDGERS).push(Arc::clone(&ledger));
        ledger
    };
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work`, and tallies every kernel that this process calls meanwhile.
pub fn record(work: impl FnOnce()) -> Vec<Tally> {
    IS_COUNTING.store(true, Ordering::SeqCst);
    work();
    IS_COUNTING.store(false, Ordering::SeqCst);
    locked(&LEDGERS).iter().flat_map(|ledger| std::mem::take(&mut *locked(ledger))).flatten().collect()
}

/// Tallies a call when it is dropped.
pub(crate) struct Timer(Shape, Instant);

impl Timer {
    /// Unless calls are being counted, this costs one load and one branch.
    #[inline]
    pub fn start(call: &impl Shaped) -> Option<Self> {
        IS_COUNTING.load(Ordering::Relaxed).then(|| Self(call.shape(), Instant::now()))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let (shape, seconds) = (self.0, self.1.elapsed().as_secs_f64());
        LEDGER.with(|ledger| {
            let tallies = &mut locked(ledger)[shape.kind as usize];
            match tallies.iter_mut().find(|tally| tally.shape == shape) {
                Some(tally) => {
                    *tally = Tally { shape, calls: tally.calls + 1, seconds: tally.seconds + seconds }
                }
                None => tallies.push(Tally { shape, calls: 1, seconds }),
            }
        });
    }
}
