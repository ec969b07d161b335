//! A chain of steps on a few ciphertexts, with its bootstraps and levels chosen by the planner that real jobs use.
//!
//! Every form in a comparison is such a program, so none owes its time to a better placement than its rivals got.

use std::collections::HashMap;

use hushloop_approx::{Interval, Lut, Series};
use hushloop_ckks::{Ciphertext, Evaluator};
use hushloop_graph::{Graph, Lookup, Node, Op, Owners, State, Tabulated, Value, sum_rotations};
use hushloop_params::{Cost, Preset};
use hushloop_plan::{Schedule, Settings};
use hushloop_tfhe::SchemeSwitch;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::{BenchError, Party};

/// The entries of a long vector that really go through a table.
const SAMPLE: usize = 24;

/// Where every form of a comparison starts and ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Levels {
    /// That of the input.
    pub input: usize,
    /// That of the result.
    pub output: usize,
}

impl Levels {
    pub(crate) fn check(self, preset: &Preset) -> Result<(), BenchError> {
        if self.input.max(self.output) > preset.levels() {
            Err(BenchError::Levels(preset.levels()))
        } else {
            Ok(())
        }
    }
}

/// Changes the live ciphertexts, which arrive at one level. The first is the input, and in the end the result.
type Work = Box<dyn Fn(&Evaluator, &mut Vec<Ciphertext>) + Send + Sync>;

pub(crate) enum Step {
    /// Spends `depth` levels, on about `switches` key switches.
    Arithmetic { depth: usize, switches: usize, work: Work },
    /// The live ciphertexts may be bootstrapped here, with these prescales.
    Candidate(Vec<u32>),
    /// Looks up the last ciphertext's few values. A vector before it may be the passenger, with this prescale.
    SchemeSwitch { table: Lut, passenger: Option<u32> },
    /// Looks up each entry of the input. Beyond a sample, results are modelled and time is projected.
    Entries { table: Lut, count: usize },
}

impl Step {
    pub fn new(
        depth: usize,
        switches: usize,
        work: impl Fn(&Evaluator, &mut Vec<Ciphertext>) + Send + Sync + 'static,
    ) -> Self {
        Self::Arithmetic { depth, switches, work: Box::new(work) }
    }

    /// Replaces the last ciphertext by a function of it.
    pub fn map(
        depth: usize,
        switches: usize,
        function: impl Fn(&Evaluator, &Ciphertext) -> Ciphertext + Send + Sync + 'static,
    ) -> Self {
        Self::new(depth, switches, move |ckks, live| {
            let last = live.last_mut().expect("a ciphertext is live");
            *last = function(ckks, last);
        })
    }

    pub fn series(series: Series) -> Self {
        let switches = 2 * series.coefficients().len().isqrt();
        Self::map(series.depth(), switches, move |ckks, t| ckks.chebyshev(t, series.coefficients()))
    }

    /// Lets a result that was kept `gain` times too small be bootstrapped, and then restores it.
    pub fn restoring(gain: f64) -> [Self; 2] {
        [Self::Candidate(vec![1]), Self::map(0, 0, move |ckks, y| ckks.multiply_integer(y, gain as i64))]
    }

    /// Appends a stand-in for this step to a chain that ends in `x`, and returns the chain's new end.
    ///
    /// One value of the chain stands for all live ciphertexts, since they share a level. Also returns the first
    /// output of each node that carries the step's cost: a scheme switch with a passenger has one for each way to
    /// take it.
    fn append_to(&self, g: &mut Graph, x: Value) -> (Value, Vec<Value>) {
        // The planner only sees where a lookup is, so any function will do.
        let function = || Tabulated::new("1/x", f64::recip, Interval::new(1.0, 2.0), 1.0);
        let lookup = || Op::Lookup(Lookup { function: function(), owners: Owners::ONE, prescale: 1 });
        let first = match *self {
            Self::Arithmetic { depth: 0, .. } => g.apply(Op::Affine { factor: 1, constant: 0.0 }, &[x]),
            Self::Arithmetic { depth, .. } => {
                let first = g.apply(Op::Scale(1.0), &[x]);
                return ((1..depth).fold(first, |x, _| g.apply(Op::Scale(1.0), &[x])), vec![first]);
            }
            Self::Candidate(_) => g.bootstrap_candidate(&[x], 1)[0],
            Self::SchemeSwitch { passenger: None, .. } | Self::Entries { .. } => g.apply(lookup(), &[x]),
            Self::SchemeSwitch { passenger: Some(_), .. } => {
                let (mut alone, mut together) = (x, x);
                let end = g.either(
                    // The vector bypasses the switch, and keeps whatever level it had.
                    |g| {
                        alone = g.apply(lookup(), &[x]);
                        vec![g.sum(&[alone, x])]
                    },
                    |g| {
                        together = g.apply(lookup(), &[x, x]);
                        vec![together]
                    },
                );
                return (end[0], vec![alone, together]);
            }
        };
        (first, vec![first])
    }

