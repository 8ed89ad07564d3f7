//! The steps by which a connection answers with a file. `files` explains the ways.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use onecore_http_proto::{INDEX, Status, Wants};
use onecore_linux::files::{self, Storage};
use onecore_linux::net;
use onecore_server_common::FileHints;

use super::{Connection, Shared};
use crate::uring::files::{DATA_BYTES, HEAD_ROOM, SMALL_BYTES, Source, Transfer};
use crate::uring::job::Lent;
use crate::uring::sendfile::Sendfile;

impl Connection {
    /// Answers from this turn's copy of a small file. Where requests share files, the first makes
    /// the copy with ordinary calls, if those need not wait for the disk.
    fn answer_from_copy(&mut self, shared: &mut Shared) -> Option<()> {
        let (Wants::File(request), Some(root)) = (self.session.wants(), &shared.root) else {
            return None;
        };
        let (is_worth_it, path) = (shared.copies.are_shared(), &request.path);
        let copy = match shared.copies.get(path, shared.woken) {
            Some(copy) => copy,
            None => {
                let is_small = |length: &u64| *length <= FileHints::COPY_BYTES_MAX;
                is_worth_it.then(|| shared.hints.length(path))?.filter(is_small)?;
                shared.other_calls += 4;
                let (file, length) =
                    root.find(path, INDEX, true).ok().filter(|it| is_small(&it.1))?;
                let bytes = &mut [0; SMALL_BYTES][..length as usize];
                files::read_cached(&file, bytes, 0).then(|| shared.copies.put(path, bytes))?
            }
        };
        let length = self.session.answer_file(Ok(copy.len() as u64), &mut self.out, &shared.date);
        self.out.extend_from_slice(&copy[..length as usize]);

        Some(())
    }

    pub(super) fn start_file(&mut self, shared: &mut Shared) {
        if self.answer_from_copy(shared).is_some() {
            return;
        }
        let (Wants::File(request), Some(root)) = (self.session.wants(), &shared.root) else {
            return;
        };
        let known = shared.hints.length(&request.path).map(|length| length as usize);
        // On tmpfs and overlayfs the ring's reads would go to a worker thread.
        let is_small = shared.storage == Storage::Device
            && !request.head_only
            && request.path.count_bytes() < HEAD_ROOM
            && known.is_none_or(|it| (1..=SMALL_BYTES).contains(&it));
        let free = shared.file_slots.last().copied().filter(|_| is_small);
        let Some((file_slot, buffer)) =
            free.and_then(|slot| Some((slot, shared.buffers.take().ok()?)))
        else {
            return self.look_up(shared);
        };
        let (requests, job, path) = (&mut shared.requests, &mut self.job, &request.path);
        if let Some(length) = known {
            requests.fetch_known(job, self.slot, root, path, length, buffer);
        } else {
            requests.fetch(job, self.slot, root, path, file_slot, buffer);
            shared.file_slots.pop();
        }
        shared.chains += 1;
    }

    /// Opens the wanted file with ordinary calls, and puts the response's head in the output.
    fn look_up(&mut self, shared: &mut Shared) {
        let (Wants::File(request), Some(root)) = (self.session.wants(), &shared.root) else {
            return;
        };
        let opened = root.find(&request.path, INDEX, false);
        shared.lookups += 1;
        shared.other_calls += if opened.is_ok() { 3 } else { 1 };
        let length = opened.as_ref().map(|(_, length)| *length).map_err(Status::of);
        let (mut is_cached, mut is_cold) = (shared.storage != Storage::Device, false);
        match &opened {
            _ if shared.storage != Storage::Device => {}
            Ok((file, length)) => {
                let hint = shared.hints.note(&request.path, *length);
                if *length <= FileHints::SENDFILE_BYTES && !request.head_only {
                    is_cached = hint.is_cached(file, shared.now, &mut shared.other_calls);
                    is_cold = !is_cached;
                }
            }
            Err(_) => shared.hints.forget(&request.path),
        }
        let path = request.path.clone();
        let length = self.session.answer_file(length, &mut self.out, &shared.date);
        let Some((file, _)) = opened.ok().filter(|_| length > 0) else { return };
        let sendfile =
            Sendfile { file, unsent: 0..length, cached_to: if is_cached { length } else { 0 } };
        if is_cold {
            self.read_cold(sendfile, shared);
        } else if shared.storage == Storage::Device || length > SMALL_BYTES as u64 {
            self.sendfile = Some(sendfile);
        } else {
            let start = self.out.len();
            self.out.resize(start + length as usize, 0);
            shared.other_calls += 1;
            match sendfile.file.read_exact_at(&mut self.out[start..], 0) {
                Ok(()) => _ = shared.copies.put(&path, &self.out[start..]),
                Err(_) => self.closing = true,
            }
        }
    }

