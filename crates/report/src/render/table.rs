//! A table of plain text, and its form in a terminal, in Markdown, in HTML and in CSV.
//! Every cell may hold a user's text, so each form escapes all of them.

use std::ops::Range;

use textwrap::core::display_width;

/// Terminal output fits this many columns.
pub const WIDTH: usize = 100;
const GAP: &str = "  ";

#[derive(Clone, Debug)]
pub struct Heading {
    /// A newline marks where a terminal should break it.
    pub text: String,
    pub numeric: bool,
}

impl Heading {
    pub fn text(text: &str) -> Self {
        Self { text: text.into(), numeric: false }
    }

    pub fn number(text: &str) -> Self {
        Self { text: text.into(), numeric: true }
    }

    fn one_line(&self) -> String {
        self.text.replace('\n', " ")
    }
}

/// Rows with the same first cell form a group, and it is shown once for each.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub headings: Vec<Heading>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Each row, and whether it starts a group.
    fn grouped(&self) -> impl Iterator<Item = (&[String], bool)> {
        let starts = |at: usize| at == 0 || self.rows[at - 1][0] != self.rows[at][0];
        self.rows.iter().enumerate().map(move |(at, row)| (&row[..], starts(at)))
    }

    /// The first column, and these others.
    fn part(&self, columns: Range<usize>) -> Self {
        fn pick<T: Clone>(all: &[T], columns: &Range<usize>) -> Vec<T> {
            [&all[..1], &all[columns.clone()]].concat()
        }
        let rows = self.rows.iter().map(|row| pick(row, &columns)).collect();
        Self { headings: pick(&self.headings, &columns), rows }
    }

    /// A table of figures that is too wide becomes two. In any other the first column becomes a
    /// line above each group, and if that is not enough, the widest text is cut.
    pub fn terminal(&self) -> String {
        let width = |column: usize| {
            let cells = self.rows.iter().map(|row| row[column].as_str());
            cells.chain(self.headings[column].text.lines()).map(display_width).max().unwrap_or(0)
        };
        let mut widths: Vec<_> = (0..self.headings.len()).map(width).collect();
        let total =
            |widths: &[usize]| widths.iter().sum::<usize>() + GAP.len() * (widths.len() - 1);
        let (stacked, columns) = (total(&widths) > WIDTH, widths.len());
        if stacked && columns > 3 && self.headings[1..].iter().all(|it| it.numeric) {
            let middle = columns / 2 + 1;
            return [1..middle, middle..columns].map(|it| self.part(it).terminal()).join("\n\n");
        }
        if stacked {
            widths[0] = 0;
        }
        while total(&widths) > WIDTH
            && let Some(widest) = widths.iter_mut().max().filter(|widest| **widest > 4)
        {
            *widest -= 1;
        }
        let line = |cells: &[&str]| {
            let columns = cells.iter().zip(&widths).zip(&self.headings);
            let fitted: Vec<_> = columns
                .map(|((cell, &width), heading)| fit(cell, width, heading.numeric))
                .collect();
            fitted.join(GAP).trim_end().to_owned()
        };

        let depth = self.headings.iter().map(|it| it.text.lines().count()).max().unwrap_or(1);
        let heading = |from_bottom| {
            let parts =
                self.headings.iter().map(|it| it.text.lines().nth_back(from_bottom).unwrap_or(""));
            line(&parts.collect::<Vec<_>>())
        };
        let mut lines: Vec<_> = (0..depth).rev().map(heading).collect();
        lines.push("-".repeat(total(&widths)));
        for (row, starts_group) in self.grouped() {
            let mut cells: Vec<_> = row.iter().map(String::as_str).collect();
            if stacked && starts_group {
                lines.push(fit(cells[0], WIDTH, false).trim_end().into());
            }
            if !starts_group {
                cells[0] = "";
            }
            lines.push(line(&cells));
        }
        lines.join("\n")
    }

    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
        let mut lines = vec![
            line(self.headings.iter().map(|it| escape_markdown(&it.one_line())).collect()),
            line(
                self.headings
                    .iter()
                    .map(|it| if it.numeric { "--:" } else { "---" }.into())
                    .collect(),
            ),
        ];
        for (row, starts_group) in self.grouped() {
            let cell = |(at, text): (usize, &String)| {
                let words: Vec<_> = text.split(' ').filter(|it| !it.is_empty()).collect();
                if at > 0 || starts_group {
                    escape_markdown(&words.join(" "))
                } else {
                    String::new()
                }
            };
            lines.push(line(row.iter().enumerate().map(cell).collect()));
        }
        lines.join("\n")
    }

    pub fn html(&self) -> String {
        let cell = |tag: &str, heading: &Heading, text: &str| {
            let class = match text {
                "better" | "worse" | "invalid" | "pass" | "fail" => format!(" class=\"{text}\""),
                _ if heading.numeric => " class=\"number\"".into(),
                _ => String::new(),
            };
            // A narrow screen has no room for columns, and names each figure instead.
            let label = escape_html(&heading.one_line());
            format!("<{tag}{class} data-label=\"{label}\">{}</{tag}>", escape_html(text.trim_end()))
        };
        let head: String =
            self.headings.iter().map(|it| cell("th", it, &it.text).replace('\n', "<br>")).collect();
        let row = |(row, starts_group): (&[String], bool)| {
            let texts = row
                .iter()
                .enumerate()
                .map(|(at, text)| if at > 0 || starts_group { text } else { "" });
            let cells: String =
                self.headings.iter().zip(texts).map(|(it, text)| cell("td", it, text)).collect();
            format!("<tr{}>{cells}</tr>\n", if starts_group { " class=\"group\"" } else { "" })
        };
        let body: String = self.grouped().map(row).collect();
        format!(
            "<div class=\"scroll\"><table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>"
        )
    }
}

