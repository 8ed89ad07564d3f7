//! Sweeps over several hosts: real ssh between network namespaces, joined by veth to a bridge.

use std::fs;
use std::process::Stdio;

use onecore_linux::child::{Confinement, Group};

use crate::support::*;
use crate::sweep::Sweep;

/// Host 1 runs the sweep; the others run sshd. Addresses are from a range kept for benchmarks,
/// and exist only inside these namespaces.
struct Network {
    prefix: String,
    folder: tempfile::TempDir,
    daemons: Vec<Group>,
}

const HOSTS: [u8; 3] = [1, 2, 3];
const TINY: &str = "--connections 5 --sizes 64 --servers epoll,threads --placements split --runs 3 --duration 50ms --timeout 10s";

impl Network {
    fn new(label: &str) -> Self {
        let prefix = format!("onecore-{}-{label}", std::process::id());
        let mut network =
            Self { prefix, folder: tempfile::tempdir().unwrap(), daemons: Vec::new() };
        let (folder, hub) = (network.folder.path().display().to_string(), network.name(0));
        let mut steps = vec![
            format!("ssh-keygen -q -t ed25519 -N '' -f {folder}/key"),
            "mkdir -p /run/sshd".into(),
            format!("ip netns add {hub}"),
            format!("ip -n {hub} link add name switch up type bridge"),
        ];
        for host in HOSTS {
            let name = network.name(host);
            steps.extend([
                format!("ip netns add {name}"),
                format!("ip -n {hub} link add port{host} up master switch type veth peer name wire netns {name}"),
                format!("ip -n {name} address add 198.18.0.{host}/24 dev wire"),
                format!("ip -n {name} link set wire up"),
                format!("ip -n {name} link set lo up"),
            ]);
        }
        steps.iter().for_each(|step| drop(run(step).exits(0)));
        for host in &HOSTS[1..] {
            let sshd = format!(
                "/usr/sbin/sshd -D -f /dev/null -h {folder}/key -o AuthorizedKeysFile={folder}/key.pub \
                 -o StrictModes=no -o PidFile=none -o UsePAM=yes"
            );
            network.daemons.push(
                Group::spawn(command(&network.on(*host, &sshd)), Confinement::default()).unwrap(),
            );
            let login = network.on(1, &format!("{} root@198.18.0.{host} true", network.ssh()));
            eventually("sshd answers", || run(&login).code == Some(0));
        }
        network
    }

    fn name(&self, host: u8) -> String {
        format!("{}-{host}", self.prefix)
    }

    fn on(&self, host: u8, line: &str) -> String {
        format!("ip netns exec {} {line}", self.name(host))
    }

    fn ssh(&self) -> String {
        let key = self.folder.path().join("key");
        format!(
            "ssh -F /dev/null -q -i {} -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null",
            key.display()
        )
    }

    fn sweep(&self, sweep: &Sweep, flags: &str) -> String {
        let onecore = quoted(&binary("onecore"));
        let install = if flags.contains("--remote-onecore") {
            String::new()
        } else {
            format!("--remote-onecore {onecore}")
        };
        self.on(
            1,
            &sweep
                .line(&format!("--ssh '{}' {install} {flags}", self.ssh()))
                .replacen("onecore", &onecore, 1),
        )
    }

    /// The names of the echo servers that are running on `host`.
    fn servers(&self, host: u8) -> Vec<String> {
        let pids = run(&format!("ip netns pids {}", self.name(host))).stdout;
        let names = pids.lines().map(|pid| thread_name(pid.parse().unwrap()));
        names.filter(|name| name.starts_with("echo-")).collect()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.daemons.clear();
        for host in 0..=3 {
            run(&format!("ip netns delete {}", self.name(host)));
        }
    }
}

#[test]
#[ignore = "needs root, iproute2 and OpenSSH"]
fn servers_and_clients_run_on_other_hosts() {
    let network = Network::new("hosts");
    let layouts = [
        ("--server-host root@198.18.0.2", 1),
        ("--client-host root@198.18.0.2 --client-host root@198.18.0.3", 2),
        ("--server-host root@198.18.0.2 --client-host root@198.18.0.3", 1),
    ];
    for (hosts, clients) in layouts {
        let sweep = Sweep::new();
        run(&network.sweep(&sweep, &format!("{TINY} {hosts}")))
            .exits(0)
            .says("Load came over the network");
        let (row, stored) = (sweep.row("threads"), sweep.file("run.json"));
        assert!(
            number(&row["cpu_us_per_round_trip"]) > 0.0 && number(&row["p50_us"]) > 0.0,
            "{row}"
        );
        for trial in sweep.trials() {
            let merged =
                onecore_model::latency::decode(trial["latency"].as_str().unwrap()).unwrap();
            assert_eq!(trial["slices"][0]["round_trips"], merged.len());
            assert!(number(&trial["usage"]["own"]["sends"]) >= merged.len() as f64);
        }
        assert_eq!(stored.matches("\"cpus_allowed\"").count(), 1 + clients);
        assert!(!stored.contains("198.18") && !stored.contains("root@"));
    }
}

#[test]
#[ignore = "needs root, iproute2 and OpenSSH"]
fn a_missing_or_mismatched_install_is_explained() {
    let network = Network::new("install");
    let older = network.folder.path().join("older");
    fs::write(&older, "#!/bin/sh\necho '{\"onecore\":\"0.0.1\",\"link\":null}'\n").unwrap();
    run(&format!("chmod +x {}", quoted(&older))).exits(0);
    let cases = [
        (
            "root@198.18.0.2 --remote-onecore /no/onecore".to_owned(),
            "was not found on root@198.18.0.2",
        ),
        (format!("root@198.18.0.2 --remote-onecore {}", quoted(&older)), "has onecore 0.0.1"),
        ("root@198.18.0.1".into(), "ssh could not reach"),
    ];
    for (host, problem) in cases {
        run(&network.sweep(&Sweep::new(), &format!("{TINY} --server-host {host}")))
            .exits(1)
            .says(problem);
    }
}

#[test]
#[ignore = "needs root, iproute2 and OpenSSH"]
fn a_dropped_link_leaves_no_server_and_the_run_resumes() {
    let (network, sweep) = (Network::new("drop"), Sweep::new());
    let flags = format!("{} --server-host root@198.18.0.2", TINY.replace("50ms", "700ms"));
    let mut line = command(&network.sweep(&sweep, &flags));
    line.stdout(Stdio::null()).stderr(Stdio::null());
    let mut running = Group::spawn(line, Confinement::default()).unwrap();
    eventually("a later trial is under way", || {
        !sweep.trials().is_empty() && !network.servers(2).is_empty()
    });

    let cable = |state| run(&format!("ip -n {} link set port2 {state}", network.name(0))).exits(0);
    cable("down");
    assert_eq!(running.leader.wait().unwrap().code(), Some(1));
    eventually("the far side has stopped its server", || network.servers(2).is_empty());
    cable("up");
    let is_up =
        || run(&format!("ip -n {} link show port2", network.name(0))).stdout.contains("LOWER_UP");
    eventually("the link is up", is_up);
    // A failed search for the far side's address is remembered for a while.
    (1..=2).for_each(|host| {
        drop(run(&format!("ip -n {} neigh flush all", network.name(host))).exits(0))
    });
    run(&network.sweep(&sweep, &format!("{flags} --resume"))).exits(0);
    assert_eq!(sweep.trials().iter().filter(|trial| trial["outcome"] == "valid").count(), 6);
}