    /// A worker thread and a pipe cost more than copying one buffer.
    fn read_cold(&mut self, sendfile: Sendfile, shared: &mut Shared) {
        let is_large = sendfile.unsent.end - sendfile.unsent.start > DATA_BYTES as u64;
        match if is_large { shared.pipes.read_ahead(sendfile) } else { Err(sendfile) } {
            Ok(ahead) => {
                // To make the pipe, size it, and close both ends.
                shared.other_calls += 4;
                shared.requests.read_ahead(&mut self.job, self.slot, ahead);
            }
            Err(Sendfile { file, unsent, .. }) => self.stream(file, unsent, shared),
        }
    }

    fn stream(&mut self, file: File, unread: Range<u64>, shared: &mut Shared) {
        shared.other_calls += 1;
        match files::make_blocking(&file).and_then(|()| shared.buffers.take()) {
            Ok(buffer) => {
                self.transfer =
                    Some(Transfer { buffer, unsent: 0..0, source: Source::Stream(file, unread) })
            }
            Err(_) => self.closing = true,
        }
    }

    /// Sends the next part with ordinary calls if it is cached, and otherwise has the ring read it.
    pub(super) fn send_part(&mut self, mut sendfile: Sendfile, shared: &mut Shared) {
        let Sendfile { file, unsent, cached_to } = &mut sendfile;
        let mut end = unsent.end.min(unsent.start + FileHints::SENDFILE_BYTES);
        if *cached_to > unsent.start {
            end = end.min(*cached_to);
        } else if self.sent == 0 {
            shared.other_calls += 2;
            if !files::is_cached(file, unsent.start..end) {
                return self.read_cold(sendfile, shared);
            }
        }
        let most = (end - unsent.start) as usize;
        match self.send_directly(file, &mut unsent.start, most, shared) {
            Ok(()) => self.progressed(shared.now),
            Err(error) => self.closing |= error.kind() != ErrorKind::WouldBlock,
        }
        if !unsent.is_empty() && !self.closing {
            shared.requests.await_room(&mut self.job, self.slot, &mut self.room_wait);
            self.sendfile = Some(sendfile);
        }
    }

    /// The head, if it is still there, and then up to `most` bytes of the file.
    fn send_directly(
        &mut self,
        file: &File,
        offset: &mut u64,
        most: usize,
        shared: &mut Shared,
    ) -> io::Result<()> {
        let socket = shared.requests.sockets.descriptor(self.slot);
        if !self.out.is_empty() {
            shared.other_calls += 1;
            self.sent += net::send(socket, &self.out[self.sent..], true)?;
            if self.sent < self.out.len() {
                return Ok(());
            }
            self.sent = 0;
            self.out.clear();
        }
        shared.other_calls += 1;
        match files::send(socket, file, offset, most)? {
            // The file has shrunk, and only closing can tell the peer that the length was wrong.
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    pub(super) fn continue_file(&mut self, mut transfer: Transfer, shared: &mut Shared) {
        match &transfer.source {
            &Source::Known { length, failed } => {
                transfer.source = Source::Exhausted;
                if !failed {
                    self.session.answer_file(Ok(length as u64), &mut self.out, &shared.date);
                    transfer.ready(&mut self.out, length);
                } else if let Wants::File(request) = self.session.wants() {
                    // The file is still wanted, so a chain comes next.
                    shared.hints.forget(&request.path);
                }
            }
            &Source::Chain { file_slot, outcome } => {
                if outcome.opened >= 0 && outcome.closed < 0 {
                    shared.requests.close_file(file_slot);
                }
                shared.file_slots.push(file_slot);
                transfer.source = Source::Exhausted;
                if let Some(length) = outcome.whole_length() {
                    if let Wants::File(request) = self.session.wants() {
                        shared.hints.note(&request.path, length as u64);
                    }
                    self.session.answer_file(Ok(length as u64), &mut self.out, &shared.date);
                    transfer.ready(&mut self.out, length);
                } else if outcome.opened == -libc::ENOENT {
                    self.session.answer_file(Err(Status::NOT_FOUND), &mut self.out, &shared.date);
                } else {
                    shared.buffers.give_back(transfer.buffer);
                    return self.look_up(shared);
                }
            }
            _ if !self.closing && !transfer.unsent.is_empty() => {
                return shared.requests.send(&mut self.job, self.slot, Lent::File(transfer), 0);
            }
            Source::Stream(_, unread) if !self.closing && !unread.is_empty() => {
                return shared.requests.read_chunk(&mut self.job, self.slot, transfer);
            }
            _ => return shared.buffers.give_back(transfer.buffer),
        }
        self.transfer = Some(transfer);
    }
}
