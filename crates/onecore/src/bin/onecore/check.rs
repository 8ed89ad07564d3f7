//! `onecore check`: the server scenarios against anyone's server.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::bail;
use clap::builder::PossibleValuesParser;
use onecore_harness::check::{Finding, SCENARIOS, Scenario, Subject};
use onecore_harness::process::Launch;
use onecore_linux::{cpu, interrupt};
use onecore_model::exit;
use onecore_model::plan::Entry;
use onecore_model::private::{Message, Secrets};
use onecore_model::units::{self, CpuList};
use serde_json::json;

use crate::hanging;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Wrong bytes and silence are failures. Memory, idle CPU and the exit code are remarks.

Examples:
  onecore check -- ./my-server --port {port}
  onecore check --only half-close,slow-reader -- python3 echo.py {port}
  onecore check --strict -- echo-uring --mode tuned")]
pub struct Args {
    /// The server, with {port} where its port goes. It must listen on 127.0.0.1
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<String>,
    /// Run only these scenarios
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', value_parser = PossibleValuesParser::new(SCENARIOS.map(|it| it.name)))]
    only: Vec<String>,
    /// How long the server may stay silent while it owes bytes
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = units::positive_duration)]
    timeout: Duration,
    /// How long the whole check may take; one scenario gets a third of it [default: 20 times --timeout]
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    deadline: Option<Duration>,
    /// How long the server may take to listen [default: 30s, or 4 times --timeout if that is more]
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    start_timeout: Option<Duration>,
    /// The CPUs to pin the server to [default: the first allowed]
    #[arg(long, value_name = "LIST")]
    cpus: Option<CpuList>,
    /// The server polls on purpose, so do not expect it to sleep
    #[arg(long)]
    polls: bool,
    /// Fail on remarks too
    #[arg(long)]
    strict: bool,
    /// Print the findings as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let subject = args.subject()?;
    interrupt::catch()?;
    let (began, deadline) = (Instant::now(), args.deadline.unwrap_or(20 * args.timeout));
    let wanted = |it: &&Scenario| args.only.is_empty() || args.only.contains(&it.name.into());
    let scenarios: Vec<_> = SCENARIOS.iter().filter(wanted).collect();
    let (mut findings, mut failed, mut remarks, mut not_run) =
        (Vec::new(), Vec::new(), 0, Vec::new());
    for (index, scenario) in scenarios.iter().enumerate() {
        let left =
            Duration::from_millis(deadline.saturating_sub(began.elapsed()).as_millis() as u64);
        if left.is_zero() {
            not_run.push(scenario.name);
            continue;
        }
        if args.json || std::io::stderr().is_terminal() {
            exit::note(format_args!("[{}/{}] {}", index + 1, scenarios.len(), scenario.name));
        }
        let examined = scenario.run(&subject, left.min(deadline / scenarios.len().min(3) as u32));
        if interrupt::requested() {
            return Err(exit::interrupted("the check did not finish"));
        }
        let finding = match examined {
            Err(refusal) if refusal.unsupported => {
                return Err(exit::unsupported(reveal(&refusal.problem)));
            }
            Err(refusal) if findings.is_empty() => {
                bail!("the server did not start: {}", reveal(&refusal.problem))
            }
            Err(refusal) => Finding { failure: Some(refusal.problem), ..Finding::default() },
            Ok(finding) => finding,
        };
        let passed = finding.failure.is_none() && (finding.remarks.is_empty() || !args.strict);
        failed.extend((!passed).then_some(scenario.name));
        remarks += finding.remarks.len();
        if !args.json {
            exit::print(explain(scenario, &finding, passed))?;
        }
        findings.push(json!({"name": scenario.name, "passed": passed, "failure": finding.failure.as_ref().map(reveal), "remarks": finding.remarks, "hints": finding.hints}));
        if finding.failure.is_some() && scenario.name == SCENARIOS[0].name {
            break;
        }
    }
    let passed = failed.is_empty() && not_run.is_empty();
    exit::print(match args.json {
        true => json!({"passed": passed, "scenarios": findings, "not_run": not_run}).to_string(),
        false => format!(
            "{} of {} scenarios passed{}",
            findings.len() - failed.len(),
            findings.len() + not_run.len(),
            if remarks > 0 {
                format!(", with {}", units::counted(remarks, "remark"))
            } else {
                String::new()
            }
        ),
    })?;
    let problems = [
        (!failed.is_empty()).then(|| format!("the server fails {}", failed.join(", "))),
        (!not_run.is_empty()).then(|| {
            let deadline = units::show_duration(deadline);
            format!("{deadline} were up before {}; raise --deadline", not_run.join(", "))
        }),
    ];
    if !passed {
        bail!(problems.into_iter().flatten().collect::<Vec<_>>().join("; "));
    }
    Ok(())
}

impl Args {
    fn subject(&self) -> anyhow::Result<Subject> {
        // A command pasted in quotes, as `sweep --server` takes it, is split the same way.
        let mut entry = Entry { name: "server".into(), ..Entry::default() };
        let line = if let [whole] = &self.command[..] {
            whole.clone()
        } else {
            shell_words::join(&self.command)
        };
        onecore_harness::plan::set_command(&mut entry, &line).map_err(exit::usage)?;
        onecore_harness::plan::config::read(&mut entry).map_err(exit::usage)?;
        if entry.chooses_its_port() {
            return Err(exit::usage(
                "the server is never told its port; put {port} in its command",
            ));
        }
        let allowed = cpu::allowed()?;
        let cpus = self.cpus.clone().unwrap_or(CpuList(allowed[..1].to_vec()));
        cpus.check("--cpus", &allowed)?;
        let spare_cpu = allowed.into_iter().find(|cpu| !cpus.contains(cpu));
        let start_timeout =
            self.start_timeout.unwrap_or((4 * self.timeout).max(Duration::from_secs(30)));
        let launch = Launch { spare_cpu, start_timeout, ..Launch::new(entry, cpus) };
        Ok(Subject { launch, timeout: self.timeout, polls: self.polls, short: false })
    }
}

/// Nothing is stored here, and the command has no secrets that we know of.
fn reveal(message: &Message) -> String {
    message.reveal(&Secrets::default())
}

fn explain(scenario: &Scenario, finding: &Finding, passed: bool) -> String {
    let word = if !passed {
        "FAIL"
    } else if finding.remarks.is_empty() {
        "ok"
    } else {
        "remark"
    };
    let mut lines = vec![format!("{word:<7}{}", scenario.name)];
    if *finding != Finding::default() {
        lines.push(hanging("       expected: ", scenario.demand));
        lines.extend(
            finding
                .failure
                .iter()
                .map(reveal)
                .chain(finding.remarks.clone())
                .map(|it| hanging("       found:    ", &it)),
        );
        lines.extend(finding.hints.iter().map(|hint| hanging("       hint:     ", hint)));
    }
    lines.join("\n")
}
