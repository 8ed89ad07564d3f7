fn main() -> std::process::ExitCode {
    onecore_model::exit::finish(onecore_echo_threads::run(clap::Parser::parse()))
}
