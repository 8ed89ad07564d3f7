fn main() -> std::process::ExitCode {
    onecore_model::exit::finish(onecore_client::http_cli::run(clap::Parser::parse()))
}
