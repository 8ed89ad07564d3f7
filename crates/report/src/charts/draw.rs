//! Panels and charts as SVG, drawn by plotters.

use plotters::coord::cartesian::Cartesian2d;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::axis::Axis;
use super::style::Colour;
use super::{Chart, Mark, Panel};
use crate::render::table::{escape_html, xml_safe};
use crate::show::shortened;

const WIDTH: u32 = 380;

/// In plotters' units, which are 1.24 times a CSS pixel.
const TEXT: u32 = 17;

/// Roughly the width of a letter at that size.
const LETTER: u32 = 7;
const ARROW: u32 = 18;
const LABEL_LETTERS_MAX: usize = 24;

type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>;

fn rgb(Colour(red, green, blue): Colour) -> RGBColor {
    RGBColor(red, green, blue)
}

fn text(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&rgb(Colour::INK))
}

/// How far an axis must reach, so that each of `bars` has room for an arrow and its caption
/// beside the names in `rows`.
pub fn reach<'a>(rows: &Axis, bars: impl IntoIterator<Item = (f64, &'a str)>) -> f64 {
    let width = |text: &str, most| f64::from(LETTER) * text.chars().count().min(most) as f64;
    let names = rows.ticks.iter().map(|it| width(&it.1, LABEL_LETTERS_MAX)).fold(0.0, f64::max);
    let plot = f64::from(WIDTH - 32) - names;
    let needs = |(end, caption)| {
        end / (1.0 - (f64::from(ARROW) + width(caption, usize::MAX)) / plot).max(0.2)
    };
    bars.into_iter().map(needs).fold(0.0, f64::max)
}

impl Panel {
    fn height(&self) -> u32 {
        if self.y.has_grid { 280 } else { 78 + 26 * self.y.ticks.len() as u32 }
    }

    pub fn svg(&self) -> anyhow::Result<String> {
        let mut svg = String::new();
        self.draw(SVGBackend::with_string(&mut svg, (WIDTH, self.height())))?;
        // Quotes within text are escaped, so this can match nothing but attributes.
        let svg = xml_safe(&svg).replace(&format!("\"{}\"", Colour::INK.hex()), "\"currentColor\"");
        let named = format!("<svg role=\"img\" aria-label=\"{}\" ", escape_html(&self.title));
        Ok(svg.replacen("<svg ", &named, 1).replacen(
            " xmlns=\"http://www.w3.org/2000/svg\"",
            "",
            1,
        ))
    }

    fn draw(&self, backend: SVGBackend<'_>) -> anyhow::Result<()> {
        let (mut x, mut y) = (self.x.clone(), self.y.clone());
        y.ticks.iter_mut().for_each(|(_, label)| *label = shortened(label, LABEL_LETTERS_MAX));
        let longest = |axis: &Axis| {
            axis.ticks.iter().map(|(_, it)| it.chars().count() as u32).max().unwrap_or(0)
        };
        let left = 14 + LETTER * longest(&y) + if y.title.is_empty() { 0 } else { 22 };
        let room = WIDTH - left - 18;
        if x.title.is_empty() {
            // Names, of which none can be left out.
            let width = |(_, it): &(f64, String)| LETTER * it.chars().count() as u32 + 4;
            while x.ticks.iter().map(width).sum::<u32>() > room && longest(&x) > 2 {
                let most = longest(&x) as usize - 1;
                x.ticks.iter_mut().for_each(|(_, name)| *name = shortened(name, most));
            }
        } else {
            let every = (x.ticks.len() as u32 * (LETTER * longest(&x) + 4)).div_ceil(room);
            x.ticks = x.ticks.into_iter().step_by(every.max(1) as usize).collect();
        }

        let area = backend.into_drawing_area();
        let bold = ("sans-serif", TEXT, FontStyle::Bold).into_font().color(&rgb(Colour::INK));
        area.draw_text(&shortened(&self.title, 46), &bold, (2, 4))?;
        let mut plot = ChartBuilder::on(&area)
            .margin_top(30)
            .margin_left(4)
            .margin_right(18)
            .x_label_area_size(44)
            .y_label_area_size(left)
            .build_cartesian_2d(x, y)?;
        let ink = rgb(Colour::INK);
        let mut mesh = plot.configure_mesh();
        mesh.x_desc(&self.x.title)
            .y_desc(&self.y.title)
            .label_style(text(TEXT))
            .axis_desc_style(text(TEXT));
        mesh.axis_style(ink.mix(0.45)).bold_line_style(ink.mix(0.12)).set_all_tick_mark_size(3);
        if !self.x.has_grid {
            mesh.disable_x_mesh();
        }
        if !self.y.has_grid {
            mesh.disable_y_mesh();
        }
        mesh.draw()?;
        self.marks.iter().try_for_each(|mark| draw_mark(&plot, mark, &self.marks))?;
        Ok(area.present()?)
    }
}

