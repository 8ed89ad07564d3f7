fn main() -> std::process::ExitCode {
    onecore_contract::exit::finish(onecore_echo_uring::run(clap::Parser::parse()))
}
