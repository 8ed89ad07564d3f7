//! A pipe for `splice`. It holds references to pages, so what passes through it is not copied.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};

pub struct Pipe {
    reader: PipeReader,
    writer: PipeWriter,
}

impl Pipe {
    /// With a slot for each page of `bytes`. Without root, `fs.pipe-max-size` limits that, and
    /// `fs.pipe-user-pages-soft` all of a user's pipes together.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        fcntl_setpipe_size(&writer, bytes)?;
        Ok(Self { reader, writer })
    }

    pub fn writer(&self) -> BorrowedFd<'_> {
        self.writer.as_fd()
    }

    #[inline]
    pub fn fill_from(&self, source: impl AsFd, most: usize) -> io::Result<usize> {
        Ok(splice(source, None, &self.writer, None, most, SpliceFlags::NONBLOCK)?)
    }

    #[inline]
    pub fn send_to(&self, target: impl AsFd, most: usize) -> io::Result<usize> {
        Ok(splice(&self.reader, None, target, None, most, SpliceFlags::NONBLOCK)?)
    }

    /// Copies out `bytes`, which it must hold.
    pub fn take(&self, bytes: usize) -> Vec<u8> {
        let mut taken = vec![0; bytes];
        (&self.reader).read_exact(&mut taken).expect("a pipe gives what it holds");
        taken
    }
}
