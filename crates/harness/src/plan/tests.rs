use onecore_model::plan::Method;

use super::*;

fn request(file: &str, flags: &str) -> anyhow::Result<Request> {
    let read = |text| file::parse(text, Path::new("")).unwrap();
    merge(read(file), &read(flags).choices)
}

#[test]
fn every_preset_makes_a_plan_and_is_listed() {
    for name in presets::names() {
        let plan = request("", &format!("preset = '{name}'")).unwrap().plan;
        assert!(!plan.cells.is_empty() && plan.servers.len() > 2, "{name}");
    }
    assert!(presets::listing().lines().all(|line| line.contains(" min  ")));
}

#[test]
fn the_default_is_the_documented_grid() {
    let plan = request("", "").unwrap().plan;
    let names: Vec<_> = plan.servers.iter().map(|it| it.name.as_str()).collect();
    assert_eq!(names, ["threads", "epoll", "uring", "uring-tuned", "control"]);
    assert_eq!(
        (plan.cells.len(), plan.method),
        (16, Method::Slices { budget_ns: 115_000_000_000 })
    );
    let full = request("preset = 'full'", "").unwrap().plan.method;
    assert_eq!(
        full,
        Method::Runs { runs: 9, duration_ns: 3_000_000_000, warmup_ns: 1_000_000_000 }
    );
}

#[test]
fn the_default_pads_only_where_every_server_can_be_padded() {
    let first = |file| request(file, "").unwrap().plan.cells[0].placement;
    let padded = [
        "",
        "traffic = 'plaintext'",
        "server = 'a=a {port} {work}'",
        "server = 'a=a {port} {work_ns}'\nrequest = '/'",
    ];
    assert_eq!(padded.map(first), [Placement::Padded; 4]);
    let others = [
        "server = 'a=a {port}'",
        "server = 'a=echo-epoll --work 1us'",
        "preset = 'features'\nserver = 'a=a {port}'",
    ];
    assert_eq!(others.map(first), [Placement::Burst; 3]);
}

#[test]
fn a_gate_measures_where_it_can_decide() {
    let placements = |flags| {
        let cells =
            request("server = 'a=a {port}'\nfail-if-worse = '5%'", flags).unwrap().plan.cells;
        Vec::from_iter(
            cells.chunk_by(|a, b| a.placement == b.placement).map(|it| it[0].placement.to_string()),
        )
    };
    assert_eq!(placements("request = '/'\nrates = ['max', 9]"), ["split", "shared"]);
    assert_eq!(placements("request = '/'\nmetric = 'latency_p99'"), ["split"]);
    assert_eq!(placements(""), ["split", "shared"]);
}

#[test]
fn a_flag_that_has_no_effect_is_named() {
    let warnings =
        request("placements = 'shared'", "slo = '1ms'\nmetric = 'latency_p50'\nport = 1")
            .unwrap()
            .warnings;
    let flags = Vec::from_iter(warnings.iter().filter_map(|it| it.split(' ').nth(1)));
    assert_eq!(flags, ["--slo", "--metric", "--port"]);
    assert!(
        request("", "rates = 9\nslo = '1ms'\narrivals = 'poisson'").unwrap().warnings.is_empty()
    );
}

#[test]
fn flags_outrank_the_file_and_its_grids() {
    let file = "sizes = 1\nplacements = 'shared'\nbudget = 9\n[[grid]]\nconnections = 7\nsizes = 2";
    let plan = request(file, "connections = 3\nruns = 2").unwrap().plan;
    assert_eq!(plan.cells, [Cell::new(Placement::Shared, 3, 2)]);
    assert!(matches!(plan.method, Method::Runs { runs: 2, duration_ns: 3_000_000_000, .. }));
}

#[test]
fn the_control_copies_the_baseline() {
    let plan = request("server = 'mine=srv {port}'", "baseline = 'mine'").unwrap().plan;
    assert_eq!(plan.servers.last().unwrap().command, ["srv", "{port}"]);
}

#[test]
fn tables_make_a_mix_and_share_what_stands_above_them() {
    let file = "server = 'a=a {port}'\nheader = ['A: 1, 2', 'B: 1']\n[[request]]\nrequest = '/é'\nweight = 9\n\
            [[request]]\nrequest = 'put /{n}'\nbody = 'x'\nheader = 'b: 2'\nexpect-status = [201, 409]";
    let plan = request(file, "").unwrap().plan;
    let json = serde_json::to_value(&plan.mix).unwrap();
    let [first, second] = [0, 1].map(|at| &json["http"][at]);
    assert_eq!((&first["target"], &first["weight"]), (&"/%C3%A9".into(), &9.into()));
    assert_eq!([&second["method"], &second["expect_status"]], ["PUT", "201,409"]);
    assert_eq!([0, 1].map(|at| &second["headers"][at]["value"]), ["1, 2", "2"]);
    let names = Vec::from_iter(plan.servers.iter().map(|it| it.name.as_str()));
    assert_eq!((names, plan.cells[0].to_string()), (vec!["a", "control"], "32 connections".into()));
}

#[test]
fn a_job_that_cannot_work_is_refused_with_the_remedy() {
    let (mine, running) = ("server = 'a=a {port}'", "attach = 'a=127.0.0.1:1,pid=1'");
    let cases = [
        (mine, "send = 'a'", "needs one of --reply"),
        (mine, "send = 'a'\nreply = 'b'\nreply-bytes = 1", "needs one of --reply"),
        (mine, "request = '/'\nreply = 'b'", "keep to one kind"),
        (mine, "tls = true", "say what to send"),
        (mine, "request = '/'\nserver-name = 'a'", "add --tls"),
        (mine, "request = '/'\nsizes = 9", "do not apply"),
        (mine, "upstream = 'http'", "put {upstream_port}"),
        (mine, "headroom = true\nplacements = 'split'\nrates = 'max'", "fixed --rates"),
        ("server = 'a=a {port} {upstream_port}'", "", "add --upstream"),
        ("request = '/'", "", "no server to measure"),
        (running, "server = 'b=b {port}'", "attach both"),
        (running, "attach = 'b=127.0.0.1:2,pid=1'", "one pid"),
        (running, "placements = 'shared'", "--placements split"),
        (running, "placements = 'burst'", "means nothing for an attached server"),
        ("rates = 5000", "placements = 'burst,split'", "means nothing at a fixed rate"),
        ("client-wait = 'poll'", "placements = 'shared'", "must sleep"),
        ("client-wait = 'sleep'", "placements = 'burst'", "always polls"),
        (mine, "fail-if-worse = '5%'\nslo = '5ms'", "add --rates"),
        (mine, "fail-if-worse = '5%'\nrates = 9\nplacements = 'shared'", "checks latency"),
        (mine, "skip-checks = 'idle'", "goes with --fail-if-worse"),
        (mine, "placements = 'padded'", "cannot be padded; give it {work}"),
    ];
    for (file, flags, remedy) in cases {
        let problem = request(file, flags).err().unwrap().to_string();
        assert!(problem.contains(remedy), "{problem}");
    }
}

#[test]
fn absurd_plans_are_refused_against_a_stated_limit() {
    let many: Vec<_> = (1..=100).collect();
    let cases = [
        (format!("connections = {many:?}\nsizes = {many:?}"), "limit of 1,000"),
        ("runs = 1000\nduration = '1h'".into(), "limit of 24"),
    ];
    for (file, limit) in cases {
        assert!(request(&file, "").err().unwrap().to_string().contains(limit));
    }
}
