//! The plots of a job against the number of ranks.

use super::chart::{Axis, Chart, Point, Quantity, Series};
use crate::ranks::{self, Curve, Ranks};

pub(super) fn charts(ranks: &Ranks, projected: bool) -> String {
    let chart = |title, quantity, value: &dyn Fn(&ranks::Point) -> f64, limit| {
        let series = |(curve, class): (&Curve, _)| {
            let point = |own: &ranks::Point| Point { at: own.ranks(), value: value(own), projected };
            Series { name: curve.name, class, points: curve.points.iter().map(point).collect() }
        };
        let series = ranks.curves.iter().zip(["ours", "accent"]).map(series).collect();
        Chart { title, axis: Axis::RANKS, quantity, series, job: ranks.count, limit }.draw()
    };
    let limit = ranks.memory.map(|bytes| (bytes as f64, "a rank's memory"));
    let charts = [
        chart("Speed-up", Quantity::Factor, &|point| point.prediction.speed_up, None),
        chart(
            "Bootstraps in a row",
            Quantity::Count,
            &|point| point.prediction.critical_bootstraps as f64,
            None,
        ),
        chart("Memory of the largest rank", Quantity::Bytes, &|point| point.largest() as f64, limit),
        chart("Bytes moved", Quantity::Bytes, &|point| point.prediction.bytes_moved as f64, None),
    ];
    format!("<div class=\"charts\">\n{}</div>\n", charts.concat())
}
