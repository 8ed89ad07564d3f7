//! The profile: its rules on made-up stacks, and each runtime under perf.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;
use crate::sweep::Sweep;
use crate::synthetic::{cell, edit, with_new};

/// It goes on until the CPU is clear, however busy the host is.
const GATE: &str = "--request /cart --connections 4 --timeout 30s --fail-if-worse 10% --skip-checks pauses,memory,idle,speed";

/// Made-up records in which `new` uses `factor` times the 10 µs of `epoll`. Names with a capital are the user's own.
fn with_stacks(factor: f64, folded: [&str; 2]) -> Sweep {
    let sweep = with_new(cell("shared"), |made| made.scale_cost(factor));
    edit(&sweep, |run| run["plan"]["servers"][0]["command"] = json!(["./old", "{port}"]));
    add_stacks(&sweep, folded);
    sweep
}

fn add_stacks(sweep: &Sweep, folded: [&str; 2]) {
    for (at, (name, text)) in ["epoll", "new"].into_iter().zip(folded).enumerate() {
        let own = Vec::from_iter(
            text.split([';', ' ', '\n']).filter(|it| it.starts_with(char::is_uppercase)),
        );
        let stacks = json!({"cell": cell("shared"), "round_trips": 1, "cpu_ns": 1, "period_ns": 1, "own": own});
        edit(sweep, |run| run["servers"][at]["stacks"] = json!({"Ok": stacks}));
        fs::write(sweep.out.join(format!("stacks-{}-{name}.folded", at + 1)), text).unwrap();
    }
}

const OLD: &str =
    "run;Old.Handle;write 6000\nrun;Old.Handle;Old.Render;malloc 3000\ncollect;mark 1000";

#[test]
fn the_user_s_own_function_leads_and_the_parts_stay_within_the_whole() {
    let new = "run;New.Handle;write 6090\nrun;New.Handle;New.Render;malloc 2400\ncollect;mark 3400\n\
        run;New.Handle;New.Check<b>;compile;malloc 1800\nrun;New.Handle;New.Check<b> 300\nrun;New.Handle;New.Rare 10";
    let sweep = with_stacks(1.4, [OLD, new]);
    let profile = sweep.row("new")["profile"].take();
    assert_eq!(names(&profile), ["New.Check<b>", "collect"]);
    let grown =
        profile.as_array().unwrap().iter().map(|it| number(&it["us"]) - number(&it["baseline_us"]));
    assert!((grown.sum::<f64>() - 4.0).abs() < 0.05, "{profile}");
    sweep
        .report("--fail-if-worse 5%")
        .exits(1)
        .says("more of each request in new, mostly within compile; it is called by New.Handle");
    let page = sweep.report("--format html").stdout;
    assert!(page.contains(">New.Check&lt;b&gt;</span>") && !page.contains("<b>"));

    fs::remove_file(sweep.out.join("stacks-2-new.folded")).unwrap();
    sweep.report("--fail-if-worse 5%").exits(1).says("stacks-2-new.folded is left out");
}

#[test]
fn nothing_is_named_within_the_noise_or_where_the_cpu_is_the_same() {
    let few = with_stacks(1.4, ["Main;A 10\nMain;B 10", "Main;A 18\nMain;B 10"]);
    few.report("").says("nothing stands out from the sampling noise");
    let shifted = with_stacks(1.0, ["Main;A 5000\nMain;B 5000", "Main;A 6000\nMain;B 4000"]);
    shifted.report("").says("do not clearly differ in CPU");
    assert!([few, shifted].iter().all(|sweep| sweep.row("new")["profile"] == json!([])));
}

#[test]
fn a_stack_of_the_kernel_belongs_to_its_innermost_part() {
    let stacks = [
        ("switches", "tcp_recvmsg;sk_wait_data;schedule_timeout;__schedule"),
        ("tcp_receive", "tcp_recvmsg;tcp_recvmsg_locked"),
        ("copying", "tcp_recvmsg;_copy_to_iter"),
        ("tcp_send", "tcp_sendmsg;tcp_schedule_loss_probe"),
        ("delivery", "tcp_sendmsg;net_rx_action;tcp_v4_rcv"),
        ("waking", "tcp_sendmsg;net_rx_action;sock_def_readable;ep_poll_callback"),
        ("interface", "do_epoll_wait"),
    ];
    for (part, stack) in stacks {
        let frames = stack.replace(';', "_[k];");
        let folded = format!("main;{frames}_[k] 600\nmain;tcp_sendpage_[k] 1\nmain 399");
        let sweep = with_new(cell("shared"), |_| ());
        add_stacks(&sweep, [&folded; 2]);
        let row = sweep.row("epoll");
        let share = |part| number(&row["parts_us"][part]) / number(&row["paired_value"]);
        assert!((share(part) - 0.6).abs() < 0.01 && (share("own") - 0.4).abs() < 0.01, "{row}");
    }
}

