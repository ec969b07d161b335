//! A forecast as one HTML page, which loads nothing and runs no script.

mod chart;
mod levels;
mod ranks;

use hushloop_base::terminal_safe;

use self::chart::{Axis, Chart, Point, Quantity, Series};
use crate::Forecast;
use crate::study::{Study, Trial};
use crate::table::Table;
use crate::tables::ablation_tables;
use hushloop_base::units::{bytes, count, plural, time};

const STYLE: &str = include_str!("style.css");
/// A longer table is folded until the reader opens it.
const MOST_OPEN_ROWS: usize = 16;

pub(super) fn render(forecast: &Forecast, study: &Study) -> String {
    let name = escape(&forecast.model);
    let notices: String = forecast
        .notices()
        .iter()
        .map(|notice| format!("<p class=\"notice\">{}</p>\n", escape(notice)))
        .collect();
    let summary = paragraph(&format!("{}. {}.", forecast.shape_sentence(), forecast.job_sentence()));
    let layer = format!(
        "Layer {} in the job's last step. Each product spends a level, and a bootstrap restores only as many as the \
         next stages use, since low levels are cheaper. Equal neighbours are drawn as one.",
        study.layer
    );
    let context = study.ablation[0].context;
    let ablation = format!(
        "A prompt of {} and one more step, at a context of {}. Each row adds to the one above.",
        plural(context - 1 - forecast.prefix, "token"),
        count(context)
    );
    let law =
        "AR-HE's law counts the bootstraps of that paper's own circuit and parameters, for the same job.";
    let barriers = "The bootstraps of one barrier are independent, so ranks can share them.";
    let body = [
        tiles(forecast),
        section("Cost against context", &against_context(forecast, study)),
        section(
            "Time by stage",
            &(paragraph("Summed over the layers.") + &side_by_side(&forecast.stage_tables())),
        ),
        section(
            "The levels of one layer",
            &(paragraph(&layer) + &levels::draw(&study.operations, forecast.preset.levels())),
        ),
        section(
            "What each optimization saves",
            &(paragraph(&ablation) + &side_by_side(&ablation_tables(&study.ablation))),
        ),
        section("Steps", &(paragraph(law) + &table(&forecast.step_table()))),
        section("Barriers", &(paragraph(barriers) + &table(&forecast.barrier_table()))),
        forecast.ranks.as_ref().map_or_else(String::new, |own| {
            let charts = ranks::charts(own, forecast.is_projection());
            section(
                "On several ranks",
                &(paragraph(&own.sentence()) + &table(&own.table(forecast.estimated_seconds())) + &charts),
            )
        }),
        section("Security", &(paragraph(&forecast.failure_sentence()) + &table(&forecast.key_table()))),
        section("With the client in the loop", &paragraph(&forecast.client_sentence())),
        section(
            "Schemes",
            &(paragraph(&forecast.choice_sentence()) + &table(&forecast.choice_table(usize::MAX))),
        ),
    ]
    .concat();
    let method = paragraph(&format!(
        "Made by Hushloop {}. Times are estimates {}. Memory is an estimate: {}. AR-HE is Static Bootstrap Placement \
         for Encrypted Language Model Decoding.",
        env!("CARGO_PKG_VERSION"),
        forecast.time_sentence(),
        forecast.memory_sentence(),
    ));
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Hushloop plan: {name}</title>
<style>
{STYLE}</style>
</head>
<body>
<main>
<header>
<p class="kicker">Hushloop plan</p>
<h1>{name}</h1>
{summary}{notices}</header>
{body}<footer>{method}</footer>
</main>
</body>
</html>
"#
    )
}

fn tiles(forecast: &Forecast) -> String {
    let Forecast { sizes, length, .. } = forecast;
    let first = forecast.speed_factor * forecast.steps[0].estimated_seconds;
    let baseline: u64 = (0..length.new).map(|index| forecast.baseline(index)).sum();
    let available = forecast.available.map(|available| format!("{} available", bytes(available)));
    let tiles = [
        ("Estimated time", time(forecast.estimated_seconds()), format!("first token: {}", time(first))),
        ("Bootstraps", count(forecast.bootstraps()), format!("AR-HE's law: {}", count(baseline))),
        ("Peak memory", bytes(forecast.footprint.peak()), available.unwrap_or_default()),
        ("Evaluation keys", bytes(sizes.eval_keys), "sent once".into()),
        ("Request", bytes(sizes.request), plural(length.prompt, "token")),
        ("Response", bytes(sizes.response), plural(length.new, "token")),
    ];
    let tiles = tiles
        .map(|(name, value, note)| format!("<div><dt>{name}</dt><dd>{value}</dd><dd>{note}</dd></div>\n"));
    format!("<dl class=\"tiles\">\n{}</dl>\n", tiles.concat())
}