    /// What a node that carries its cost does at `level`.
    fn taken_as(&self, node: &Node, level: usize, bootstraps: bool) -> Move {
        let is_bypassed =
            matches!(self, Self::SchemeSwitch { passenger: Some(_), .. }) && node.inputs.len() == 1;
        Move { level, refreshes: bootstraps && !is_bypassed }
    }

    /// Its time by the cost table.
    fn seconds(&self, Move { level, refreshes }: Move, preset: &Preset) -> f64 {
        let bootstrapping = |vectors: usize| {
            (vectors / 2) as f64 * preset.seconds(Cost::BootstrapPair, level)
                + (vectors % 2) as f64 * preset.seconds(Cost::Bootstrap, level)
        };
        match self {
            &Self::Arithmetic { depth, switches, .. } => {
                switches as f64 * preset.seconds(Cost::Multiplication, level - depth / 2)
            }
            Self::Candidate(prescales) if refreshes => bootstrapping(prescales.len()),
            Self::Candidate(_) => 0.0,
            Self::SchemeSwitch { table, passenger } => {
                bootstrapping(1 + usize::from(refreshes && passenger.is_some()))
                    + preset.lookup_seconds(1, table.segments().len())
            }
            Self::Entries { table, count } => {
                bootstrapping(1) + preset.lookup_seconds(*count, table.segments().len())
            }
        }
    }
}

/// How a step is taken.
#[derive(Clone, Copy)]
struct Move {
    /// The level that arithmetic starts from, or that a bootstrap returns to.
    level: usize,
    /// Whether all live ciphertexts are bootstrapped.
    refreshes: bool,
}

pub(crate) struct Program {
    steps: Vec<(Step, Move)>,
    levels: Levels,
    /// By the cost table.
    seconds: f64,
    /// How it works, for the report.
    pub recipe: String,
}

/// One run of a program.
pub(crate) struct Run {
    pub results: Vec<f64>,
    pub seconds: f64,
    pub bootstraps: u64,
    pub lookups: u64,
    /// Whether some of those lookups, and their time, were projected from a sample.
    pub is_projected: bool,
}

impl Program {
    /// The cheapest way through `steps`, if the levels allow any.
    pub fn new(recipe: String, steps: Vec<Step>, levels: Levels, preset: &Preset) -> Option<Self> {
        let (mut graph, state) = (Graph::default(), State { tensor: 0, index: 0 });
        let mut x = graph.apply(Op::Load { state, depth: levels.input }, &[]);
        // The step whose cost a node carries, by the node's first output.
        let mut carried = HashMap::new();
        for step in &steps {
            let (end, carriers) = step.append_to(&mut graph, x);
            carried.extend(carriers.into_iter().map(|carrier| (carrier, step)));
            x = end;
        }
        graph.push(Op::Store { state, depth: levels.output }, &[x]);

        let taken = |node: &Node, level, bootstraps| {
            let step = carried.get(&node.outputs.start)?;
            let taken = step.taken_as(node, level, bootstraps);
            Some((taken, step.seconds(taken, preset)))
        };
        let nanoseconds = |node: &Node, level, bootstraps| {
            taken(node, level, bootstraps).map_or(0, |(_, seconds)| (seconds * 1e9) as u64)
        };
        let schedule = Schedule::place(&graph, preset.levels(), Settings::default(), &nanoseconds).ok()?;
        let (moves, seconds): (Vec<Move>, Vec<f64>) =
            schedule.instructions().filter_map(|(at, node)| taken(node, at.level, at.bootstraps)).unzip();
        assert_eq!(moves.len(), steps.len(), "every step is scheduled once");
        let seconds = seconds.iter().rev().sum();
        Some(Self { steps: steps.into_iter().zip(moves).collect(), levels, seconds, recipe })
    }

