//! Drains a server's output, so that a talkative one never blocks and never fills our memory.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use onecore_model::private::{CUT, Message, quote};
use onecore_model::status::Status;

const TAIL_BYTES: usize = 600;

/// Reading each line of a log as it comes would make the server pay for waking us.
const PAUSE: Duration = Duration::from_millis(2);

/// The end of what a server has written to stderr and, unless it reports there, to stdout.
pub struct Tail {
    bytes: Arc<Mutex<VecDeque<u8>>>,
    /// Disconnects at the end of the stream.
    ended: Receiver<()>,
}

impl Tail {
    pub fn follow(mut stream: impl Read + Send + 'static) -> io::Result<Self> {
        let bytes = Arc::<Mutex<VecDeque<u8>>>::default();
        let (open, ended) = mpsc::channel();
        let shared = bytes.clone();
        thread::Builder::new().spawn(move || {
            let _open = open;
            let mut buffer = vec![0; 64 << 10];
            while let Ok(read @ 1..) = stream.read(&mut buffer) {
                let mut tail = shared.lock().expect("nothing panics with the lock");
                tail.extend(&buffer[read.saturating_sub(TAIL_BYTES)..read]);
                let excess = tail.len().saturating_sub(TAIL_BYTES);
                tail.drain(..excess);
                drop(tail);
                if read < buffer.len() / 4 {
                    thread::sleep(PAUSE);
                }
            }
        })?;
        Ok(Self { bytes, ended })
    }

    /// `problem`, followed by the tail if there is one.
    pub fn after(&self, problem: String) -> Message {
        Message::join([problem.into()].into_iter().chain(self.last_words())).unwrap_or_default()
    }

    pub fn last_words(&self) -> Option<Message> {
        Some(self.text())
            .filter(|it| !it.is_empty())
            .map(|it| Message::from("its output ends: ").and(quote(it)))
    }

    /// As one line without control characters. A dying server gets a moment for its last words.
    pub fn text(&self) -> String {
        let _ = self.ended.recv_timeout(Duration::from_millis(100));
        let mut tail = self.bytes.lock().expect("nothing panics with the lock");
        let text = String::from_utf8_lossy(tail.make_contiguous());
        let parts: Vec<_> = text.split(char::is_control).filter(|part| !part.is_empty()).collect();
        let cut = String::from_iter((text.len() >= TAIL_BYTES).then_some(CUT));
        cut + parts.join(" ").trim_start_matches(char::REPLACEMENT_CHARACTER)
    }
}

/// A built-in server's status lines, until it ends.
pub fn status_lines(stream: impl Read + Send + 'static) -> io::Result<Receiver<Status>> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_str(&line).ok()).try_for_each(|it| sender.send(it))
    })?;
    Ok(receiver)
}
