//! `onecore check`: the server scenarios against anyone's server.

use std::time::Duration;

use anyhow::bail;
use clap::builder::PossibleValuesParser;
use onecore_check::{Finding, SCENARIOS, Scenario, Subject};
use onecore_contract::exit;
use onecore_contract::plan::Entry;
use onecore_contract::units::{self, CpuList};
use onecore_launch::Launch;
use onecore_sys::{cpu, interrupt};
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
    let (mut findings, mut failed) = (Vec::new(), Vec::new());
    for scenario in
        SCENARIOS.iter().filter(|it| args.only.is_empty() || args.only.contains(&it.name.into()))
    {
        let finding = scenario.run(&subject);
        if interrupt::requested() {
            return Err(exit::interrupted("the check did not finish"));
        }
        let finding = match finding {
            Err(refusal) if refusal.unsupported => return Err(exit::unsupported(refusal.problem)),
            Err(refusal) if findings.is_empty() => {
                bail!("the server did not start: {}", refusal.problem)
            }
            Err(refusal) => Finding { failure: Some(refusal.problem), remarks: Vec::new() },
            Ok(finding) => finding,
        };
        let passed = finding.failure.is_none() && (finding.remarks.is_empty() || !args.strict);
        failed.extend((!passed).then_some(scenario.name));
        if !args.json {
            exit::print(explain(scenario, &finding, passed))?;
        }
        findings.push(json!({"name": scenario.name, "passed": passed, "failure": finding.failure, "remarks": finding.remarks}));
        if finding.failure.is_some() && scenario.name == SCENARIOS[0].name {
            break;
        }
    }
    exit::print(match args.json {
        true => json!({"passed": failed.is_empty(), "scenarios": findings}).to_string(),
        false => {
            format!("{} of {} scenarios passed", findings.len() - failed.len(), findings.len())
        }
    })?;
    if !failed.is_empty() {
        bail!("the server fails {}", failed.join(", "));
    }
    Ok(())
}

impl Args {
    fn subject(&self) -> anyhow::Result<Subject> {
        // A command pasted in quotes, as `sweep --server` takes it, is split the same way.
        let command = match &self.command[..] {
            [whole] => shell_words::split(whole)
                .map_err(|error| exit::usage(format!("the command has a {error}")))?,
            words => words.to_vec(),
        };
        let entry = Entry { name: "server".into(), command, ..Entry::default() };
        if !entry.mentions("{port}") && !entry.is_built_in() {
            return Err(exit::usage(
                "the server is never told its port; put {port} in its command",
            ));
        }
        let allowed = cpu::allowed()?;
        let cpus = self.cpus.clone().unwrap_or(CpuList(allowed[..1].to_vec()));
        cpus.check("--cpus", &allowed)?;
        let spare_cpu = allowed.into_iter().find(|cpu| !cpus.contains(cpu));
        let launch = Launch { spare_cpu, patience: self.timeout * 4, ..Launch::new(entry, cpus) };
        Ok(Subject { launch, patience: self.timeout, polls: self.polls, short: false })
    }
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
                .chain(&finding.remarks)
                .map(|it| hanging("       found:    ", it)),
        );
        lines.push(hanging("       hint:     ", scenario.hint));
    }
    lines.join("\n")
}
