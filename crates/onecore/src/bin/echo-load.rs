fn main() -> std::process::ExitCode {
    onecore_model::exit::finish(onecore_client::cli::run(clap::Parser::parse()))
}
