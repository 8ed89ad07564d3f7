//! Reads HTTP/1.1 responses as RFC 9112 frames them, however their bytes are split.

use anyhow::{anyhow, bail};
pub use onecore_http_proto::reply::{Coding, Head};
use onecore_model::message;
use onecore_model::private::Message;

use crate::protocol::{Checked, Closed, NotReady, SHOWN_BYTES, excerpt, reword};

pub const BODY_BYTES_MAX: usize = 256 << 20;

/// With `Connection: close`, it is how some servers end an idle connection.
const REQUEST_TIMEOUT: u16 = 408;

/// What a response must be like. Errors say what is wrong with it.
pub trait Expected {
    /// Whether the request was `HEAD`, whose response has no body whatever its fields say.
    fn head_only(&self) -> bool {
        false
    }

    fn head(&self, head: &Head) -> anyhow::Result<()>;

    /// The next bytes of the body.
    fn data(&self, progress: &mut Progress, data: &[u8]) -> anyhow::Result<()>;

    fn end(&self, progress: &mut Progress) -> anyhow::Result<()>;
}

/// How far the check of a body has come.
#[derive(Default)]
pub struct Progress {
    pub seen: usize,
    pub coding: Coding,
    /// These two are the check's own, and are cleared for each response.
    pub kept: Vec<u8>,
    pub found: bool,
}

/// The check of one body after another.
#[derive(Default)]
pub struct BodyCheck {
    progress: Progress,
    /// To show with a problem.
    start: Vec<u8>,
}

impl BodyCheck {
    #[inline]
    pub fn begin(&mut self, head: &Head) {
        self.progress.coding = head.coding;
    }

    #[inline]
    pub fn data(&mut self, expected: &impl Expected, data: &[u8]) -> anyhow::Result<()> {
        if self.progress.coding == Coding::Identity {
            self.start
                .extend_from_slice(&data[..data.len().min(SHOWN_BYTES + 1 - self.start.len())]);
        }
        if self.progress.seen + data.len() > BODY_BYTES_MAX {
            bail!("the body is over the limit of 256 MiB");
        }
        expected.data(&mut self.progress, data).map_err(|it| with_start(it, &self.start))?;
        self.progress.seen += data.len();
        Ok(())
    }

    #[inline]
    pub fn end(&mut self, expected: &impl Expected) -> anyhow::Result<()> {
        expected.end(&mut self.progress).map_err(|problem| with_start(problem, &self.start))
    }

    #[inline]
    pub fn reset(&mut self) {
        (self.progress.seen, self.progress.found) = (0, false);
        self.progress.kept.clear();
        self.start.clear();
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.progress.seen
    }

    pub fn start(&self) -> &[u8] {
        &self.start
    }
}

#[derive(Default)]
pub struct Reader {
    /// The start of a head that came in pieces.
    partial: Vec<u8>,
    head: Option<Head>,
    /// An interim response has come, so the server has the request.
    interim: bool,
    body: BodyCheck,
}

impl Reader {
    #[inline]
    pub(crate) fn check(
        &mut self,
        expected: &impl Expected,
        all: &[u8],
    ) -> anyhow::Result<Checked> {
        let mut bytes = all;
        while self.head.is_none() {
            let Some(head) = self.read_head(&mut bytes, expected.head_only())? else {
                return Ok(Checked::new(all.len(), false));
            };
            if head.status < 200 && head.status != 101 {
                self.interim = true;
                continue;
            }
            match expected.head(&head) {
                Ok(()) => self.body.begin(self.head.insert(head)),
                Err(_) if head.status == REQUEST_TIMEOUT && head.closes => {
                    return Ok(Checked { last: true, ..Checked::new(all.len(), false) });
                }
                Err(problem) => {
                    let data = head.body.map_or(Ok(bytes), |mut body| body.next(&mut bytes));
                    return Err(refusal(problem, head.status, data.unwrap_or_default()));
                }
            }
        }
        while let Some(head) = &mut self.head
            && !head.body.is_some_and(|it| it.is_done())
            && !bytes.is_empty()
        {
            let data = match &mut head.body {
                Some(body) => {
                    body.next(&mut bytes).map_err(|_| anyhow!("the body's chunks are malformed"))?
                }
                None => std::mem::take(&mut bytes),
            };
            self.body.data(expected, data)?;
        }
        let done = self.head.filter(|head| head.body.is_some_and(|it| it.is_done()));
        let head = self.head.map(|head| (head.status, self.body.bytes() as u32));
        if done.is_some() {
            self.finish(expected)?;
        }
        let last = done.is_some_and(|it| it.closes);
        Ok(Checked { last, head, ..Checked::new(all.len() - bytes.len(), done.is_some()) })
    }

