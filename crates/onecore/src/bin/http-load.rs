fn main() -> std::process::ExitCode {
    onecore_contract::exit::finish(onecore_load::http_cli::run(clap::Parser::parse()))
}
