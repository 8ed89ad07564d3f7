fn main() -> std::process::ExitCode {
    onecore_model::exit::finish(onecore_disk::run(clap::Parser::parse()))
}
