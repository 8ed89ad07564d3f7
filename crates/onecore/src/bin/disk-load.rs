fn main() -> std::process::ExitCode {
    onecore_contract::exit::finish(onecore_disk::run(clap::Parser::parse()))
}
