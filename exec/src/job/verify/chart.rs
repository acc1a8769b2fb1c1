//! Size against distance from the reference, as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::render::escape;
use crate::render::size;

const SIZE: (u32, u32) = (680, 440);
const FONT: &str = "sans-serif";
const INK: RGBColor = RGBColor(40, 44, 52);
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115)];
/// The axis is logarithmic, so a divergence below this has no place of its own.
const FLOOR: f64 = 1e-6;
/// The series of files that are not quantized.
pub(in crate::job) const FLOAT: &str = "not quantized";
/// The mean width of a character of a label, in pixels.
const CHARACTER: i32 = 9;
const LONGEST_LABEL: usize = 28;

pub(in crate::job) struct Point {
    pub label: String,
    /// Points of one series share a colour.
    pub series: &'static str,
    pub bytes: u64,
    pub divergence: f64,
    pub error: f64,
}

fn height(divergence: f64) -> f64 {
    divergence.max(FLOOR).log10()
}

impl Point {
    fn place(&self) -> (f64, f64) {
        (self.bytes as f64, height(self.divergence))
    }

    /// Whether one of `others` is no larger and no worse, and differs in either.
    pub fn is_beaten<'p>(&self, others: impl IntoIterator<Item = &'p Point>) -> bool {
        let beats = |other: &Point| {
            let is_no_worse = other.bytes <= self.bytes && other.divergence <= self.divergence;
            is_no_worse && (other.bytes < self.bytes || other.divergence < self.divergence)
        };
        others.into_iter().any(beats)
    }

    /// Whether it lies so far from any quant that the axes would have little room left for those.
    fn is_apart(&self) -> bool {
        self.series == FLOAT || self.divergence < FLOOR || !self.divergence.is_finite()
    }

    /// The heights of the error bar's ends.
    fn bar(&self) -> [f64; 2] {
        [(self.divergence - self.error).max(self.divergence / 10.0), self.divergence + self.error].map(height)
    }
}

/// The range of `values`, widened on each side by `share` of itself and at least by `least`.
fn padded(values: impl Iterator<Item = f64>, share: f64, least: f64) -> Range<f64> {
    let ends = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let (low, high) = ends.unwrap_or_default();
    let margin = (share * (high - low)).max(least);
    low - margin..high + margin
}

/// The heights of the grid lines: powers of ten, and in a short range their doubles and halves too.
fn ticks(heights: &Range<f64>) -> impl Iterator<Item = f64> {
    let digits: &[f64] = if heights.end - heights.start > 3.5 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let ticks = (-7..3).flat_map(|power| digits.iter().map(move |digit| digit.log10() + f64::from(power)));
    ticks.filter(|tick| heights.contains(tick))
}

/// The points that no other beats, from the smallest.
fn frontier<'p>(points: &[&'p Point]) -> Vec<&'p Point> {
    let mut best: Vec<_> = points.iter().copied().filter(|point| !point.is_beaten(points.iter().copied())).collect();
    best.sort_by_key(|point| point.bytes);
    best
}

/// The points to draw, and those that are only named.
fn choose(points: &[Point]) -> (Vec<&Point>, Vec<&Point>) {
    if points.iter().all(Point::is_apart) {
        return points.iter().partition(|point| point.divergence.is_finite());
    }
    points.iter().partition(|point| !point.is_apart())
}

fn short_label(point: &Point) -> String {
    escape(&point.label).chars().take(LONGEST_LABEL).collect()
}

/// A line joins the files that no other beats, and the rest are hollow. Beside quants, a file of the series [`FLOAT`]
/// or without any divergence is named under the chart.
pub(in crate::job) fn draw(points: &[Point], measure: &str) -> Result<String> {
    let (points, apart) = choose(points);
    let largest = points.iter().map(|point| point.bytes).max().unwrap_or(0) as f64;
    let sizes = padded(points.iter().map(|point| point.place().0), 0.12, 0.03 * largest + 1.0);
    let heights = padded(points.iter().flat_map(|point| point.bar()), 0.08, 0.25);

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .margin_right(30)
        .margin_bottom(if apart.is_empty() { 6 } else { 30 })
        .x_label_area_size(48)
        .y_label_area_size(76)
        .build_cartesian_2d(sizes.start.max(0.0)..sizes.end, heights.clone())?;
    let text = (FONT, 18).into_font().color(&INK);
    let mut mesh = chart.configure_mesh();
    mesh.x_labels(5).y_labels(0).max_light_lines(0).bold_line_style(INK.mix(0.12)).axis_style(INK.mix(0.5));
    mesh.x_label_formatter(&|bytes| size::human(*bytes as u64)).label_style(text.clone()).axis_desc_style(text.clone());
    mesh.x_desc("File size").y_desc(format!("Mean {measure} (lower is better)")).draw()?;
    for tick in ticks(&heights) {
        let [left, right] =
            [chart.x_range().start, chart.x_range().end].map(|bytes| chart.backend_coord(&(bytes, tick)));
        let label = format!("{:.*}", (-tick).ceil().max(0.0) as usize, 10f64.powf(tick));
        area.draw(&PathElement::new([left, right], INK.mix(0.12)))?;
        area.draw(&Text::new(label, (left.0 - 7, left.1), text.pos(Pos::new(HPos::Right, VPos::Center))))?;
    }

    let best = frontier(&points);
    chart.draw_series(LineSeries::new(best.iter().map(|point| point.place()), INK.mix(0.3).stroke_width(2)))?;

    let mut series: Vec<_> = points.iter().map(|point| point.series).collect();
    series.sort_unstable();
    series.dedup();
    let colours = || series.iter().copied().zip(COLOURS.into_iter().cycle());
    // The legend comes first, so that it hides no point.
    for (name, colour) in colours() {
        let entry = chart.draw_series(std::iter::empty::<Circle<(f64, f64), i32>>())?;
        entry.label(name).legend(move |(x, y)| Circle::new((x + 10, y), 5, colour.filled()));
    }
    if best.len() < points.len() {
        let entry = chart.draw_series(std::iter::empty::<Circle<(f64, f64), i32>>())?;
        entry.label("larger and worse than another").legend(|(x, y)| Circle::new((x + 10, y), 4, INK.stroke_width(2)));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::UpperRight)
        .label_font(text.clone())
        .background_style(WHITE.mix(0.85))
        .draw()?;

    // Labels keep clear of the markers and of one another.
    let markers = points.iter().map(|point| chart.backend_coord(&point.place()));
    let mut taken: Vec<_> = markers.map(|(x, y)| [x - 6, y - 6, x + 6, y + 6]).collect();
    for (name, colour) in colours() {
        for point in points.iter().filter(|point| point.series == name) {
            let place = chart.backend_coord(&point.place());
            let ends = point.bar().map(|end| chart.backend_coord(&(0.0, end)).1);
            let is_beaten = point.is_beaten(points.iter().copied());
            draw_point(&area, place, ends, short_label(point), colour, is_beaten, &mut taken)?;
        }
    }
    if !apart.is_empty() {
        let names: Vec<_> = apart.iter().map(|it| format!("{} ({})", short_label(it), size::human(it.bytes))).collect();
        area.draw(&Text::new(format!("Off the chart: {}", names.join(", ")), (12, SIZE.1 as i32 - 22), text.clone()))?;
    }
    area.present()?;
    drop((chart, area));
    Ok(svg)
}

