//! Each result that has a target, as a share of that target.

use super::Figure;

const ROW: usize = 22;
const TOP: usize = 40;
/// Where bars start, and the length of one that just meets its target.
const LEFT: f64 = 560.0;
const TARGET: f64 = 160.0;
/// Bars are cut off at so many times the target.
const LONGEST: f64 = 2.0;

pub fn svg(figures: &[Figure]) -> String {
    let judged = figures.iter().filter_map(|it| Some((it, it.target?)));
    let rows: Vec<_> = judged
        .enumerate()
        .map(|(index, (figure, target))| row(figure, target, TOP + index * ROW))
        .collect();
    let (height, line, rows) = (TOP + rows.len() * ROW, LEFT + TARGET, rows.concat());
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1140 {height}" font-family="sans-serif" font-size="12">
<title>Results as shares of their targets. Shorter is better; whiskers span the rounds.</title>
<rect width="100%" height="100%" fill="#fff"/>
{rows}<text x="{line}" y="16" text-anchor="middle">target</text>
<path d="M{line} 22V{height}" stroke="#000" stroke-dasharray="4 3"/>
</svg>
"##
    )
}

fn row(figure: &Figure, target: f64, y: usize) -> String {
    let x = |result: f64| {
        // Also for a target of none.
        let share = if result == 0.0 { 0.0 } else { result / target };
        (LEFT + TARGET * share.min(LONGEST)).round()
    };
    let (colour, verdict) = match figure.is_met() {
        Some(true) => ("#4c9be8", "met"),
        _ => ("#e8833a", "missed"),
    };
    let whisker = figure.spread().map_or_else(String::new, |(low, high)| {
        let (low, high) = (x(low), x(high));
        format!(r##"<path d="M{low} -8v8m0 -4H{high}m0 -4v8" stroke="#000" fill="none"/>"##)
    });
    let what = figure.what.replace('&', "&amp;").replace('<', "&lt;");
    let (result, limit) = (figure.show(figure.result()), figure.show(target));
    let (label, end) = (LEFT - 8.0, x(figure.result()));
    let note = x(f64::INFINITY) + 8.0;
    format!(
        r#"<g transform="translate(0 {y})"><text x="{label}" text-anchor="end">{what}</text>
<path d="M{LEFT} -4H{end}" stroke="{colour}" stroke-width="14"/>{whisker}
<text x="{note}">{result} of {limit}: {verdict}</text></g>
"#
    )
}
