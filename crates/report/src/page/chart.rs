//! Line charts against the context or the ranks, as SVG.

use super::escape;
use hushloop_base::units;

const WIDTH: f64 = 360.0;
const HEIGHT: f64 = 260.0;
const LEFT: f64 = 58.0;
const RIGHT: f64 = WIDTH - 18.0;
const TOP: f64 = 22.0;
const BOTTOM: f64 = HEIGHT - 40.0;
/// More ticks than this would crowd an axis.
const MOST_TICKS: usize = 7;

/// What the vertical axis measures. Counts and times are on a logarithmic scale.
#[derive(Clone, Copy)]
pub(super) enum Quantity {
    Count,
    Seconds,
    Bytes,
    Factor,
}

/// What the horizontal axis counts, on a logarithmic scale.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    name: &'static str,
    label: &'static str,
}

impl Axis {
    pub const CONTEXT: Self = Self { name: "context", label: "context, in positions" };
    pub const RANKS: Self = Self { name: "ranks", label: "ranks" };
}

pub(super) struct Point {
    pub at: usize,
    pub value: f64,
    /// Drawn hollow, at the end of a dashed line.
    pub projected: bool,
}

pub(super) struct Series {
    pub name: &'static str,
    /// The style sheet's name for its colour.
    pub class: &'static str,
    pub points: Vec<Point>,
}

pub(super) struct Chart {
    pub title: &'static str,
    pub axis: Axis,
    pub quantity: Quantity,
    pub series: Vec<Series>,
    /// The place to mark as the job's.
    pub job: usize,
    /// A value to mark if it is on the chart, and its label.
    pub limit: Option<(f64, &'static str)>,
}

impl Quantity {
    fn show(self, value: f64) -> String {
        match self {
            Self::Count => units::count(value),
            Self::Seconds => units::time(value),
            Self::Bytes => units::bytes(value as u64),
            Self::Factor => format!("{value:.2}"),
        }
    }

    /// Round values and their labels, from at most `least` to at least `most`.
    fn ticks(self, least: f64, most: f64) -> Vec<(f64, String)> {
        let ladder = |rungs: &[(f64, &str)], unit: f64, name: &str| -> Vec<(f64, String)> {
            let decades = (0..12).flat_map(|power| [1, 3].map(|digit| digit * 10u64.pow(power)));
            let tail = decades.map(|count| (count as f64 * unit, format!("{}{name}", abbreviated(count))));
            rungs.iter().map(|&(value, label)| (value, label.to_owned())).chain(tail).collect()
        };
        let all = match self {
            Self::Count => ladder(&[], 1.0, ""),
            Self::Seconds => ladder(&SHORT_TIMES, 86_400.0, " d"),
            Self::Factor => {
                let step = ((most / 1.5).ceil() as u64).next_power_of_two() as f64 / 4.0;
                let ticks = (0..=(most / step).ceil() as u64).map(|k| k as f64 * step);
                return ticks.map(|value| (value, value.to_string())).collect();
            }
            Self::Bytes => {
                let step = ((most / 5.0) as u64).next_power_of_two().max(1 << 20);
                let label = |bytes: u64| match step.ilog2() {
                    ..30 => format!("{} MiB", bytes >> 20),
                    30..40 => format!("{} GiB", bytes >> 30),
                    _ => format!("{} TiB", bytes >> 40),
                };
                return (0..=(most as u64).div_ceil(step).max(1))
                    .map(|k| ((k * step) as f64, label(k * step)))
                    .collect();
            }
        };
        let first = all.iter().rposition(|tick| tick.0 <= least).unwrap_or(0).min(all.len() - 2);
        let span =
            all[first..].iter().position(|tick| tick.0 >= most).unwrap_or(all.len() - 1 - first).max(1);
        let stride = span.div_ceil(MOST_TICKS - 1);
        all.into_iter().skip(first).step_by(stride).take(span.div_ceil(stride) + 1).collect()
    }