fn fit(text: &str, width: usize, right: bool) -> String {
    let mut text = printable(text);
    if display_width(&text) > width {
        while text.pop().is_some() && display_width(&text) >= width {}
        text.extend((width > 0).then_some('…'));
    }
    let padding = " ".repeat(width.saturating_sub(display_width(&text)));
    if right { padding + &text } else { text + &padding }
}

/// Records may come from anyone, and a terminal obeys control characters.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Without the characters that XML cannot hold, even escaped.
pub fn xml_safe(text: &str) -> String {
    text.replace(|it: char| (it < ' ' && it != '\n') || matches!(it, '\u{fffe}' | '\u{ffff}'), " ")
}

/// A paragraph for a terminal.
pub fn wrap(text: &str, first: &str, rest: &str) -> String {
    textwrap::fill(
        &printable(text),
        textwrap::Options::new(WIDTH)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .initial_indent(first)
            .subsequent_indent(rest),
    )
}

pub fn escape_markdown(text: &str) -> String {
    let letters: Vec<_> = printable(text).chars().collect();
    let inside_word = |at: usize| {
        at > 0
            && letters[at - 1].is_alphanumeric()
            && letters.get(at + 1).is_some_and(|it| it.is_alphanumeric())
    };
    let escape = |(at, &letter): (usize, &char)| match letter {
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '&' => "&amp;".into(),
        '_' if inside_word(at) => "_".into(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => format!("\\{letter}"),
        _ => letter.to_string(),
    };
    letters.iter().enumerate().map(escape).collect()
}

pub fn escape_html(text: &str) -> String {
    xml_safe(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// A list of flat JSON objects as CSV, with the first one's keys as the header.
pub fn csv(objects: &serde_json::Value) -> anyhow::Result<String> {
    let objects: Vec<_> =
        objects.as_array().into_iter().flatten().filter_map(|it| it.as_object()).collect();
    let mut writer = csv::Writer::from_writer(Vec::new());
    if let Some(first) = objects.first() {
        writer.write_record(first.keys())?;
    }
    for object in objects {
        writer.write_record(object.values().map(|value| match value {
            serde_json::Value::Null => String::new(),
            // A spreadsheet would take these for formulas.
            serde_json::Value::String(text)
                if text.trim_start().starts_with(['=', '+', '-', '@']) =>
            {
                format!("'{text}")
            }
            serde_json::Value::String(text) => printable(text),
            serde_json::Value::Array(words) if words.iter().all(|it| it.is_string()) => {
                Vec::from_iter(words.iter().filter_map(|it| it.as_str())).join(" ")
            }
            other => other.to_string(),
        }))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?.trim_end().into())
}

pub fn terminal_list(items: &[String]) -> String {
    items.iter().map(|item| wrap(item, "- ", "  ")).collect::<Vec<_>>().join("\n")
}

pub fn markdown_list(items: &[String]) -> String {
    items.iter().map(|item| format!("- {}", escape_markdown(item))).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_figure_is_cut_to_fit_a_terminal() {
        let figures = (0..9).map(|at| format!("118,72{at} -11% ±12%"));
        let table = Table {
            headings: (0..10).map(|at| Heading::number(&format!("server-{at}"))).collect(),
            rows: vec![["1024 x 4 KiB".into()].into_iter().chain(figures.clone()).collect()],
        };
        let text = table.terminal();
        assert!(text.lines().all(|line| display_width(line) <= WIDTH), "{text}");
        assert!(figures.into_iter().all(|figure| text.contains(&figure)), "{text}");
    }
}
