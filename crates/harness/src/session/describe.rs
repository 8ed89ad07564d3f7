//! The record of a run, as it stands before anything has been started.

use onecore_model::exit::{note, usage};
use onecore_model::plan::{CONTROL, Plan};
use onecore_model::private::Secrets;
use onecore_model::record::{FORMAT_VERSION, Run};
use onecore_model::stored::StoredPlan;

use super::privacy;
use crate::hosts::calls::Describe;
use crate::hosts::{Privacy, Testbed, VERSION};
use crate::plan::Choices;
use crate::process::Described;

pub fn describe(
    testbed: &mut Testbed,
    plan: &Plan,
    choices: &Choices,
    privacy: &Privacy,
) -> anyhow::Result<(Run, Vec<Described>)> {
    let mut stored = match choices.record_commands {
        true => StoredPlan::with_commands(plan, &|word| privacy.path(word)),
        false => StoredPlan::of(plan),
    };
    let (mut all, secrets) = (Vec::new(), Secrets::of(plan));
    for (at, entry) in plan.servers.iter().enumerate() {
        let described = testbed.server.call(Describe { entry: entry.clone() })?;
        // It gets its invalid rows like any other server that does not start.
        if let Some(problem) = described.problem.as_ref().map(|it| it.reveal(&secrets)) {
            if entry.name.contains(' ') {
                return Err(usage(format!("{problem}; write a server as NAME='COMMAND {{port}}'")));
            }
            note(format_args!("warning: {}: {problem}", entry.name));
            stored.forget_program(at);
        }
        all.push(described);
    }
    let baseline =
        all.iter().find(|it| it.server.name == plan.baseline).and_then(|it| it.build.clone());
    for it in
        all.iter_mut().filter(|it| ![CONTROL, &plan.baseline].contains(&it.server.name.as_str()))
    {
        it.server.is_same_build = it.build.is_some() && it.build == baseline;
    }
    // A command may begin with environment values, or with a secret in place of its program.
    let is_sound = plan.servers.iter().all(|it| it.env.is_empty())
        && all.iter().all(|it| it.problem.is_none());
    let is_shown = (choices.record_commands && is_sound) || !plan.has_private_text();
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let run = Run {
        format_version: FORMAT_VERSION,
        onecore_version: VERSION.into(),
        started: jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
        command: privacy::arguments(privacy, &secrets, arguments.filter(|_| is_shown)),
        seed: choices.seed.unwrap_or_else(|| fastrand::u32(..)),
        plan: stored,
        host: testbed.server_host.clone(),
        client_hosts: testbed.client_hosts.clone(),
        servers: all.iter().map(|it| it.server.clone()).collect(),
        schedule: Vec::new(),
        fail_if_worse: choices.fail_if_worse,
        allow_inconclusive: choices.allow_inconclusive,
        skipped_checks: choices.skip_checks.clone().unwrap_or_default(),
        trims_rounds: false,
        wall_ns: 0,
        scratch_filesystem: None,
        salt: format!("{:032x}", fastrand::u128(..)),
        digests: Default::default(),
    };
    Ok((run, all))
}