    fn position(self, value: f64) -> f64 {
        if let Self::Bytes | Self::Factor = self { value } else { value.max(f64::MIN_POSITIVE).ln() }
    }
}

const SHORT_TIMES: [(f64, &str); 14] = [
    (0.01, "10 ms"),
    (0.03, "30 ms"),
    (0.1, "0.1 s"),
    (0.3, "0.3 s"),
    (1.0, "1 s"),
    (3.0, "3 s"),
    (10.0, "10 s"),
    (30.0, "30 s"),
    (60.0, "1 min"),
    (180.0, "3 min"),
    (600.0, "10 min"),
    (3600.0, "1 h"),
    (10_800.0, "3 h"),
    (28_800.0, "8 h"),
];

fn abbreviated(count: u64) -> String {
    match count {
        1_000_000.. => format!("{}M", units::count(count / 1_000_000)),
        1000.. => format!("{}k", count / 1000),
        _ => count.to_string(),
    }
}

impl Chart {
    /// A figure with its caption and legend.
    pub fn draw(&self) -> String {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let (least, most) = points()
            .fold((f64::MAX, 0.0), |(least, most), point| (point.value.min(least), point.value.max(most)));
        let ticks = self.quantity.ticks(least, most);
        let [floor, ceiling] = [0, ticks.len() - 1].map(|tick| self.quantity.position(ticks[tick].0));
        let y = |value: f64| {
            BOTTOM - (BOTTOM - TOP) * (self.quantity.position(value) - floor) / (ceiling - floor)
        };
        let contexts = || points().map(|point| point.at).chain([self.job]);
        let first = contexts().min().unwrap_or(1).ilog2();
        let last = contexts().max().unwrap_or(1).next_power_of_two().ilog2().max(first + 1);
        let x = |context: usize| {
            LEFT + (RIGHT - LEFT) * ((context as f64).log2() - f64::from(first)) / f64::from(last - first)
        };

        let mut svg = String::new();
        for (value, label) in &ticks {
            let (y, x) = (y(*value), LEFT - 8.0);
            svg += &format!(r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#);
            svg += &format!(r#"<text class="end" x="{x}" y="{y:.1}" dy=".32em">{label}</text>"#);
        }
        for power in (first..=last).rev().step_by(((last - first) as usize).div_ceil(MOST_TICKS - 1)) {
            let (x, y, label) = (x(1 << power), BOTTOM + 17.0, units::count(1usize << power));
            svg += &format!(
                r#"<path class="grid" d="M{x:.1} {BOTTOM}v4"/><text x="{x:.1}" y="{y}">{label}</text>"#
            );
        }
        svg += &format!(
            r#"<text x="{}" y="{}">{label}</text>"#,
            (LEFT + RIGHT) / 2.0,
            HEIGHT - 5.0,
            label = self.axis.label
        );

        let job = x(self.job);
        svg += &format!(r#"<path class="mark" d="M{job:.1} 16V{BOTTOM}"/>"#);
        svg += &format!(r#"<text x="{:.1}" y="12">this job</text>"#, job.min(WIDTH - 26.0));
        if let Some((value, label)) = self.limit.filter(|&(value, _)| y(value) >= TOP) {
            let y = y(value);
            svg += &format!(r#"<path class="mark limit" d="M{LEFT} {y:.1}H{RIGHT}"/>"#);
            svg += &format!(r#"<text class="end limit" x="{RIGHT}" y="{y:.1}" dy="-5">{label}</text>"#);
        }

        let mut legend = String::new();
        for Series { name, class, points } in &self.series {
            legend += &format!(r#"<span class="key {class}">{name}</span>"#);
            let place = |point: &Point| (x(point.at), y(point.value));
            let style = |point: &Point| if point.projected { " projected" } else { "" };
            for pair in points.windows(2) {
                let ((x0, y0), (x1, y1), style) = (place(&pair[0]), place(&pair[1]), style(&pair[1]));
                svg +=
                    &format!(r#"<path class="line {class}{style}" d="M{x0:.1} {y0:.1}L{x1:.1} {y1:.1}"/>"#);
            }
            for point in points {
                let ((x, y), style) = (place(point), style(point));
                let tip = escape(&format!("{name} at {}: {}", point.at, self.quantity.show(point.value)));
                svg += &format!(
                    r#"<circle class="dot {class}{style}" cx="{x:.1}" cy="{y:.1}" r="3"><title>{tip}</title></circle>"#
                );
            }
        }
        let (title, axis) = (self.title, self.axis.name);
        format!(
            "<figure><figcaption><b>{title}</b>{legend}</figcaption>\
             <svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"{title}, against the {axis}\">{svg}</svg>\
             </figure>\n"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_enclose_the_values_and_stay_few() {
        for quantity in [Quantity::Count, Quantity::Seconds, Quantity::Bytes, Quantity::Factor] {
            for (least, most) in [(1.0, 1.0), (30.0, 30.0), (17.0, 950.0), (2.0, 4e9), (5e8, 7e10)] {
                let ticks = quantity.ticks(least, most);
                assert!((2..=MOST_TICKS).contains(&ticks.len()), "{ticks:?}");
                assert!(ticks[0].0 <= least && most <= ticks[ticks.len() - 1].0, "{ticks:?}");
            }
        }
    }
}
