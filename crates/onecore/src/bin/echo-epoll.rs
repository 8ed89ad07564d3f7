fn main() -> std::process::ExitCode {
    onecore_contract::exit::finish(onecore_echo_epoll::run(clap::Parser::parse()))
}
