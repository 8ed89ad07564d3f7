//! The page: what its title claims, what it leaves out, and how it looks in a browser.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::reports::{rewrite, stored};
use crate::support::*;
use crate::sweep::Sweep;
use crate::synthetic::*;

fn headline(sweep: &Sweep) -> Value {
    sweep.report("--format json").json()["headline"].take()
}

/// The page of one of the runs that the docs quote.
fn reference(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../results").join(name);
    run(&format!("onecore report {} --format html", quoted(&folder))).exits(0).stdout
}

#[test]
fn the_title_claims_what_the_verdicts_bear_out() {
    let shared = |change: fn(&mut Made)| headline(&with_new(cell("shared"), change));
    assert_eq!(shared(|it| it.scale_cost(0.8)), "Choose new: it uses 20% less CPU than epoll");
    assert_eq!(
        shared(|it| it.scale_cost(1.25)),
        "Stay with epoll: new uses 25% more CPU than epoll"
    );
    assert_eq!(
        shared(|_| {}),
        "Stay with epoll: new is level with epoll in CPU per round trip, within 1%"
    );
    assert_eq!(
        shared(|it| it.scale(&["wall_ns"], 0..8, 2.0)),
        "new answers more slowly than epoll"
    );
    assert_eq!(
        shared(|it| it.scale_cost([0.95, 1.05][it.restart % 2])),
        "new and epoll are close: within 7% in CPU per round trip"
    );
    assert_eq!(
        shared(|it| it.scale_cost([0.5, 2.0][it.restart % 2])),
        "This run cannot tell new from epoll"
    );
    assert_eq!(
        shared(|it| it.trial["warmup"] = json!({"wall_ns": 1, "unsettled": true})),
        "This run cannot tell new from epoll"
    );
    assert_eq!(
        shared(|it| it.trial["outcome"] = "invalid".into()),
        "new failed, and could not be compared"
    );

    let limited = synthetic(cell("split"), |it| it.slowed(1.0));
    assert_eq!(headline(&limited), "The client was the limit, so this run cannot rank the servers");
    let trials = limited.file("trials.jsonl");
    fs::write(limited.out.join("trials.jsonl"), &trials[..=trials.trim_end().rfind('\n').unwrap()])
        .unwrap();
    assert!(headline(&limited).as_str().unwrap().starts_with("Unfinished run: "));
}

#[test]
fn the_title_says_why_small_gains_are_no_reason_to_change() {
    let costing = |connections: u64, cost: f64| {
        let cell = json!({"placement": "shared", "connections": connections, "size_bytes": 64});
        with_new(cell, |it| it.scale_cost(cost))
    };
    let sweep = costing(4, 0.92);
    join(&sweep, &costing(32, 0.96));
    join(&sweep, &costing(256, 1.0));
    assert_eq!(
        headline(&sweep),
        "Stay with epoll for most workloads, since no lead averages 5%: new uses 4 to 8% less CPU than epoll (in 2 of 3 workloads)"
    );
}

#[test]
fn the_title_does_not_pass_over_a_server_with_no_verdict() {
    let sweep = synthetic_of(&["epoll", "threads", "uring", "control"], cell("padded"), |it| {
        match it.server {
            "threads" => it.scale_cost(1.25),
            "uring" => it.scale_cost([0.9, 1.1][it.restart % 2]),
            _ => {}
        }
    });
    let title = headline(&sweep).as_str().unwrap().to_owned();
    assert!(title.contains("20% fewer round trips than epoll; this run cannot tell"), "{title}");
    assert!(title.ends_with("plain io_uring from epoll"), "{title}");
}

#[test]
fn a_rate_that_the_client_limited_is_shown_as_a_bound() {
    let page = |sensitivity| {
        let sweep = synthetic(cell("split"), |it| {
            it.scale_cost(if it.is_new() { 0.5 } else { 1.0 });
            it.slowed(if it.is_new() { sensitivity } else { 0.0 });
        });
        sweep.report("--format html").exits(0)
    };
    page(1.0).says("it serves at least 99% more round trips").says("≥ ");
    let exact = page(0.0).says("it serves 100% more round trips").says(" +100%");
    assert!(!exact.stdout.split("</header>").next().unwrap().contains('≥'));
}

#[test]
fn the_default_run_opens_with_its_answer_and_its_capacity_table() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../results/quick");
    let summary =
        run(&format!("onecore report {} --section summary --format table", quoted(&folder)))
            .exits(0)
            .stdout;
    let answer = summary.lines().next().unwrap().strip_suffix('.').unwrap();
    assert!(answer.contains("epoll") && answer.contains('%'), "{answer}");
    assert!(summary.lines().count() <= 25, "{summary}");
    let page = reference("quick");
    assert!(page.contains(&format!("<h1>{answer}</h1>")));
    assert!(page.split("<figure ").nth(1).unwrap().starts_with("id=\"capacity\""));
}

