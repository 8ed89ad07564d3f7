fn main() -> std::process::ExitCode {
    onecore_contract::exit::finish(onecore::http_serve::run(clap::Parser::parse()))
}
