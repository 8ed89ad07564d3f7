fn main() -> std::process::ExitCode {
    onecore_contract::exit::finish(onecore_echo_threads::run(clap::Parser::parse()))
}
