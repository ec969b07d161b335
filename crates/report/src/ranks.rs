//! What several ranks would make of a job.

use hushloop_plan::{Division, Plan, Prediction, Sections};
use serde_json::{Value, json};

use crate::table::Table;
use hushloop_base::units::{bytes, count, plural, time};
use hushloop_engine::{Footprint, Outline, Residence};

/// The numbers of ranks at which barriers are tried, besides the one asked for.
const LADDER: [usize; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 32, 64];

/// The speed-up has stopped growing once it is this near its best.
const SATURATED: f64 = 0.99;

/// One split on one number of ranks.
#[derive(Clone, Debug)]
pub(crate) struct Point {
    pub prediction: Prediction,
    /// Each rank's peak after calibration.
    pub memory: Vec<u64>,
}

impl Point {
    pub fn ranks(&self) -> usize {
        self.memory.len()
    }

    pub fn largest(&self) -> u64 {
        self.memory.iter().copied().max().unwrap_or(0)
    }
}

/// One split, by rising numbers of ranks.
#[derive(Clone, Debug)]
pub(crate) struct Curve {
    pub name: &'static str,
    pub points: Vec<Point>,
}

impl Curve {
    fn at(&self, ranks: usize) -> Option<&Point> {
        self.points.iter().find(|point| point.ranks() == ranks)
    }

    fn saturation(&self) -> usize {
        let best = self.points.iter().map(|point| point.prediction.speed_up).fold(0.0, f64::max);
        self.points.iter().find(|point| point.prediction.speed_up >= SATURATED * best).map_or(1, Point::ranks)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Ranks {
    pub count: usize,
    /// Barriers, and then layers.
    pub curves: [Curve; 2],
    /// What one rank may use, if that is known.
    pub memory: Option<u64>,
    /// What rank 0 needs first.
    calibration: u64,
}

impl Ranks {
    pub fn of(outline: &Outline, plan: &Plan, count: usize, memory: Option<u64>) -> Self {
        let Outline { config, residence, .. } = *outline;
        let (sections, layers) = ([Sections::of(plan)], config.layers);
        let point = |division: &Division, prediction| {
            let peak = |rank| {
                let footprint =
                    Footprint::of_rank(config, plan, &sections[0], division.sections(rank, layers))
                        .at(residence);
                if residence == Residence::Device { footprint.device } else { footprint.running() }
            };
            Point { prediction, memory: (0..division.ranks()).map(peak).collect() }
        };
        let mut counts = [&LADDER[..], &[count]].concat();
        counts.sort_unstable();
        counts.dedup();
        let shared = counts.iter().zip(plan.predict_barriers(&counts));
        let shared = shared
            .map(|(&ranks, prediction)| point(&Division::Barriers { ranks, attention: true }, prediction));
        let cut = (1..=layers).map(|ranks| {
            let division = Division::layers(&sections, ranks);
            let parts = Vec::from_iter((0..ranks).map(|rank| division.sections(rank, layers)));
            point(&division, sections[0].predict(&parts))
        });
        let curves = [
            Curve { name: "barriers", points: shared.collect() },
            Curve { name: "layers", points: cut.collect() },
        ];
        Self { count, curves, memory, calibration: Footprint::of(config, plan).calibration }
    }

    /// The fewest ranks that hold the job under `layers`.
    fn fewest(&self) -> Option<usize> {
        let memory = self.memory?;
        self.curves[1].points.iter().find(|point| point.largest() <= memory).map(Point::ranks)
    }

    pub fn sentence(&self) -> String {
        let mut fewest = match (self.memory.map(bytes), self.fewest()) {
            (Some(memory), Some(ranks)) => {
                format!(" With {memory} each, the layers fit on {}.", plural(ranks, "rank"))
            }
            (Some(memory), None) => format!(" With {memory} each, the layers fit on no number of ranks."),
            (None, _) => String::new(),
        };
        if self.memory.is_some_and(|memory| memory < self.calibration) {
            fewest += &format!(" Rank 0 first needs {} to calibrate.", bytes(self.calibration));
        }
        format!(
            "On {}, each as quick as this machine, joined at 4 Gbit/s.{fewest}",
            plural(self.count, "rank")
        )
    }

    /// For a job that takes `seconds` in one process, as in [`Self::json`].
    pub fn table(&self, seconds: f64) -> Table {
        let row = |curve: &Curve| {
            let Some(point) = curve.at(self.count) else {
                return vec![format!("{}: more ranks than layers", curve.name)];
            };
            let Prediction { speed_up, critical_bootstraps, bytes_moved } = point.prediction;
            vec![
                curve.name.into(),
                time(seconds / speed_up),
                format!("{speed_up:.2}"),
                count(critical_bootstraps),
                bytes(bytes_moved),
                bytes(point.largest()),
                plural(curve.saturation(), "rank"),
            ]
        };
        Table {
            heads: vec![
                "Split",
                "Time",
                "Speed-up",
                "Bootstraps in a row",
                "Moved",
                "Largest rank",
                "Levels off at",
            ],
            rows: self.curves.iter().map(row).collect(),
            bars: Vec::new(),
        }
    }

    pub fn json(&self, seconds: f64) -> Value {
        let point = |point: &Point| {
            json!({
                "ranks": point.ranks(),
                "speed_up": point.prediction.speed_up,
                "critical_path_seconds": seconds / point.prediction.speed_up,
                "critical_path_bootstraps": point.prediction.critical_bootstraps,
                "bytes_moved": point.prediction.bytes_moved,
                "memory_bytes": point.memory,
            })
        };
        let split = |curve: &Curve| {
            let mut fields = point(curve.at(self.count)?);
            fields["saturation_ranks"] = curve.saturation().into();
            fields["curve"] = curve.points.iter().map(point).collect();
            Some(fields)
        };
        json!({
            "count": self.count,
            "barriers": split(&self.curves[0]),
            "layers": split(&self.curves[1]),
            "rank_memory_bytes": self.memory,
            "fewest_ranks": self.fewest(),
        })
    }
}
