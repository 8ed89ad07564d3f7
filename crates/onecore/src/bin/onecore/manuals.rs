//! Shell completions and man pages, generated from the programs' own definitions.

use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;
use onecore_model::exit;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  source <(onecore completions bash)")]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
    /// One program alone, for shells that want a file for each
    #[arg(long, value_name = "NAME")]
    program: Option<String>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  onecore man ~/.local/share/man/man1")]
pub struct ManArgs {
    /// Where to write them
    folder: PathBuf,
}

fn programs() -> Vec<clap::Command> {
    vec![
        crate::Command::command(),
        onecore_echo_threads::Args::command(),
        onecore_echo_epoll::Args::command(),
        onecore_echo_uring::Args::command(),
        onecore_client::cli::Args::command(),
        onecore_http_serve::Args::command(),
        onecore_client::http_cli::Args::command(),
        onecore_disk::Args::command(),
    ]
}

pub fn completions(args: &CompletionsArgs) -> anyhow::Result<()> {
    let mut script = Vec::new();
    for mut program in programs() {
        let name = program.get_name().to_owned();
        if args.program.as_ref().is_none_or(|wanted| *wanted == name) {
            clap_complete::generate(args.shell, &mut program, name, &mut script);
        }
    }
    if script.is_empty() {
        let names: Vec<_> = programs().iter().map(|it| it.get_name().to_owned()).collect();
        return Err(exit::usage(format!(
            "there is no such program; choose from {}",
            names.join(", ")
        )));
    }
    exit::print(String::from_utf8(script)?)
}

pub fn man(args: &ManArgs) -> anyhow::Result<()> {
    std::fs::create_dir_all(&args.folder)
        .and_then(|()| {
            programs().into_iter().try_for_each(|it| clap_mangen::generate_to(it, &args.folder))
        })
        .with_context(|| format!("cannot write man pages to {}", args.folder.display()))
}