#[test]
fn a_cell_with_no_verdict_still_shows_its_change() {
    let summary = |sweep: Sweep| sweep.report("--section summary");
    summary(with_new(cell("padded"), |it| it.scale_cost([0.9, 1.1][it.restart % 2])))
        .says("+0% ±14% |");
    let limited = synthetic(cell("split"), |it| {
        it.scale_cost(if it.is_new() { 0.8 } else { 1.0 });
        it.slowed(1.0);
    });
    assert!((number(&limited.row("new")["change"]) - 0.25).abs() < 0.005);
    assert!(!summary(limited).says("(client) |").stdout.contains("25%"));
    let row = with_new(cell("shared"), |it| it.scale_cost(1.13)).row("new");
    let [low, change, high] = ["change_low", "change", "change_high"].map(|it| number(&row[it]));
    assert!(0.12 < low && low < change && change < high && high < 0.14, "{row}");
}

#[test]
fn the_page_speaks_of_what_was_asked() {
    let node = reference("calibration-habits/no-opt");
    assert!(node.contains("% more CPU than node</h1>") && node.contains("id=\"warm-up\""));
    assert!(!node.contains("io_uring") && !node.contains("id=\"headroom\""));

    let headroom = reference("calibration-headroom-http");
    assert!(headroom.contains("would likely save") && headroom.contains("id=\"headroom\""));
    assert!(headroom.contains("multishot receive") && !headroom.contains("id=\"warm-up\""));

    assert!(reference("work").contains("id=\"ratio-by-work\""));
    assert!(reference("sleep").contains("more if it polls</h1>"));
}

/// Runs beside the pages, and writes what it finds in each into the title.
const PROBE: &str = r#"<script>
const probe = ({contentWindow: page}) => {
  const inner = page.document, all = (selector) => [...inner.querySelectorAll(selector)];
  const box = (it) => it.getBoundingClientRect();
  const outside = (text) => {
    const [own, frame] = [text, text.ownerSVGElement].map(box);
    return own.width > 0 && (own.left < frame.left - 1 || own.right > frame.right + 1);
  };
  const onFirstScreen = all("h1, .lead, header .panels svg").filter((it) => box(it).bottom <= page.innerHeight);
  const unfolded = all('#trials').filter((it) => !it.closest("details:not([open])"));
  all("details").forEach((it) => it.open = true);
  return {
    first_screen: onFirstScreen.map((it) => it.localName),
    unfolded: unfolded.length,
    clipped: all("svg text").filter(outside).map((it) => it.textContent),
    off_screen: all("td").filter((it) => page.innerWidth < 500 && box(it).right > page.innerWidth).length,
    tiny: all("svg text").filter((it) => it.textContent.trim() && box(it).height < 11 && box(it).width > 11).length,
    sideways: inner.documentElement.scrollWidth > page.innerWidth,
    fetched: page.performance.getEntriesByType("resource").length,
    injected: all("b, script").length,
    paper: page.getComputedStyle(inner.body).backgroundColor,
    ink: page.getComputedStyle(all("svg text")[0]).fill,
  };
};
onload = () => document.title = JSON.stringify([...document.querySelectorAll("iframe")].map(probe));
</script>"#;

#[test]
#[ignore = "needs chromium"]
fn the_answer_fits_the_first_screen_of_a_phone_and_a_desktop_in_light_and_dark() {
    let sweep = stored(|_| {});
    rewrite(&sweep, "\"threads\",", "\"<b>x|y\",");
    let names =
        ["quick", "load", "proxy", "features", "calibration-habits/no-opt", "gate", "format 1"];
    for (at, name) in names.into_iter().enumerate() {
        let page =
            if name == "format 1" { sweep.report("--format html").stdout } else { reference(name) };
        fs::write(sweep.out.join(format!("{at}.html")), page).unwrap();
    }
    let looks = [
        ("width=390 height=844", 1, "rgb(255, 255, 255)", "rgb(28, 33, 40)"),
        ("width=1366 height=768", 0, "rgb(20, 24, 29)", "rgb(230, 237, 243)"),
    ];
    for (size, scheme, paper, ink) in looks {
        let frames: String =
            (0..names.len()).map(|at| format!("<iframe src={at}.html {size}></iframe>")).collect();
        let outer = sweep.out.join("frames.html");
        fs::write(&outer, frames + PROBE).unwrap();
        let sandbox = if onecore_linux::limits::is_root() { "--no-sandbox" } else { "" };
        let dom = run(&format!(
            "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
             --disable-component-update --disable-sync --allow-file-access-from-files {sandbox} \
             --blink-settings=preferredColorScheme={scheme} --user-data-dir={} --dump-dom {}",
            quoted(&sweep.out.join("profile")),
            quoted(&outer)
        ));
        let title =
            dom.stdout.split("<title>").nth(1).and_then(|rest| rest.split("</title>").next());
        let found: [Value; 7] =
            serde_json::from_str(title.unwrap_or_else(|| panic!("{dom:?}"))).unwrap();
        let expected = json!({
            "first_screen": ["h1", "p", "svg"], "unfolded": 0, "clipped": [], "sideways": false,
            "off_screen": 0, "tiny": 0, "fetched": 0, "injected": 0, "paper": paper, "ink": ink,
        });
        for (name, found) in names.iter().zip(found) {
            assert_eq!(found, expected, "{name} at {size}");
        }
    }
}
