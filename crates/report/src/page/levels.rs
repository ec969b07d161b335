//! One layer's level schedule as a waterfall, in SVG.

use super::escape;
use crate::study::Operation;
use hushloop_base::units;

const WIDTH: f64 = 1080.0;
const HEIGHT: f64 = 330.0;
const LEFT: f64 = 46.0;
const TOP: f64 = 56.0;
const BOTTOM: f64 = HEIGHT - 28.0;
/// About the width of a character of a stage's name.
const CHARACTER: f64 = 7.0;

/// A bar for each operation, from the level that it reads down to the level that it leaves, or up for a bootstrap.
pub(super) fn draw(operations: &[Operation], top_level: usize) -> String {
    let pitch = (WIDTH - LEFT) / operations.len().max(1) as f64;
    let x = |index: usize| LEFT + pitch * index as f64;
    let y = |level: usize| BOTTOM - (BOTTOM - TOP) * level as f64 / top_level as f64;

    let mut svg = String::new();
    let (mut start, mut names) = (0, String::new());
    for (index, stage) in operations.chunk_by(|a, b| a.stage == b.stage).enumerate() {
        let (left, width, name) = (x(start), pitch * stage.len() as f64, stage[0].stage);
        start += stage.len();
        if index.is_multiple_of(2) {
            svg +=
                &format!(r#"<rect class="band" x="{left:.1}" y="0" width="{width:.1}" height="{BOTTOM}"/>"#);
        }
        let lines = if CHARACTER * name.len() as f64 > width { 2 } else { 1 };
        for (row, line) in name.splitn(lines, ' ').enumerate() {
            let (x, y) = (left + width / 2.0, 16 + 14 * row);
            names += &format!(r#"<text class="name" x="{x:.1}" y="{y}">{}</text>"#, escape(line));
        }
    }
    svg += &names;
    for level in
        (0..=top_level).filter(|&level| level == top_level || level % 4 == 0 && level + 2 <= top_level)
    {
        let (x, y) = (LEFT - 8.0, y(level));
        svg += &format!(r#"<path class="grid" d="M{LEFT} {y:.1}H{WIDTH}"/>"#);
        svg += &format!(r#"<text class="end" x="{x}" y="{y:.1}" dy=".32em">{level}</text>"#);
    }
    svg += &format!(r#"<text transform="translate(11 {}) rotate(-90)">level</text>"#, (TOP + BOTTOM) / 2.0);
    svg += &format!(
        r#"<text x="{}" y="{}">operations, in the order in which they run</text>"#,
        (LEFT + WIDTH) / 2.0,
        HEIGHT - 7.0
    );

    for (index, &Operation { stage, name, high, low, bootstraps }) in operations.iter().enumerate() {
        let (class, tip) = match bootstraps {
            0 => ("ours", format!("{stage}: {name}, from level {high} to {low}")),
            _ => {
                ("accent", format!("{stage}: {} up to level {high}", units::plural(bootstraps, "bootstrap")))
            }
        };
        let (left, width, top, height) = (x(index) + 0.14 * pitch, 0.72 * pitch, y(high), y(low) - y(high));
        svg += &format!(
            r#"<rect class="fill {class}" x="{left:.1}" y="{top:.1}" width="{width:.1}" height="{height:.1}" rx="2">"#
        );
        svg += &format!("<title>{}</title></rect>", escape(&tip));
        if bootstraps > 0 {
            svg += &format!(
                r#"<text class="accent" x="{:.1}" y="{top:.1}" dy="-5">{bootstraps}</text>"#,
                left + width / 2.0
            );
        }
    }
    format!(
        "<figure><figcaption><span class=\"key ours\">Spends levels</span>\
         <span class=\"key accent\">Bootstraps, and how many</span></figcaption><div class=\"scroll\">\
         <svg class=\"wide\" viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"The levels of one layer\">{svg}</svg>\
         </div></figure>\n"
    )
}
