//! Where the kernels' time goes, and how little it could be.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::buffer::{Buffer, Limb};
use crate::kernel::{
    Conversion, Convert, Dot, Encode, ExternalProduct, Forward, Inverse, SwapPairs, TopDigit,
};
use crate::{ROTATION_DIGIT_BITS, Ring};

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

/// A job whose calls can be counted.
pub(crate) trait Shaped {
    fn shape(&self) -> Shape;
}

macro_rules! shaped {
    ($($job:ty: |$own:ident| $shape:expr;)+) => {$(
        impl Shaped for $job {
            fn shape(&self) -> Shape {
                let $own = self;
                $shape
            }
        }
    )+};
}

shaped! {
    Forward<'_>: |job| Shape { inputs: job.source.iter().len(), ..Shape::of(Kind::Forward, job.values.len()) };
    Inverse<'_>: |job| Shape::of(Kind::Inverse, job.values.len());
    Convert<'_, '_>: |job| Shape {
        inputs: job.shares.len(),
        targets: job.targets.len(),
        ..Shape::of(Kind::Convert, job.shares[0].0.len())
    };
    Dot<'_>: |job| Shape { inputs: job.terms.len(), ..Shape::of(Kind::Dot, job.out.len()) };
    Encode<'_>: |job| Shape::of(Kind::Encode, job.values.len());
    SwapPairs<'_>: |job| Shape::of(Kind::Conjugate, job.out.len());
    TopDigit<'_>: |job| Shape::of(Kind::TopDigit, job.out.len());
    ExternalProduct<'_>: |job| Shape::of(Kind::ExternalProduct, job.digits[0].len());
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
    pub fn start(job: &impl Shaped) -> Option<Self> {
        IS_COUNTING.load(Ordering::Relaxed).then(|| Self(job.shape(), Instant::now()))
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

/// One call of a kernel on operands of its own, which stay in the caches as it is repeated.
pub struct Rehearsal<'a> {
    ring: &'a Ring,
    shape: Shape,
    inputs: Vec<Limb>,
    outputs: Vec<Buffer>,
}

impl<'a> Rehearsal<'a> {
    /// The length is at most the ring's degree. A kernel's time does not depend on its data, so all values are 0.
    pub fn new(ring: &'a Ring, shape: Shape) -> Self {
        let zeros = |_| {
            let mut buffer = ring.buffer(shape.length);
            buffer.fill(0.0);
            buffer
        };
        let (inputs, outputs) = (0..(2 * shape.inputs).max(17), 0..shape.targets.max(2));
        Self {
            ring,
            shape,
            inputs: inputs.map(zeros).map(Limb::from).collect(),
            outputs: outputs.map(zeros).collect(),
        }
    }

    /// Makes the call.
    pub fn run(&mut self) {
        let Self { ring, shape, inputs, outputs } = self;
        let (kernel, prime, twiddles) = (ring.kernel, ring.modulus(0).value, &ring.modulus(0).twiddles);
        let share = |at: usize| (&inputs[at][..], 1.0 / prime as f64);
        let [values, second, ..] = &mut outputs[..] else { unreachable!("there are two outputs") };
        match shape.kind {
            Kind::Forward => {
                kernel.run(Forward {
                    values,
                    source: (shape.inputs > 0).then_some(&inputs[0]),
                    prime,
                    twiddles,
                });
            }
            Kind::Inverse => kernel.run(Inverse { values, factor: 1.0, prime, twiddles }),
            Kind::Convert => {
                let weights = || vec![1.0; shape.inputs];
                let targets =
                    outputs.iter_mut().map(|out| Conversion { out, prime, weights: weights(), wrap: 1.0 });
                let shares = Vec::from_iter((0..shape.inputs).map(share));
                kernel.run(Convert {
                    shares: &shares,
                    targets: &mut Vec::from_iter(targets.take(shape.targets)),
                });
            }
            Kind::Dot => {
                let term = |at: usize| [0, 1].map(|side| inputs[2 * at + side].operand(0));
                let terms: [_; crate::kernel::GROUP] = std::array::from_fn(term);
                kernel.run(Dot {
                    out: values,
                    start: 0,
                    terms: &terms[..shape.inputs],
                    accumulates: false,
                    prime,
                });
            }
            Kind::Encode => kernel.run(Encode { values, factor: 1.0, twiddles: &ring.tables.slot_twiddles }),
            Kind::Conjugate => kernel.run(SwapPairs { out: values, source: &inputs[0] }),
            Kind::TopDigit => {
                kernel.run(TopDigit {
                    out: values,
                    shares: [0, 1].map(share),
                    base: 2f64.powi(ROTATION_DIGIT_BITS),
                });
            }
            Kind::ExternalProduct => kernel.run(ExternalProduct {
                parts: [values, second],
                digits: [&inputs[12], &inputs[13]],
                factors: [14, 15, 16].map(|at| inputs[at].operand(0)),
                key: [0, 4, 8]
                    .map(|case| [0, 2].map(|row| [0, 1].map(|part| &inputs[case + row + part][..]))),
                prime,
            }),
        }
        black_box(outputs);
    }
}
