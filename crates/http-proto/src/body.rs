//! Finds a message's body in its bytes, by length or in chunks. It keeps no bytes itself.
//!
//! Chunk framing is read strictly, with CRLF only: two parsers that disagree on where a body
//! ends are how requests get smuggled.

use crate::{HEAD_BYTES_MAX, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Data {
        left: u64,
        chunked: bool,
    },
    /// The CRLF after a chunk's data.
    DataEnd,
    Size {
        size: u64,
        digits: u8,
    },
    /// Blanks after the size, which only an extension may follow.
    Blanks {
        size: u64,
    },
    Extension {
        size: u64,
    },
    Trailer {
        empty: bool,
    },
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Body {
    state: State,
    /// A CR was the last byte, so only LF may follow.
    after_cr: bool,
    /// Framing bytes since the last data.
    framing_bytes: usize,
}

impl Body {
    pub fn of_length(length: u64) -> Self {
        Self::starting(if length == 0 {
            State::Done
        } else {
            State::Data { left: length, chunked: false }
        })
    }

    pub fn chunked() -> Self {
        Self::starting(State::Size { size: 0, digits: 0 })
    }

    fn starting(state: State) -> Self {
        Self { state, after_cr: false, framing_bytes: 0 }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Takes framing from the front of `input`, and then one run of data, which it returns.
    #[inline]
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<&'a [u8], Status> {
        while !self.is_done() && !input.is_empty() {
            if let State::Data { left, chunked } = self.state {
                let data;
                (data, *input) = input.split_at(left.min(input.len() as u64) as usize);
                self.framing_bytes = 0;
                self.state = match left - data.len() as u64 {
                    0 if chunked => State::DataEnd,
                    0 => State::Done,
                    left => State::Data { left, chunked },
                };
                return Ok(data);
            }
            self.framing_bytes += 1;
            if self.framing_bytes > HEAD_BYTES_MAX {
                return Err(Status::HEAD_TOO_LARGE);
            }
            self.state = self.framing(input[0]).ok_or(Status::BAD_REQUEST)?;
            *input = &input[1..];
        }
        Ok(&[])
    }

    fn framing(&mut self, byte: u8) -> Option<State> {
        if std::mem::replace(&mut self.after_cr, byte == b'\r') {
            return if byte == b'\n' { self.after_line() } else { None };
        }
        match (self.state, byte) {
            (state, b'\r') => Some(state),
            (State::Size { size: size @ ..0x1000_0000_0000_0000, digits }, _)
                if byte.is_ascii_hexdigit() =>
            {
                Some(State::Size {
                    size: size << 4 | u64::from(char::from(byte).to_digit(16)?),
                    digits: digits.saturating_add(1),
                })
            }
            (State::Size { size, digits: 1.. } | State::Blanks { size }, b' ' | b'\t') => {
                Some(State::Blanks { size })
            }
            (State::Size { size, digits: 1.. } | State::Blanks { size }, b';') => {
                Some(State::Extension { size })
            }
            _ if byte.is_ascii_control() && byte != b'\t' => None,
            (State::Extension { .. }, _) => Some(self.state),
            (State::Trailer { .. }, _) => Some(State::Trailer { empty: false }),
            _ => None,
        }
    }

    fn after_line(&self) -> Option<State> {
        match self.state {
            State::DataEnd => Some(State::Size { size: 0, digits: 0 }),
            State::Size { size, digits: 1.. } | State::Extension { size } => Some(match size {
                0 => State::Trailer { empty: true },
                left => State::Data { left, chunked: true },
            }),
            State::Trailer { empty } => {
                Some(if empty { State::Done } else { State::Trailer { empty: true } })
            }
            _ => None,
        }
    }
}
