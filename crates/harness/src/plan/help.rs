//! `-h` fits a screen and shows the common jobs. `--help` has every flag.

use super::presets;

/// The flags that `-h` shows, each in one line.
const COMMON: [(&str, &str); 7] = [
    ("connections", "Connections that carry traffic"),
    ("sizes", "Message sizes"),
    ("budget", "The wall time to aim at"),
    ("server", "Add a server of your own"),
    ("request", "Send this HTTP request"),
    ("fail_if_worse", "Fail a server that is this much worse"),
    ("headroom", "Say what io_uring could save"),
];

pub const SHORT: &str = "\
Threads, epoll or io_uring on this machine?
  onecore sweep
Did a change make my service more expensive?
  onecore sweep --request /users/1 --fail-if-worse 10% \\
      --server old='./old {port}' --server new='./new {port}'
What would io_uring save it?
  onecore sweep --request /users/1 --headroom --server api='./api {port}'";

pub fn long() -> String {
    format!("Presets:\n{}\n{SHORT}", presets::listing())
}

pub fn shorten(flag: clap::Arg) -> clap::Arg {
    let Some((_, brief)) = COMMON.iter().find(|(id, _)| flag.get_id() == id) else {
        return flag.hide_short_help(true);
    };
    let whole = flag.get_help().cloned().unwrap_or_default();
    flag.help(brief).long_help(whole).help_heading(None)
}