fn against_context(forecast: &Forecast, study: &Study) -> String {
    let series = |name, class, value: &dyn Fn(&Trial) -> f64| {
        let point = |trial: &Trial| Point {
            at: trial.context,
            value: value(trial),
            projected: trial.projected && class != "paper",
        };
        Series { name, class, points: study.curve.iter().map(point).collect() }
    };
    let chart = |title, quantity, series, limit| {
        Chart { title, axis: Axis::CONTEXT, quantity, series, job: study.context, limit }.draw()
    };
    let bootstraps = vec![
        series("Hushloop", "ours", &|trial| trial.bootstraps[1] as f64),
        series("AR-HE's law", "paper", &|trial| trial.baseline[1] as f64),
    ];
    let times = vec![
        series("Generated step", "ours", &|trial| trial.seconds[1]),
        series("Prompt step", "accent", &|trial| trial.seconds[0]),
    ];
    let mut memory = vec![series("Generating", "ours", &|trial| trial.memory as f64)];
    let calibration = forecast.footprint.calibration;
    if study.curve.iter().any(|trial| trial.memory < calibration) {
        memory.push(series("Calibrating, at most", "paper", &|_| calibration as f64));
    }
    let charts = [
        chart("Bootstraps of a generated step", Quantity::Count, bootstraps, None),
        chart("Time of a step", Quantity::Seconds, times, None),
        chart(
            "Peak memory",
            Quantity::Bytes,
            memory,
            forecast.available.map(|bytes| (bytes as f64, "available")),
        ),
    ];
    let mut about =
        "Each point is the plan of a prompt and one more step that together fill that context.".to_owned();
    if study.curve.iter().any(|trial| trial.projected) {
        about += " Hollow points are projections on assumed ranges.";
    }
    let (law, formula) = (escape(&forecast.law_sentence()), escape(&forecast.law.0));
    format!(
        "{}<div class=\"charts\">\n{}</div>\n<p class=\"law\">{law}<code>{formula}</code></p>\n",
        paragraph(&about),
        charts.concat()
    )
}

fn table(table: &Table) -> String {
    let bars = |column: usize| table.bars.iter().find(|bars| bars.column == column);
    let mut html = String::from("<div class=\"scroll\"><table>\n<thead><tr>");
    for (column, head) in table.heads.iter().enumerate() {
        html += &format!("<th>{head}</th>{}", if bars(column).is_some() { "<td></td>" } else { "" });
    }
    html += "</tr></thead>\n<tbody>\n";
    for (index, row) in table.rows.iter().enumerate() {
        html += "<tr>";
        for column in 0..table.heads.len() {
            html += &format!("<td>{}</td>", escape(row.get(column).map_or("", String::as_str)));
            if let Some(bars) = bars(column) {
                let width = 100.0 * bars.values[index]
                    / bars.values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
                let bar =
                    format!(r#"<rect class="fill {}" width="{width:.1}%" height="12" rx="2"/>"#, bars.class);
                html += &format!("<td><svg aria-hidden=\"true\">{bar}</svg></td>");
            }
        }
        html += "</tr>\n";
    }
    html += "</tbody>\n</table></div>\n";
    if table.rows.len() <= MOST_OPEN_ROWS {
        return html;
    }
    format!("<details><summary>Show all {} rows</summary>\n{html}</details>\n", count(table.rows.len()))
}

fn side_by_side(tables: &[Table]) -> String {
    format!("<div class=\"pair apart\">\n{}</div>\n", tables.iter().map(table).collect::<String>())
}

fn section(title: &str, html: &str) -> String {
    format!("<section>\n<h2>{title}</h2>\n{html}</section>\n")
}

fn paragraph(text: &str) -> String {
    format!("<p>{}</p>\n", escape(text))
}

/// Text as HTML. Control characters and bidirectional overrides show as their escapes.
fn escape(text: &str) -> String {
    terminal_safe(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