/// A marker, its error bar and its label. Places are in pixels.
fn draw_point(
    area: &DrawingArea<SVGBackend, Shift>,
    (x, y): (i32, i32),
    [low, high]: [i32; 2],
    label: String,
    colour: RGBColor,
    is_beaten: bool,
    taken: &mut Vec<[i32; 4]>,
) -> Result<()> {
    let bar = [(x - 6, low), (x + 6, low), (x, low), (x, high), (x - 6, high), (x + 6, high)];
    area.draw(&PathElement::new(bar, colour))?;
    let [left, top, right, bottom] = free_place((x, y), label.chars().count(), taken);
    // Among other markers, only a line shows whose label it is.
    let nearest = (if left > x { left - 2 } else { right }, (top + bottom) / 2);
    area.draw(&PathElement::new([(x, y), nearest], colour.mix(0.5)))?;
    area.draw(&Circle::new((x, y), 5, colour.filled()))?;
    if is_beaten {
        area.draw(&Circle::new((x, y), 3, WHITE.filled()))?;
    }
    Ok(area.draw(&Text::new(label, (left, top), (FONT, 17).into_font().color(&colour)))?)
}

/// The edges of a label of `len` characters near a marker, in the first place that is not `taken`.
fn free_place((x, y): (i32, i32), len: usize, taken: &mut Vec<[i32; 4]>) -> [i32; 4] {
    let width = CHARACTER * len as i32;
    let height = 15;
    let rows = (0..4).flat_map(|step| [y - (step + 1) * height - 2, y + 4 + step * height]);
    let places = rows.flat_map(|top| [x + 14, x - 14 - width].map(|left| [left, top, left + width, top + height]));
    let overlaps = |a: &[i32; 4], b: &[i32; 4]| a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
    let is_inside = |place: &[i32; 4]| place[0] >= 90 && place[1] >= 0 && place[2] <= SIZE.0 as i32;
    let mut free = places.filter(|place| is_inside(place) && !taken.iter().any(|other| overlaps(place, other)));
    let place = free.next().unwrap_or([x + 8, y, x + 8 + width, y + height]);
    taken.push(place);
    place
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(label: &str, series: &'static str, megabytes: u64, divergence: f64) -> Point {
        Point { label: label.into(), series, bytes: megabytes * 1_000_000, divergence, error: divergence / 10.0 }
    }

    #[test]
    fn the_line_leaves_out_files_that_are_larger_and_worse() {
        let rows = [("Q8_0", 145, 0.002), ("Q4_0", 92, 0.2), ("IQ4_XS", 91, 0.15), ("Q2_K", 88, 0.3)];
        let points = rows.map(|(label, size, divergence)| point(label, "plain", size, divergence));
        let labels: Vec<_> = frontier(&points.each_ref()).iter().map(|point| point.label.as_str()).collect();
        assert_eq!(labels, ["Q2_K", "IQ4_XS", "Q8_0"]);
    }

    #[test]
    fn float_files_leave_the_axes_to_the_quants() {
        let grid = |points: &[Point]| {
            let svg = draw(points, "KL divergence").unwrap();
            let is_tick = |line: &&str| line.parse::<f64>().is_ok() || line.ends_with(" MB");
            svg.lines().filter(is_tick).map(String::from).collect::<Vec<_>>()
        };
        let mut points = vec![point("Q4_0", "plain", 92, 0.2), point("Q8_0", "plain", 145, 0.002)];
        let alone = grid(&points);
        assert!(alone.len() > 5, "{alone:?}");
        points.extend([point("BF16", "plain", 271, 0.0), point("F16", FLOAT, 271, 2e-5)]);
        assert_eq!(grid(&points), alone);
        assert!(draw(&points, "").unwrap().contains("Off the chart: BF16 (271 MB), F16 (271 MB)"));
        assert!(!draw(&points[2..], "").unwrap().contains("Off the chart"));
        assert!(draw(&[point("NaN", "plain", 1, f64::NAN)], "").unwrap().contains("Off the chart: NaN"));
    }
}
