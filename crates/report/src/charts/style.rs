//! One colour and one shape for each server, from Okabe and Ito's colour-blind-safe set.

use crate::analysis::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Colour(pub u8, pub u8, pub u8);

impl Colour {
    /// Stands for the text colour of the page, whether that is light or dark.
    pub const INK: Self = Self(1, 2, 3);
    pub const BETTER: Self = Self(0x21, 0x88, 0xd6);
    pub const WORSE: Self = Self(0xe6, 0x6a, 0x10);
    pub const CALLS: Self = Self(0xe6, 0x9f, 0x00);
    pub const SWITCHES: Self = Self(0xcc, 0x79, 0xa7);
    pub const USER: Self = Self(0x56, 0xb4, 0xe9);
    pub const KERNEL: Self = Self(0x8c, 0x8c, 0x8c);
    pub const TCP: [Self; 3] = [Self(0x5a, 0x5a, 0x5a), Self::KERNEL, Self(0xc0, 0xc0, 0xc0)];
    pub const SAVED: Self = Self(0x00, 0x9e, 0x73);

    pub fn hex(self) -> String {
        format!("#{:02X}{:02X}{:02X}", self.0, self.1, self.2)
    }
}

/// The first five belong to these servers in every report.
const BUILT_IN: [&str; 5] = ["threads", "epoll", "uring", "uring-tuned", "control"];
const COLOURS: [Colour; 9] = [
    Colour(0xcc, 0x79, 0xa7),
    Colour(0x00, 0x72, 0xb2),
    Colour(0xe6, 0x9f, 0x00),
    Colour(0x00, 0x9e, 0x73),
    Colour(0x8c, 0x8c, 0x8c),
    Colour(0xd5, 0x5e, 0x00),
    Colour(0x56, 0xb4, 0xe9),
    Colour::INK,
    Colour(0xb8, 0xa8, 0x1c),
];

/// Corners around the origin, so that servers differ in grey print too.
const SHAPES: [&[(f64, f64)]; 5] = [
    &[(0.0, -1.25), (1.2, 0.9), (-1.2, 0.9)],
    &[(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
    &[(0.0, 1.25), (1.2, -0.9), (-1.2, -0.9)],
    &[(0.0, -1.3), (1.3, 0.0), (0.0, 1.3), (-1.3, 0.0)],
    &[
        (-0.5, -1.0),
        (0.5, -1.0),
        (1.0, -0.5),
        (1.0, 0.5),
        (0.5, 1.0),
        (-0.5, 1.0),
        (-1.0, 0.5),
        (-1.0, -0.5),
    ],
];

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub colour: Colour,
    shape: &'static [(f64, f64)],
}

impl Style {
    /// Lines are told apart by colour, so a chart of lines takes no more servers than this.
    pub const DISTINCT: usize = COLOURS.len();

    pub fn of(report: &Report, server: &str) -> Self {
        let taken = |index: &usize| {
            BUILT_IN.get(*index).is_some_and(|name| report.servers().any(|it| it == *name))
        };
        let index = BUILT_IN.iter().position(|name| *name == server).unwrap_or_else(|| {
            let mut others = report.servers().filter(|name| !BUILT_IN.contains(name));
            let free =
                (BUILT_IN.len()..COLOURS.len()).chain(0..BUILT_IN.len()).filter(|it| !taken(it));
            free.cycle().nth(others.position(|name| name == server).unwrap_or(0)).unwrap_or(0)
        });
        Self { colour: COLOURS[index], shape: SHAPES[index % SHAPES.len()] }
    }

    /// A square, for a part of a bar.
    pub fn area(colour: Colour) -> Self {
        Self { colour, shape: SHAPES[1] }
    }

    pub fn corners(self, radius: f64) -> Vec<(i32, i32)> {
        self.shape
            .iter()
            .map(|(x, y)| ((x * radius).round() as i32, (y * radius).round() as i32))
            .collect()
    }

    /// The marker alone, for a legend.
    pub fn swatch(self) -> String {
        let points: Vec<_> = self.corners(5.0).iter().map(|(x, y)| format!("{x},{y}")).collect();
        let fill =
            if self.colour == Colour::INK { "currentColor".into() } else { self.colour.hex() };
        format!(
            r#"<svg viewBox="-8 -8 16 16" width="16" height="16"><polygon points="{}" fill="{fill}"/></svg>"#,
            points.join(" ")
        )
    }
}
