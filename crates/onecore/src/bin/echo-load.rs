fn main() -> std::process::ExitCode {
    onecore_contract::exit::finish(onecore_load::cli::run(clap::Parser::parse()))
}
