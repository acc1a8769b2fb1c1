//! Size against distance from the reference, as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::render::escape;
use crate::render::size;

const SIZE: (u32, u32) = (820, 480);
const FONT: &str = "sans-serif";
const INK: RGBColor = RGBColor(40, 44, 52);
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115)];
/// Where a divergence of zero is drawn, since the axis is logarithmic.
const FLOOR: f64 = 1e-6;
const LONGEST_LABEL: usize = 28;

pub struct Point {
    pub label: String,
    /// Points of one series share a colour and a line.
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

    /// The heights of the error bar's ends.
    fn bar(&self) -> [f64; 2] {
        [(self.divergence - self.error).max(self.divergence / 10.0), self.divergence + self.error].map(height)
    }
}

/// The range of `values`, widened on each side by `share` of itself and at least by `least`.
fn padded(values: impl Iterator<Item = f64>, share: f64, least: f64) -> Range<f64> {
    let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let margin = (share * (high - low)).max(least);
    low - margin..high + margin
}

/// The heights of the grid lines: powers of ten, and in a short range their doubles and halves too.
fn ticks(heights: &Range<f64>) -> impl Iterator<Item = f64> {
    let digits: &[f64] = if heights.end - heights.start > 3.5 { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let ticks = (-7..3).flat_map(|power| digits.iter().map(move |digit| digit.log10() + f64::from(power)));
    ticks.filter(|tick| heights.contains(tick))
}

pub fn draw(points: &[Point], measure: &str) -> Result<String> {
    let largest = points.iter().map(|point| point.bytes).max().unwrap_or(0) as f64;
    let sizes = padded(points.iter().map(|point| point.place().0), 0.12, 0.03 * largest + 1.0);
    let heights = padded(points.iter().flat_map(Point::bar), 0.08, 0.25);

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(48)
        .y_label_area_size(76)
        .build_cartesian_2d(sizes.start.max(0.0)..sizes.end, heights.clone())?;
    let text = (FONT, 16).into_font().color(&INK);
    let mut mesh = chart.configure_mesh();
    mesh.x_labels(7).y_labels(0).max_light_lines(0).bold_line_style(INK.mix(0.12)).axis_style(INK.mix(0.5));
    mesh.x_label_formatter(&|bytes| size::human(*bytes as u64)).label_style(text.clone()).axis_desc_style(text.clone());
    mesh.x_desc("File size").y_desc(format!("Mean {measure} (lower is better)")).draw()?;
    for tick in ticks(&heights) {
        let [left, right] =
            [chart.x_range().start, chart.x_range().end].map(|bytes| chart.backend_coord(&(bytes, tick)));
        let label = format!("{:.*}", (-tick).ceil().max(0.0) as usize, 10f64.powf(tick));
        area.draw(&PathElement::new([left, right], INK.mix(0.12)))?;
        area.draw(&Text::new(label, (left.0 - 7, left.1), text.pos(Pos::new(HPos::Right, VPos::Center))))?;
    }

    let mut series: Vec<_> = points.iter().map(|point| point.series).collect();
    series.sort_unstable();
    series.dedup();
    // Labels keep clear of the markers and of one another.
    let markers = points.iter().map(|point| chart.backend_coord(&point.place()));
    let mut taken: Vec<_> = markers.map(|(x, y)| [x - 4, y - 4, x + 4, y + 4]).collect();
    for (&name, colour) in series.iter().zip(COLOURS.into_iter().cycle()) {
        let mut own: Vec<_> = points.iter().filter(|point| point.series == name).collect();
        own.sort_by_key(|point| point.bytes);
        let line = chart
            .draw_series(LineSeries::new(own.iter().map(|point| point.place()), colour.mix(0.35).stroke_width(2)))?;
        line.label(name).legend(move |(x, y)| Circle::new((x + 10, y), 4, colour.filled()));
        for point in own {
            let ends = point.bar().map(|end| chart.backend_coord(&(0.0, end)).1);
            draw_point(&area, chart.backend_coord(&point.place()), ends, &point.label, colour, &mut taken)?;
        }
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperRight).label_font(text).background_style(WHITE.mix(0.85)).draw()?;
    area.present()?;
    drop((chart, area));
    Ok(svg)
}

/// A marker, its error bar and its label. Places are in pixels.
fn draw_point(
    area: &DrawingArea<SVGBackend, Shift>,
    (x, y): (i32, i32),
    [low, high]: [i32; 2],
    label: &str,
    colour: RGBColor,
    taken: &mut Vec<[i32; 4]>,
) -> Result<()> {
    let bar = [(x - 6, low), (x + 6, low), (x, low), (x, high), (x - 6, high), (x + 6, high)];
    area.draw(&PathElement::new(bar, colour))?;
    area.draw(&Circle::new((x, y), 3, colour.filled()))?;
    let label: String = escape(label).chars().take(LONGEST_LABEL).collect();
    let corner = free_corner((x, y), label.chars().count(), taken);
    Ok(area.draw(&Text::new(label, corner, (FONT, 14).into_font().color(&colour)))?)
}

/// The top left corner of a label of `len` characters near a marker, in the first place that is not `taken`.
fn free_corner((x, y): (i32, i32), len: usize, taken: &mut Vec<[i32; 4]>) -> (i32, i32) {
    let width = 7 * len as i32;
    let height = 13;
    let rows = (0..4).flat_map(|step| [y - (step + 1) * height - 2, y + 4 + step * height]);
    let places = rows.flat_map(|top| [x + 8, x - 8 - width].map(|left| [left, top, left + width, top + height]));
    let overlaps = |a: &[i32; 4], b: &[i32; 4]| a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
    let mut free =
        places.filter(|place| place[2] <= SIZE.0 as i32 && !taken.iter().any(|other| overlaps(place, other)));
    let place = free.next().unwrap_or([x + 8, y, x + 8 + width, y + height]);
    taken.push(place);
    (place[0], place[1])
}
