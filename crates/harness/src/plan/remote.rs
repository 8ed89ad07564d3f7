//! The flags for other machines.

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Other machines")]
pub struct Remote {
    /// Run the servers on this machine, through ssh
    #[arg(long, value_name = "USER@HOST")]
    pub server_host: Option<String>,
    /// Drive the load from this machine, through ssh; repeatable
    #[arg(long, value_name = "USER@HOST")]
    pub client_host: Option<Vec<String>>,
    /// The address that the servers listen on [default: the one that ssh used]
    #[arg(long, value_name = "IP")]
    pub server_address: Option<std::net::IpAddr>,
    /// The ssh command, with any options [default: ssh]
    #[arg(long, value_name = "COMMAND")]
    pub ssh: Option<String>,
    /// Where onecore is on the other machines [default: onecore, on the PATH]
    #[arg(long, value_name = "PATH")]
    pub remote_onecore: Option<String>,
}