    pub fn cheapest(programs: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        programs.into_iter().flatten().min_by(|a, b| a.seconds.total_cmp(&b.seconds))
    }

    /// Runs on `input`, which repeats in all slots. A scheme switch's ciphertext holds `values` distinct ones.
    pub fn run(&self, party: &Party, input: &[f64], values: usize) -> Run {
        let Party { ckks, tables, .. } = party;
        let (mut live, owners) =
            (vec![party.encrypt(input, self.levels.input)], party.owners(values, values));
        let (before, start) = ((ckks.bootstraps(), tables.lookups()), party.now());
        let (mut skipped, mut projected_seconds) = (0, 0.0);
        for &(ref step, Move { level, refreshes }) in &self.steps {
            match step {
                Step::Arithmetic { work, .. } => {
                    live.iter_mut().for_each(|x| *x = ckks.lower(x, level));
                    work(ckks, &mut live);
                }
                Step::Candidate(prescales) if refreshes => {
                    let vectors: Vec<_> = live.iter().zip(prescales.iter().copied()).collect();
                    live = vectors.chunks(2).flat_map(|vectors| ckks.bootstrap(vectors, level)).collect();
                }
                Step::Candidate(_) => {}
                Step::SchemeSwitch { table, passenger } => {
                    let scalar = live.pop().expect("a ciphertext is live");
                    let passenger = passenger.filter(|_| refreshes).map(|prescale| (&live[0], prescale));
                    let mut results = tables.look_up(
                        ckks,
                        &scalar,
                        &SchemeSwitch { table, owners: &owners, passenger, level },
                    );
                    if results.len() == 2 {
                        live[0] = results.remove(1);
                    }
                    live.extend(results);
                }
                Step::Entries { table, count } => {
                    (live[0], projected_seconds) = sampled(party, table, &live[0], input, level);
                    skipped = count.saturating_sub(SAMPLE) as u64;
                }
            }
        }
        let result = ckks.lower(&live[0], self.levels.output);
        Run {
            seconds: (party.now() - start).as_secs_f64() + projected_seconds,
            results: party.decrypt(&result, input.len()),
            bootstraps: ckks.bootstraps() - before.0,
            lookups: tables.lookups() - before.1 + skipped,
            is_projected: skipped > 0,
        }
    }
}

/// Looks up the first entries and models the others. Also gives the time that those would have added.
fn sampled(party: &Party, table: &Lut, input: &Ciphertext, clear: &[f64], level: usize) -> (Ciphertext, f64) {
    let (count, preset) = (clear.len().min(SAMPLE), party.preset);
    let (owners, start) = (party.owners(clear.len(), count), party.now());
    let sample = party.tables.look_up(
        &party.ckks,
        input,
        &SchemeSwitch { table, owners: &owners, passenger: None, level },
    );
    // The scheme switch's bootstrap is paid once, so the cost table's share of it is taken off.
    let lookups = preset.lookup_seconds(count, table.segments().len());
    let seconds =
        (party.now() - start).as_secs_f64() * lookups / (lookups + preset.seconds(Cost::Bootstrap, level));

    let mut random = ChaCha8Rng::seed_from_u64(0);
    let modelled = clear[count..].iter().map(|&x| table.model(x, &mut || random.sample(StandardNormal)));
    let rest: Vec<f64> = std::iter::repeat_n(0.0, count).chain(modelled).collect();
    (
        party.ckks.add_values(&sample[0], &party.repeated(&rest)),
        seconds * (clear.len() - count) as f64 / count as f64,
    )
}

pub(crate) fn product(ckks: &Evaluator, a: &Ciphertext, b: &Ciphertext) -> Ciphertext {
    ckks.sum_of_products(&[(a, b)], &[])
}

/// The rotations that leave the sum of a vector of this period in every slot.
pub(crate) fn over_entries(entries: usize) -> Vec<isize> {
    sum_rotations(1, entries)
}

pub(crate) fn check_entries(entries: usize, preset: &Preset) -> Result<(), BenchError> {
    let fits = entries.is_power_of_two() && (2..=preset.slots()).contains(&entries);
    if fits { Ok(()) } else { Err(BenchError::Entries(preset.slots())) }
}
