//! The far end of a link.

use std::io::BufRead;
use std::sync::mpsc;
use std::thread;

use anyhow::Context;
use onecore_linux::interrupt;
use onecore_model::exit;

use crate::hosts::agent::Agent;
use crate::hosts::calls::Request;
use crate::hosts::link::{Greeting, HEARTBEAT, VERSION};

/// `onecore agent`: answers requests on stdin until it closes or falls silent.
pub fn serve_agent() -> anyhow::Result<()> {
    interrupt::catch()?;
    let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
    let mut addresses = connection.split(' ').step_by(2).map(|address| address.parse().ok());
    let link = addresses.next().flatten().zip(addresses.next().flatten());
    exit::print(serde_json::to_string(&Greeting { onecore: VERSION.into(), link })?)?;

    let ((received, lines), (asked, requests)) = (mpsc::channel(), mpsc::channel());
    thread::spawn(move || {
        std::io::stdin().lock().lines().map_while(Result::ok).try_for_each(|it| received.send(it))
    });
    thread::spawn(move || {
        while let (Ok(line), false) = (lines.recv_timeout(10 * HEARTBEAT), interrupt::requested()) {
            let line: String = line;
            if !line.is_empty() && asked.send(line).is_err() {
                break;
            }
        }
        // This also ends a phase of traffic that is in progress.
        interrupt::request();
    });
    let mut agent = Agent::new();
    for line in requests {
        let request: Request = serde_json::from_str(&line).context("a request is damaged")?;
        exit::print(request.execute(&mut agent)?)?;
    }
    Ok(())
}
