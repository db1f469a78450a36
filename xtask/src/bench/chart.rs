//! The headline as an SVG: CPU per record in the base case.

use super::catalog::PEERS;
use super::programs::Program;
use super::results::{CPU, Results, Spread};

const PANELS: [(&str, &str); 2] = [("produce-100B", "Producing"), ("consume-100B", "Consuming")];
const PANEL_WIDTH: f64 = 420.0;
const LABEL_WIDTH: f64 = 130.0;
const LONGEST_BAR: f64 = 230.0;
const TOP: f64 = 72.0;
const ROW: f64 = 26.0;

pub(super) fn render(results: &Results) -> String {
    let programs = [&[Program::Milena, Program::Floor, Program::DropIn], PEERS].concat();
    let panels = PANELS.map(|(workload, title)| {
        let bar = |&program| Some((program, results.spread(workload, program, CPU)?));
        let mut bars: Vec<_> = programs.iter().filter_map(bar).collect();
        bars.sort_by(|a, b| a.1.median.total_cmp(&b.1.median));
        (title, bars)
    });
    // One scale for both, so that they can be compared.
    let most = panels.iter().flat_map(|(_, bars)| bars).map(|bar| bar.1.most).fold(1.0, f64::max);

    let (width, height) = (2.0 * PANEL_WIDTH, TOP + ROW * programs.len() as f64 + 28.0);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#24292f" role="img">
<title>Client CPU per 100-byte record</title>
<rect width="{width}" height="{height}" fill="#ffffff"/>
<text x="16" y="26" font-size="16" font-weight="bold">Client CPU per 100-byte record, in nanoseconds (less is better)</text>
<text x="16" y="{}" font-size="12" fill="#57606a">Medians, with the range of the runs. The floor is a bare socket that only moves and checksums the bytes.</text>
"##,
        height - 10.0
    );
    for ((title, bars), left) in panels.iter().zip([LABEL_WIDTH, PANEL_WIDTH + LABEL_WIDTH]) {
        svg += &format!(
            "<text x=\"{left}\" y=\"{}\" font-weight=\"bold\">{title}</text>\n",
            TOP - 12.0
        );
        for (row, &(program, spread)) in bars.iter().enumerate() {
            svg += &bar(program, spread, (left, TOP + ROW * row as f64), LONGEST_BAR / most);
        }
    }
    svg + "</svg>\n"
}

fn bar(program: Program, spread: Spread, (x, y): (f64, f64), scale: f64) -> String {
    let (label, colour, weight) = match program {
        Program::Milena => (program.name(), "#0969da", "bold"),
        Program::DropIn => ("milena's drop-in".to_owned(), "#80b8f5", "normal"),
        Program::Floor => (program.name(), "#d0d7de", "normal"),
        _ => (program.name(), "#9aa4af", "normal"),
    };
    let [least, median, most] = [spread.least, spread.median, spread.most].map(|each| each * scale);
    format!(
        r##"<g transform="translate({x} {y})" font-weight="{weight}"><text x="-8" y="14" text-anchor="end">{label}</text><rect width="{median:.1}" height="18" fill="{colour}"/><path d="M{least:.1} 9H{most:.1}" stroke="#24292f"/><text x="{:.1}" y="14">{:.0}</text></g>
"##,
        most + 6.0,
        spread.median
    )
}
