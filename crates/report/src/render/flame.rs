//! A differential flame graph, as nested elements that fit a page of any width.

use std::collections::BTreeMap;

use onecore_model::stacks::KERNEL;

use super::table::escape_html as escape;
use crate::analysis::Report;
use crate::analysis::profile::{Comparison, Counts, Scale};
use crate::show::number;

/// A narrower frame could not be seen, and would only make the page large.
const SHARE_MIN: f64 = 0.004;
const DEPTH_MAX: usize = 64;

#[derive(Default)]
struct Node<'a> {
    counts: Counts,
    callees: BTreeMap<&'a str, Node<'a>>,
}

pub fn graphs(report: &Report) -> String {
    let figure = |(row, Comparison { stacks, scale, .. }): (&crate::Row, Comparison<'_>)| {
        let mut root = Node::default();
        for (frames, counts) in &stacks {
            root.counts += *counts;
            // The kernel is one frame: its inside is seldom the user's to change.
            let own = frames.iter().take_while(|frame| !frame.ends_with(KERNEL)).copied();
            let kernel =
                frames.last().filter(|frame| frame.ends_with(KERNEL)).map(|_| "the kernel");
            let mut node = &mut root;
            for frame in own.chain(kernel).take(DEPTH_MAX) {
                node = node.callees.entry(frame).or_default();
                node.counts += *counts;
            }
        }
        let (server, baseline, mut html) =
            (escape(&row.server), escape(&report.baseline), String::new());
        let least = (root.counts.0[1] as f64 * SHARE_MIN) as u64;
        root.draw("all", root.counts.0[1], (scale, least), &mut html);
        format!(
            "<figure class=\"flame\">\n<figcaption><h3>Where {server} spends its CPU, against {baseline}</h3>\
             <p class=\"quiet\">Each function stands above those that it calls, as wide as its share of {server}. \
             Orange has grown, and blue has shrunk, by more than sampling explains. Point at one for its µs.</p>\
             </figcaption>\n{html}\n</figure>\n"
        )
    };
    report.profiles().filter(|(row, _)| report.has_own_functions(row)).map(figure).collect()
}

impl Node<'_> {
    /// `caller` has so many samples, and a frame needs more than `least`.
    fn draw(&self, name: &str, caller: u64, (scale, least): (Scale, u64), html: &mut String) {
        let ([old, new], samples, name) = (scale.us(self.counts), self.counts.0[1], escape(name));
        let (width, strength) = (
            (1e4 * samples as f64 / caller as f64).floor() / 100.0,
            15.0 + 65.0 * (new - old).abs() / new.max(old),
        );
        let colour = match (scale.stands_out(self.counts), new > old) {
            (false, _) => String::new(),
            (true, true) => format!(" style=\"background:rgb(230 106 16/{strength:.0}%)\""),
            (true, false) => format!(" style=\"background:rgb(33 136 214/{strength:.0}%)\""),
        };
        *html += &format!(
            "<div style=\"width:{width:.2}%\"><span{colour} title=\"{name}: {} to {} µs\">{name}</span>",
            number(old),
            number(new)
        );
        for (name, callee) in self.callees.iter().filter(|(_, callee)| callee.counts.0[1] > least) {
            callee.draw(name, samples, (scale, least), html);
        }
        *html += "</div>";
    }
}