fn draw_mark(plot: &Plot<'_, '_>, mark: &Mark, marks: &[Mark]) -> anyhow::Result<()> {
    let area = plot.plotting_area();
    match *mark {
        Mark::Line(ref points, colour) => {
            area.draw(&PathElement::new(points.clone(), rgb(colour).stroke_width(2)))
        }
        Mark::Trace(ref points, colour) => {
            area.draw(&PathElement::new(points.clone(), rgb(colour).mix(0.7)))
        }
        Mark::Arrow(at, colour) => {
            let corners = [(2, -2), (9, -2), (9, -6), (ARROW as i32, 0), (9, 6), (9, 2), (2, 2)];
            area.draw(&(EmptyElement::at(at) + Polygon::new(corners, rgb(colour).filled())))
        }
        Mark::Stroke(from, to, colour) => {
            area.draw(&PathElement::new([from, to], rgb(colour).mix(0.75)))
        }
        Mark::Dot { at, style, hollow, small } => {
            let mut corners = style.corners(if small { 2.6 } else { 4.2 });
            let colour = rgb(style.colour).mix(if small { 0.7 } else { 1.0 });
            if hollow {
                corners.extend_from_within(..2);
                area.draw(&(EmptyElement::at(at) + PathElement::new(corners, colour)))
            } else {
                area.draw(&(EmptyElement::at(at) + Polygon::new(corners, colour.filled())))
            }
        }
        Mark::Area { from, to, colour, opacity } => {
            area.draw(&Rectangle::new([from, to], rgb(colour).mix(opacity).filled()))
        }
        Mark::Hatch(from, to) => (0..8).try_for_each(|stripe| {
            let x = |stripe: i32| from.0 + (to.0 - from.0) * f64::from(stripe) / 8.0;
            area.draw(&PathElement::new(
                [(x(stripe), to.1), (x(stripe + 1), from.1)],
                rgb(Colour::INK).mix(0.22),
            ))
        }),
        Mark::Caption(at, ref label) => {
            let is_arrow = |it: &Mark| matches!(it, Mark::Arrow(other, _) if *other == at);
            let gap = 5 + if marks.iter().any(is_arrow) { ARROW as i32 } else { 0 };
            let style = text(TEXT).pos(Pos::new(HPos::Left, VPos::Center));
            area.draw(&(EmptyElement::at(at) + Text::new(label.clone(), (gap, 0), style)))
        }
        Mark::Label(at, ref label) => {
            // A change with its mark must fit the same cell as one without.
            let size = if label.contains("% ") { TEXT - 3 } else { TEXT };
            area.draw(&Text::new(
                label.clone(),
                at,
                text(size).pos(Pos::new(HPos::Center, VPos::Center)),
            ))
        }
    }
    .map_err(Into::into)
}

impl Chart {
    /// A file that stands alone: title, caption, legend, panels and the host, light or dark.
    pub fn svg(&self, host: &str) -> anyhow::Result<String> {
        const MARGIN: u32 = 16;
        let columns = self.panels.len().min(2) as u32;
        let width = MARGIN + columns.max(2) * (WIDTH + MARGIN);
        let line = |y: u32, attributes: &str, text: &str| {
            format!("<text x=\"{MARGIN}\" y=\"{y}\" {attributes}>{}</text>\n", escape_html(text))
        };

        let mut y = 28;
        let mut body = line(y, "font-size=\"17\" font-weight=\"bold\"", &self.title);
        for text in textwrap::wrap(&self.caption, 110) {
            y += 19;
            body += &line(y, "opacity=\"0.75\"", &text);
        }
        let mut x = width;
        for (name, style) in &self.legend {
            let room = 36 + LETTER * name.chars().count() as u32;
            (x, y) = if x + room > width { (0, y + 24) } else { (x, y) };
            let swatch = style.swatch().replacen(
                "<svg ",
                &format!("<svg x=\"{MARGIN}\" y=\"{}\" ", y - 12),
                1,
            );
            body += &format!(
                "<g transform=\"translate({x})\">{swatch}{}</g>\n",
                line(y, "dx=\"20\"", name)
            );
            x += room;
        }
        y += MARGIN;
        for row in self.panels.chunks(columns as usize) {
            for (column, panel) in (0..).zip(row) {
                let place = format!("<svg x=\"{}\" y=\"{y}\" ", MARGIN + column * (WIDTH + MARGIN));
                body += &panel.svg()?.replacen("<svg ", &place, 1);
            }
            y += row.iter().map(Panel::height).max().unwrap_or(0) + MARGIN / 2;
        }
        body += &line(
            y + 12,
            "font-size=\"11\" opacity=\"0.75\"",
            &format!("Measured by onecore on {host}"),
        );
        let height = y + 24;
        Ok(format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" class="chart" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="currentColor">
<style>.chart {{ color: #1c2128 }} @media (prefers-color-scheme: dark) {{ .chart {{ color: #e6edf3 }} .paper {{ fill: #14181d }} }}</style>
<rect class="paper" width="100%" height="100%" fill="#fff"/>
{body}</svg>
"##
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_row_names_leave_every_column_its_name() {
        let x = Axis::places("", ["epoll", "threads", "plain", "uring-tuned"].map(String::from));
        let y = Axis::rows("", ["1024 x 4 KiB, 100us work".into()]);
        let svg = Panel { title: String::new(), x, y, marks: Vec::new() }.svg().unwrap();
        assert!(["epoll", "thre", "plain", "urin"].iter().all(|it| svg.contains(it)), "{svg}");
    }
}
