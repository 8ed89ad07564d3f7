fn main() -> std::process::ExitCode {
    onecore_model::exit::finish(onecore_echo_uring::run(clap::Parser::parse()))
}