    pub(crate) fn closed(&mut self, expected: &impl Expected) -> anyhow::Result<Closed> {
        match self.head {
            Some(Head { body: None, .. }) => self.finish(expected).map(|()| Closed::EndedReply),
            None if self.partial.trim_ascii().is_empty() && !self.interim => {
                Ok(Closed::BeforeReply)
            }
            _ => Ok(Closed::WithinReply),
        }
    }

    /// The start of a body that has not ended.
    pub(crate) fn start(&self) -> &[u8] {
        self.body.start()
    }

    #[inline]
    fn finish(&mut self, expected: &impl Expected) -> anyhow::Result<()> {
        self.body.end(expected)?;
        self.body.reset();
        (self.head, self.interim) = (None, false);
        Ok(())
    }

    /// Takes the head from the front of `bytes`, once it is whole.
    #[inline]
    fn read_head(&mut self, bytes: &mut &[u8], head_only: bool) -> anyhow::Result<Option<Head>> {
        let earlier = self.partial.len();
        if earlier > 0 {
            self.partial.extend_from_slice(bytes);
        }
        let Some((head, length)) =
            Head::parse(if earlier > 0 { &self.partial } else { bytes }, head_only)
                .map_err(anyhow::Error::msg)?
        else {
            self.partial.extend_from_slice(if earlier > 0 { &[] } else { bytes });
            return Ok(None);
        };
        self.partial.clear();
        *bytes = &bytes[length - earlier..];
        Ok(Some(head))
    }
}

/// A head's problem, with the start of its `body`.
#[cold]
pub fn refusal(problem: anyhow::Error, status: u16, body: &[u8]) -> anyhow::Error {
    let problem = with_start(problem, body);
    let is_starting = matches!(status, 502..=504);
    if is_starting { NotReady(Message::of(&problem)).into() } else { problem }
}

/// A request, with the `start` of its reply if any of that has come.
pub fn unfinished(request: Message, start: &[u8]) -> Message {
    match start {
        [] => request,
        _ => message![request, ", whose reply starts ", excerpt(start), " and has not ended"],
    }
}

#[cold]
fn with_start(problem: anyhow::Error, body: &[u8]) -> anyhow::Error {
    if body.is_empty() {
        problem
    } else {
        reword(problem, |it| message![it, "; the body starts ", excerpt(body)])
    }
}

/// Checks for a body of exactly `length` bytes.
pub struct Length(pub usize);

impl Length {
    #[inline]
    pub fn head(&self, head: &Head) -> anyhow::Result<()> {
        match head.length.filter(|&length| length != self.0 as u64) {
            Some(length) => Err(anyhow!("Content-Length is {length}, not {}", self.0)),
            None => Ok(()),
        }
    }

    #[inline]
    pub fn data(&self, progress: &Progress, data: &[u8]) -> anyhow::Result<()> {
        match progress.seen + data.len() > self.0 {
            true => Err(anyhow!("the body is longer than {} bytes", self.0)),
            false => Ok(()),
        }
    }

    #[inline]
    pub fn end(&self, progress: &Progress) -> anyhow::Result<()> {
        match progress.seen < self.0 {
            true => Err(anyhow!("the body is shorter than {} bytes", self.0)),
            false => Ok(()),
        }
    }
}

/// Checks that `data` is what `body` has at offset `seen`, where it has that many bytes.
#[inline]
pub fn compare(body: &[u8], seen: usize, data: &[u8]) -> anyhow::Result<()> {
    if body[seen..].starts_with(data) {
        return Ok(());
    }
    let right = body[seen..].iter().zip(data).take_while(|(a, b)| a == b).count();
    Err(anyhow!("wrong byte at offset {} of the body", seen + right))
}

#[cfg(test)]
mod tests;
