fn main() -> std::process::ExitCode {
    onecore_model::exit::finish(onecore_http_serve::run(clap::Parser::parse()))
}
