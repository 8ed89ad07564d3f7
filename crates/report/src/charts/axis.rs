//! Scales with round, labelled ticks.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

#[derive(Clone, Debug)]
pub struct Axis {
    /// With its unit.
    pub title: String,
    pub ticks: Vec<(f64, String)>,
    pub range: Range<f64>,
    pub has_grid: bool,
    logarithmic: bool,
}

impl Axis {
    /// Named places at 0, 1, 2 and so on.
    pub fn places(title: &str, names: impl IntoIterator<Item = String>) -> Self {
        let ticks: Vec<_> =
            names.into_iter().enumerate().map(|(at, name)| (at as f64, name)).collect();
        Self {
            title: title.into(),
            range: -0.5..ticks.len() as f64 - 0.5,
            ticks,
            has_grid: false,
            logarithmic: false,
        }
    }

    /// The same from the top down, for rows.
    pub fn rows(title: &str, names: impl IntoIterator<Item = String>) -> Self {
        let places = Self::places(title, names);
        Self { range: places.range.end..places.range.start, ..places }
    }

    /// From zero, or logarithmic where the values span too much for that.
    pub fn amounts(title: &str, values: &[f64]) -> Self {
        match bounds(values) {
            (low, high) if low > 0.0 && high / low > 30.0 => Self::logarithmic(title, low, high),
            (_, high) => Self::linear(title, 0.0, high),
        }
    }

    /// In percent, around 0.
    pub fn changes(title: &str, values: &[f64]) -> Self {
        let (low, high) = bounds(values);
        Self::linear(title, (low - 2.0).clamp(-100.0, -5.0), (high + 2.0).max(5.0))
    }

    /// Up to `end` exactly, which need not be a tick.
    pub fn from_zero(title: &str, end: f64) -> Self {
        let mut axis = Self::linear(title, 0.0, end);
        axis.range.end = end.max(1e-9);
        axis.ticks.retain(|(at, _)| *at <= end);
        axis
    }

    pub fn linear(title: &str, low: f64, high: f64) -> Self {
        let rough = (high - low).max(1e-9) / 7.0;
        let decade = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|it| it * decade)
            .into_iter()
            .find(|it| *it >= rough)
            .unwrap_or(10.0 * decade);
        let (first, last) = ((low / step).floor() as i64, (high / step).ceil() as i64);
        Self::over(
            title.into(),
            (first..=last.max(first + 1)).map(|at| at as f64 * step).collect(),
            false,
        )
    }

    fn logarithmic(title: &str, low: f64, high: f64) -> Self {
        let steps: &[f64] = if high / low > 1000.0 { &[1.0] } else { &[1.0, 3.0] };
        let all: Vec<_> = (-12..=18)
            .flat_map(|power| steps.iter().map(move |it| it * 10f64.powi(power)))
            .collect();
        let first = all.iter().rposition(|tick| *tick <= low).unwrap_or(0);
        let last = all.iter().position(|tick| *tick >= high).unwrap_or(all.len() - 1);
        Self::over(format!("{title} (log scale)"), all[first..=last].to_vec(), true)
    }

    fn over(title: String, ticks: Vec<f64>, logarithmic: bool) -> Self {
        let range = ticks[0]..ticks[ticks.len() - 1];
        Self {
            title,
            range,
            ticks: ticks.into_iter().map(|at| (at, label(at))).collect(),
            has_grid: true,
            logarithmic,
        }
    }

    /// Covers every linear axis of the same title too, unless that would dwarf this one.
    pub fn widen_to(&mut self, others: &[Self]) {
        let alike = others.iter().filter(|it| it.title == self.title);
        let ends: Vec<_> = alike.flat_map(|it| [it.range.start, it.range.end]).collect();
        let (low, high) = bounds(&ends);
        if self.has_grid
            && others.len() > 1
            && !self.logarithmic
            && high - low <= 4.0 * (self.range.end - self.range.start)
        {
            *self = Self::linear(&self.title, low + 1e-9, high - 1e-9);
        }
    }

    /// The nearest value that is on the axis.
    pub fn clamp(&self, value: f64) -> f64 {
        value.clamp(self.range.start.min(self.range.end), self.range.start.max(self.range.end))
    }
}

fn bounds(values: &[f64]) -> (f64, f64) {
    let finite = values.iter().copied().filter(|value| value.is_finite());
    finite.clone().reduce(f64::min).zip(finite.reduce(f64::max)).unwrap_or((0.0, 1.0))
}

fn label(value: f64) -> String {
    let (scale, suffix) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|it| value >= it.0)
        .unwrap_or((1.0, ""));
    format!("{:.6}", value / scale).trim_end_matches('0').trim_end_matches('.').to_owned() + suffix
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let scale = |value: f64| if self.logarithmic { value.ln() } else { value };
        let (start, end) = (scale(self.range.start), scale(self.range.end));
        from + (f64::from(to - from) * (scale(self.clamp(*value)) - start) / (end - start)).round()
            as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks
            .iter()
            .map(|(at, _)| *at)
            .filter(|_| !hint.weight().allow_light_points())
            .collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks
            .iter()
            .find(|(at, _)| at == value)
            .map(|(_, name)| name.clone())
            .unwrap_or_default()
    }
}