#[test]
fn no_part_of_the_kernel_is_named_that_the_noise_of_the_cpu_could_reverse() {
    let named = |factors: [f64; 2]| {
        let sweep = with_new(cell("shared"), |made| made.scale_cost(factors[made.restart % 2]));
        let old = "main;tcp_sendmsg_[k] 9900\nmain;schedule_[k] 100";
        add_stacks(&sweep, [old, "main;tcp_sendmsg_[k] 8000\nmain;schedule_[k] 2000"]);
        sweep.report("").says("By its profile, new spends").says("more on switching threads");
        names(&sweep.row("new")["profile"]).join(", ")
    };
    assert_eq!(named([1.4, 1.4]), "switching threads, TCP's sending");
    assert_eq!(named([1.1, 1.8]), "switching threads");
}

fn names(profile: &Value) -> Vec<&str> {
    profile.as_array().unwrap().iter().map(|part| part["name"].as_str().unwrap()).collect()
}

#[test]
fn with_no_perf_the_verdict_stands_and_one_line_gives_the_remedy() {
    let server = |name, fault| entry(name, &example("worse-http", fault));
    let gate = |flags: &str| {
        let builds = format!("{} {}", server("old", "none 0"), server("new", "costs 3000"));
        let sweep = Sweep::new();
        let mut line = command(&sweep.line(&format!("{GATE} --warmup 20ms {builds} {flags}")));
        line.env("PATH", "/nonexistent");
        Ran::of(line).exits(1).says("FAIL: new")
    };
    gate("").says("since perf is not installed; install linux-perf");
    assert!(!gate("--no-profile").stdout.contains("perf"));
    let mut doctor = command("onecore doctor --json");
    doctor.env("PATH", "/nonexistent");
    assert_eq!(Ran::of(doctor).says("install linux-perf").json()["profiles"], false);
}

/// Builds `source` in a folder of its own, and gates the command with many rounds against it with none.
fn planted(file: &str, source: &str, build: &str, command_line: &str, function: &str) {
    let (folder, sweep) = (tempfile::tempdir().unwrap(), Sweep::new());
    let within = |line: &str| {
        let mut line = command(line);
        line.current_dir(&folder);
        Ran::of(line)
    };
    fs::write(folder.path().join(file), source).unwrap();
    within(build).exits(0);
    let files = || fs::read_dir(&folder).unwrap().count();
    let (before, server) =
        (files(), |name, rounds| entry(name, &format!("{command_line} {{port}} {rounds}")));
    within(&sweep.line(&format!(
        "{GATE} --warmup 300ms {} {}",
        server("old", 0),
        server("new", 300)
    )))
    .exits(1)
    .says(function);

    let (row, baseline) = (sweep.row("new"), sweep.row("old"));
    assert!(names(&row["profile"])[0].contains(function), "{}", row["profile"]);
    let grown = row["profile"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| number(&it["us"]) - number(&it["baseline_us"]));
    assert!(
        grown.sum::<f64>()
            <= number(&row["paired_value"]) - number(&baseline["paired_value"]) + 1e-6
    );
    assert_eq!(files(), before);
    let folded = sweep.file("stacks-2-new.folded");
    assert!(folded.contains(function) && sweep.file("report.html").contains("class=\"flame\""));
    assert_eq!(
        folded.split([';', '\n']).find(|frame| frame.contains('/') && !frame.contains("node:")),
        None
    );
}

#[test]
#[ignore = "needs perf and Go"]
fn a_function_of_go_is_named_above_the_allocator() {
    let source = r#"package main
        import ("net/http"; "os"; "regexp"; "strconv")
        func validateCart(n int) { for i := 0; i < n; i++ { regexp.MustCompile("^/[a-z]+$") } }
        func main() {
            n, _ := strconv.Atoi(os.Args[2])
            http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(func(http.ResponseWriter, *http.Request) { validateCart(n) }))
        }"#;
    planted("shop.go", source, "go build -gcflags -l shop.go", "./shop", "main.validateCart");
}

#[test]
#[ignore = "needs perf and Node"]
fn a_function_of_javascript_is_named_and_node_s_logs_are_removed() {
    let source = "function validateCart(n) { for (let i = 0; i < n; i++) structuredClone({ items: [i] }); }
        require('http').createServer((_, reply) => reply.end(validateCart(+process.argv[3]))).listen(+process.argv[2], '127.0.0.1');";
    planted("shop.js", source, "true", "node shop.js", "validateCart (shop.js)");
}

