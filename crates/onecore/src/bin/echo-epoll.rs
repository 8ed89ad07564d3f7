fn main() -> std::process::ExitCode {
    onecore_model::exit::finish(onecore_echo_epoll::run(clap::Parser::parse()))
}
