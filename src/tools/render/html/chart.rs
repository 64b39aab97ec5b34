//! Draws curves as SVG.

use std::time::{Duration, UNIX_EPOCH};

use itertools::Itertools;

use super::markup::escape;
use crate::tools::render::text::{percent, speed, time};
use crate::tools::result::timestamp;

/// As many as the style sheet has.
pub const COLOURS: usize = 8;
/// The plot's edges in a picture of 440 by 260.
const ACROSS: [f64; 2] = [72.0, 410.0];
const UP: [f64; 2] = [212.0, 12.0];
/// Values further apart than this factor get a logarithmic axis.
const LOGARITHMIC: f64 = 15.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Number,
    Seconds,
    Share,
    /// Seconds since the epoch.
    Time,
}

pub struct Chart<'a> {
    pub title: &'static str,
    pub across: (&'static str, Unit),
    pub unit: Unit,
    pub target: Option<f64>,
    pub curves: Vec<(&'a Line, Vec<Point>)>,
}

/// A curve's name and look, which are the same in every chart.
pub struct Line {
    /// Already escaped.
    pub name: String,
    /// Its classes in the style sheet.
    class: String,
}

pub struct Point {
    pub x: f64,
    pub y: f64,
    pub range: Option<[f64; 2]>,
}

impl Chart<'_> {
    pub fn render(&self) -> String {
        let points = || self.curves.iter().flat_map(|(_, points)| points);
        if points().next().is_none() {
            return String::new();
        }
        let (title, (label, across)) = (self.title, self.across);
        let x = Axis::over(points().map(|point| point.x), across, true, ACROSS);
        let heights = points().flat_map(|point| point.range.unwrap_or([point.y; 2]));
        let is_wait = self.unit == Unit::Seconds;
        let y = Axis::over(heights.chain(self.target), self.unit, is_wait, UP);
        let [left, right] = ACROSS;
        let text = |class: &str, x: f64, y: f64, text: &str| {
            format!(r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{text}</text>"#)
        };
        // A line across the plot, and its caption.
        let level = |value: f64, class: &str, (anchor, at): (&str, f64), caption: &str| {
            let top = y.place(value);
            let line = format!(r#"<path class="{class}" d="M{left} {top:.1}H{right}"/>"#);
            [line, text(anchor, at, top + 4.0, caption)]
        };

        let mut parts = vec![text("middle", (left + right) / 2.0, 252.0, label)];
        for &tick in &y.ticks {
            let caption = self.unit.short(tick);
            parts.extend(level(tick, "grid", ("end", left - 10.0), &caption));
        }
        let by_day = x.ticks.iter().all(|tick| tick % 86_400.0 == 0.0);
        for &tick in &x.ticks {
            let shown = across.short(tick);
            let (day, hour) = shown.split_once(' ').unwrap_or((&shown, &shown));
            let shown = if by_day { day } else { hour };
            parts.push(text("middle", x.place(tick), UP[0] + 20.0, shown));
        }
        if let Some(target) = self.target {
            parts.extend(level(target, "target", ("target", right + 3.0), "SLO"));
        }
        for (Line { name, class }, points) in self.curves.iter().rev() {
            let place = |point: &Point| format!("{:.1},{:.1}", x.place(point.x), y.place(point.y));
            let path = points.iter().map(place).join(" ");
            parts.push(format!(r#"<g class="{class}"><polyline points="{path}"/>"#));
            for point in points {
                let (left, top) = (x.place(point.x), y.place(point.y));
                if let Some([low, high]) = point.range.map(|ends| ends.map(|end| y.place(end))) {
                    parts.push(format!(r#"<path d="M{left:.1} {low:.1}V{high:.1}"/>"#));
                }
                let (figure, load) = (self.unit.exact(point.y), across.short(point.x));
                let tip = format!("{name}: {figure} at {load} ({label})");
                parts.push(format!(
                    r#"<circle cx="{left:.1}" cy="{top:.1}" r="3.5"><title>{tip}</title></circle>"#
                ));
            }
            parts.push("</g>".into());
        }
        format!(
            "<figure><figcaption>{title}</figcaption>\n<svg viewBox=\"0 0 440 260\" role=img aria-label=\"{title}, against {label}. The tables below hold the figures.\">\n{}\n</svg></figure>\n",
            parts.join("\n")
        )
    }
}

impl Line {
    pub fn new(name: &str, colour: usize, baseline: bool) -> Self {
        let (remark, style) = match baseline {
            true => (" (baseline)", " baseline"),
            false => ("", ""),
        };
        Self {
            name: escape(name) + remark,
            class: format!("curve c{colour}{style}"),
        }
    }

    /// Its entry in the legend, with a sample of its curves.
    pub fn legend(&self) -> String {
        let Self { name, class } = self;
        format!(
            r#"<li><svg class="{class}" viewBox="0 0 32 10"><polyline points="0,5 32,5"/><circle cx="16" cy="5" r="3.5"/></svg>{name}"#
        )
    }
}

impl Unit {
    fn exact(self, value: f64) -> String {
        match self {
            Self::Number => speed(value),
            Self::Seconds => time(value),
            Self::Share => percent(value),
            Self::Time => self.short(value),
        }
    }

    fn short(self, value: f64) -> String {
        let plain = |value: f64| (value * 1000.0).round() / 1000.0;
        match self {
            Self::Number => plain(value).to_string(),
            Self::Seconds if value > 0.0 && value < 1.0 => format!("{} ms", plain(value * 1000.0)),
            Self::Seconds => format!("{} s", plain(value)),
            Self::Share => format!("{}%", plain(value * 100.0)),
            Self::Time => {
                let time = UNIX_EPOCH + Duration::from_secs(value.min(2.5e11) as u64);
                timestamp(time)[5..16].replace('T', " ")
            }
        }
    }
}

/// From its first tick to its last.
struct Axis {
    ticks: Vec<f64>,
    logarithmic: bool,
    edges: [f64; 2],
}

impl Axis {
    fn over(
        values: impl Iterator<Item = f64>,
        unit: Unit,
        may_be_logarithmic: bool,
        edges: [f64; 2],
    ) -> Self {
        let (low, high) = values.fold((f64::MAX, 0.0f64), |(low, high), value| {
            (low.min(value), high.max(value))
        });
        let logarithmic =
            may_be_logarithmic && unit != Unit::Time && low > 0.0 && high > low * LOGARITHMIC;
        let round_numbers =
            (-6..12).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
        let ticks = if logarithmic {
            let marks: Vec<_> = round_numbers
                .step_by(if high > low * 100.0 { 3 } else { 1 })
                .collect();
            let first = marks.iter().rposition(|&mark| mark <= low).unwrap_or(0);
            let last = marks.iter().position(|&mark| mark >= high);
            marks[first..=last.unwrap_or(marks.len() - 1)].to_vec()
        } else {
            let (low, steps): (_, Vec<_>) = match unit {
                Unit::Time => (
                    low,
                    [1, 5, 15, 60, 180, 360, 1440, 10_080, 43_200]
                        .map(|minutes| f64::from(minutes * 60))
                        .into(),
                ),
                _ => (0.0, round_numbers.collect()),
            };
            let step = steps
                .into_iter()
                .find(|step| (high - low) / step <= 5.0)
                .unwrap_or((high - low) / 5.0);
            let first = (low / step).floor();
            (0..=((high / step).ceil() - first).max(1.0) as u32)
                .map(|n| (first + f64::from(n)) * step)
                .collect()
        };
        Self {
            ticks,
            logarithmic,
            edges,
        }
    }

    fn place(&self, value: f64) -> f64 {
        let [value, low, high] = [value, self.ticks[0], self.ticks[self.ticks.len() - 1]]
            .map(|value| if self.logarithmic { value.ln() } else { value });
        self.edges[0] + (self.edges[1] - self.edges[0]) * (value - low) / (high - low)
    }
}