#[test]
#[ignore = "needs perf and a JDK"]
fn a_method_of_java_is_named() {
    let source = r#"public class Shop {
        static void validateCart(int n) { for (int i = 0; i < 9 * n; i++) java.util.regex.Pattern.compile("^/[a-z]+$"); }
        public static void main(String[] words) throws Exception {
            var server = com.sun.net.httpserver.HttpServer.create(new java.net.InetSocketAddress("127.0.0.1", Integer.parseInt(words[0])), 99);
            server.createContext("/", it -> { validateCart(9 * Integer.parseInt(words[1])); it.sendResponseHeaders(204, -1); it.close(); });
            server.start();
        } }"#;
    planted("Shop.java", source, "javac Shop.java", "java Shop", "Shop.validateCart");
}

#[test]
#[ignore = "needs perf, and Python 3.12 as python3.12"]
fn a_function_of_python_is_named_above_the_library_that_it_calls() {
    let source = "import copy, http.server, sys
def validate_cart(n):
    for _ in range(n): copy.deepcopy({'items': [[1]]})
class Shop(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        validate_cart(int(sys.argv[2])); self.send_response_only(204); self.end_headers()
http.server.HTTPServer(('127.0.0.1', int(sys.argv[1])), Shop).serve_forever()";
    planted("shop.py", source, "true", "python3.12 shop.py", "validate_cart (shop.py)");
}

#[test]
#[ignore = "needs perf"]
fn a_function_of_rust_is_named_with_no_frame_pointers() {
    let source = r#"use std::io::*;
        #[inline(never)] fn validate_cart(n: u32) -> usize { (0..9 * n).map(|it| format!("{it}").len()).sum() }
        fn main() {
            let [port, n] = [1, 2].map(|at| std::env::args().nth(at).unwrap().parse::<u32>().unwrap());
            for mut peer in std::net::TcpListener::bind(("127.0.0.1", port as u16)).unwrap().incoming().flatten() {
                std::thread::spawn(move || while let Ok(1..) = peer.read(&mut [0; 999]) {
                    std::hint::black_box(validate_cart(n));
                    let _ = peer.write_all(b"HTTP/1.1 204 \r\n\r\n");
                });
            }
        }"#;
    planted("shop.rs", source, "rustc -O shop.rs", "./shop", "shop::validate_cart");
}

/// `.ci/unprivileged` runs this too, where the kernel's frames may not be seen.
#[test]
#[ignore = "needs perf"]
fn a_function_of_c_is_named_whoever_asks() {
    let source = r#"#include <arpa/inet.h>
        #include <pthread.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int rounds;
        __attribute__((noinline)) void validate_cart(char *text) { for (int i = 0; i < 9 * rounds; i++) sprintf(text, "%d", i); }
        void *serve(void *peer) {
            for (char text[999]; read((long)peer, text, 999) > 0; write((long)peer, "HTTP/1.1 204 \r\n\r\n", 17)) validate_cart(text);
            return close((long)peer), NULL;
        }
        int main(int count, char **words) {
            struct sockaddr_in address = { AF_INET, htons(atoi(words[1])), { htonl(INADDR_LOOPBACK) } };
            int listener = socket(AF_INET, SOCK_STREAM, 0);
            rounds = atoi(words[2]), bind(listener, (void *)&address, sizeof address), listen(listener, 99);
            for (pthread_t thread;;) pthread_create(&thread, NULL, serve, (void *)(long)accept(listener, NULL, NULL));
        }"#;
    planted("shop.c", source, "cc -O2 -pthread -o shop shop.c", "./shop", "validate_cart");
}

#[test]
#[ignore = "needs perf, and the right to sample the kernel"]
fn our_own_servers_are_split_into_the_kernel_s_parts() {
    let sweep = Sweep::new();
    let flags = "--servers epoll,threads --connections 256 --sizes 64 --placements shared --runs 1 --duration 100ms";
    // One run gives the shares, but no interval for their scale.
    sweep
        .run(&format!("{flags} --timeout 30s --profile"))
        .exits(0)
        .says("The profile names nothing");
    let [threads, epoll] = ["threads", "epoll"].map(|server| {
        let row = sweep.row(server);
        number(&row["parts_us"]["switches"]) / number(&row["paired_value"])
    });
    assert!(threads > epoll, "{threads} of its time, and {epoll} of epoll's");
    for row in sweep.cells() {
        let parts = row["parts_us"].as_object().unwrap();
        assert!(
            (parts.values().map(number).sum::<f64>() / number(&row["paired_value"]) - 1.0).abs()
                < 1e-6
        );
        assert!(
            ["delivery", "tcp_send", "tcp_receive", "interface"]
                .iter()
                .all(|it| number(&parts[*it]) > 0.0),
            "{row}"
        );
    }
    assert!(sweep.file("report.html").contains("delivery on loopback"));
}
