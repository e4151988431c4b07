//! Line charts as inline SVG. Labels are placed by percentages and only the lines stretch, so the text keeps its
//! size at any width. The style sheet gives the colours.

use super::html::{element, escape};

/// How many lines the style sheet can tell apart.
pub const COLOURS: usize = 6;
/// As many labels as fit side by side on a phone.
const TICKS_MAX: usize = 7;
/// Beyond any real measurement, and small enough for every axis to be finite.
const VALUE_MAX: f64 = 1e15;

pub enum Scale {
    /// From zero.
    Linear(fn(f64) -> String),
    /// Values below 1 are drawn as 1.
    Logarithmic(fn(f64) -> String),
    /// Each further nine takes the same width.
    Percentile,
}

pub struct Line {
    pub name: String,
    pub colour: usize,
    /// A point without a value breaks the line.
    pub points: Vec<(f64, Option<f64>)>,
}

impl Scale {
    fn place(&self, value: f64) -> f64 {
        match self {
            Self::Linear(_) => value.clamp(0.0, VALUE_MAX),
            Self::Logarithmic(_) => value.clamp(1.0, VALUE_MAX).log10(),
            Self::Percentile => -(1.0 - value.clamp(0.0, 99.9999) / 100.0).log10(),
        }
    }

    /// At least two round values with their labels, which enclose the places from `low` to `high`.
    fn ticks(&self, low: f64, high: f64) -> Vec<(f64, String)> {
        let values = match self {
            Self::Linear(_) => {
                let high = if high > 1e-3 { high } else { 1.0 };
                let step =
                    round_values(-4).find(|step| high / step <= (TICKS_MAX - 1) as f64).unwrap_or(high);
                (0..=(high / step).ceil() as u32).map(|index| f64::from(index) * step).collect()
            }
            Self::Logarithmic(_) => logarithmic_ticks(low, high),
            Self::Percentile => {
                let nines = 0..=((high - 1e-6).ceil() as i32).max(1);
                nines.map(|nines| 100.0 - 100.0 / 10_f64.powi(nines)).collect()
            }
        };
        let label = |value| match self {
            Self::Linear(label) | Self::Logarithmic(label) => label(value),
            // On a phone the two longest labels would touch.
            Self::Percentile if high > 5.001 && decimal(value) == "99.999" => String::new(),
            Self::Percentile => decimal(value),
        };
        values.into_iter().map(|value| (self.place(value), label(value))).collect()
    }
}

/// 1, 2 and 5 times each power of ten, from the one given up to the largest value.
fn round_values(exponent: i32) -> impl Iterator<Item = f64> {
    (exponent..=VALUE_MAX.log10() as i32)
        .flat_map(|exponent| [1.0, 2.0, 5.0].map(|by| by * 10_f64.powi(exponent)))
}

/// The densest of 1-2-5, each power of ten, and every few powers, that fits.
fn logarithmic_ticks(low: f64, high: f64) -> Vec<f64> {
    let enclosing = |stride: usize| {
        let all: Vec<_> = round_values(0).step_by(stride).collect();
        let first = all.iter().rposition(|value| value.log10() <= low).unwrap_or(0).min(all.len() - 2);
        let last = all.iter().position(|value| value.log10() >= high).unwrap_or(all.len() - 1);
        all[first..=last.max(first + 1)].to_vec()
    };
    [1, 3].into_iter().map(enclosing).find(|ticks| ticks.len() <= TICKS_MAX).unwrap_or_else(|| enclosing(9))
}

/// Without trailing zeroes.
pub fn decimal(value: f64) -> String {
    ((value * 1e4).round() / 1e4).to_string()
}

struct Axis {
    scale: Scale,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// `None` without values.
    fn fit(scale: Scale, values: impl Iterator<Item = f64>) -> Option<Self> {
        let places = values.map(|value| scale.place(value)).map(|place| (place, place));
        let (low, high) = places.reduce(|(low, high), (place, _)| (low.min(place), high.max(place)))?;
        Some(Self { ticks: scale.ticks(low, high), scale })
    }

    fn percent(&self, place: f64) -> f64 {
        let (first, last) = (self.ticks[0].0, self.ticks[self.ticks.len() - 1].0);
        (place - first) / (last - first) * 100.0
    }

    fn labels(&self) -> impl Iterator<Item = (f64, String)> {
        self.ticks.iter().map(|(place, label)| (self.percent(*place), escape(label)))
    }
}

/// `None` if no line has a value.
pub fn chart(title: &str, [across, up]: [Scale; 2], lines: impl IntoIterator<Item = Line>) -> Option<String> {
    let has_value = |line: &Line| line.points.iter().any(|point| point.1.is_some());
    let lines: Vec<_> = lines.into_iter().filter(has_value).collect();
    let points = || lines.iter().flat_map(|line| &line.points);
    let across = Axis::fit(across, points().map(|point| point.0))?;
    let up = Axis::fit(up, points().filter_map(|point| point.1))?;

    let mut svg = String::new();
    for (x, label) in across.labels() {
        svg += &format!(r#"<line x1="{x:.2}%" x2="{x:.2}%" y2="100%"/>"#);
        svg += &format!(r#"<text x="{x:.2}%" y="100%" dy="18" text-anchor="middle">{label}</text>"#);
    }
    for (y, label) in up.labels().map(|(y, label)| (100.0 - y, label)) {
        svg += &format!(r#"<line x2="100%" y1="{y:.2}%" y2="{y:.2}%"/>"#);
        svg += &format!(r#"<text x="-8" y="{y:.2}%" dy="4" text-anchor="end">{label}</text>"#);
    }
    let paths: String = lines.iter().map(|line| path(line, &across, &up)).collect();
    let legend: String = lines
        .iter()
        .map(|line| format!(r#"<span class="c{}">{}</span> "#, line.colour, escape(&line.name)))
        .collect();
    Some(format!(
        "<figure><figcaption>{}{legend}</figcaption><div class=\"plot\"><svg role=\"img\" aria-label=\"{}\">{svg}\
         <svg viewBox=\"0 0 100 100\" preserveAspectRatio=\"none\">{paths}</svg></svg></div></figure>\n",
        element("b", title),
        escape(title),
    ))
}

fn path(line: &Line, across: &Axis, up: &Axis) -> String {
    let (mut steps, mut is_joined) = (String::new(), false);
    for &(x, y) in &line.points {
        if let Some(y) = y {
            let (x, y) = (across.percent(across.scale.place(x)), 100.0 - up.percent(up.scale.place(y)));
            // A step of no length makes a point that stands alone show as a dot.
            steps += &if is_joined { format!("L{x:.2} {y:.2}") } else { format!("M{x:.2} {y:.2}h0") };
        }
        is_joined = y.is_some();
    }
    let dots = if steps.contains('L') { "" } else { " dots" };
    format!("<path class=\"c{}{dots}\" d=\"{steps}\"/>", line.colour)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_encloses_any_values_in_a_few_ticks() {
        for values in [[0.0, 0.0], [1.0, 1.0], [0.3, 15.0], [180.0, 2300.0], [90.0, 100.0], [-5.0, f64::MAX]]
        {
            for scale in [Scale::Linear(decimal), Scale::Logarithmic(decimal), Scale::Percentile] {
                let axis = Axis::fit(scale, values.into_iter()).unwrap();
                assert!((2..=TICKS_MAX).contains(&axis.ticks.len()), "{values:?}");
                let percents = values.map(|value| axis.percent(axis.scale.place(value)));
                assert!(percents.iter().all(|percent| (-0.01..=100.01).contains(percent)), "{values:?}");
            }
        }
    }
}
