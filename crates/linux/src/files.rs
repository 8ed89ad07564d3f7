//! Files: opening them safely beneath a folder, sending them, and their place in the page cache.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, Advice, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// A folder that paths cannot leave, by `..` or by a symbolic link.
pub struct Root(OwnedFd);

impl Root {
    /// Without `NONBLOCK`, opening a FIFO would wait for a writer.
    pub const OPEN_FLAGS: u64 = OFlags::NONBLOCK.union(OFlags::NOCTTY).bits() as u64;
    pub const RESOLVE_FLAGS: u64 = ResolveFlags::BENEATH.union(ResolveFlags::NO_MAGICLINKS).bits();

    /// Also fails where `openat2`, from Linux 5.6, is missing.
    pub fn new(folder: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(fs::openat2(fs::CWD, folder, flags, Mode::empty(), ResolveFlags::empty())?))
    }

    /// A regular file and its length, in two system calls. Anything else is not found.
    pub fn open(&self, path: &CStr) -> io::Result<(File, u64)> {
        self.open_with(path, ResolveFlags::empty())?.ok_or_else(|| Errno::NOENT.into())
    }

    /// The same, but a folder that holds `index` is `IsADirectory`. With `only_cached`, a path that
    /// could make the kernel read the disk is `WouldBlock`.
    pub fn find(&self, path: &CStr, index: &str, only_cached: bool) -> io::Result<(File, u64)> {
        let resolve = if only_cached { ResolveFlags::CACHED } else { ResolveFlags::empty() };
        self.open_with(path, resolve)?.ok_or_else(|| {
            let inside = CString::new([path.to_bytes(), b"/", index.as_bytes()].concat());
            match inside.map(|path| self.open_with(&path, resolve)) {
                Ok(Ok(Some(_))) => Errno::ISDIR.into(),
                Ok(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => error,
                _ => Errno::NOENT.into(),
            }
        })
    }

    /// `None` is something other than a regular file.
    fn open_with(&self, path: &CStr, resolve: ResolveFlags) -> io::Result<Option<(File, u64)>> {
        let flags = OFlags::from_bits_retain(Self::OPEN_FLAGS as u32) | OFlags::CLOEXEC;
        let all = ResolveFlags::from_bits_retain(Self::RESOLVE_FLAGS) | resolve;
        let file =
            fs::openat2(&self.0, path, flags, Mode::empty(), all).map_err(|errno| match errno {
                // A socket, a device with no driver, or a loop of links.
                Errno::NXIO | Errno::NODEV | Errno::LOOP => Errno::NOENT,
                // Before Linux 5.12 the kernel cannot tell.
                Errno::INVAL if !resolve.is_empty() => Errno::AGAIN,
                other => other,
            })?;
        let stat = fs::fstat(&file)?;
        let is_regular = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
        Ok(is_regular.then(|| (file.into(), stat.st_size as u64)))
    }

    pub fn storage(&self) -> io::Result<Storage> {
        const RAMFS_MAGIC: u32 = 0x8584_58f6;
        Ok(match fs::fstatfs(&self.0)?.f_type as u32 {
            kind if kind == libc::TMPFS_MAGIC as u32 || kind == RAMFS_MAGIC => Storage::Memory,
            kind if kind == libc::OVERLAYFS_SUPER_MAGIC as u32 => Storage::Overlay,
            _ => Storage::Device,
        })
    }
}

/// What is beneath a folder. Only a device's filesystem can be asked to read without waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Device,
    Memory,
    Overlay,
}

/// Fills `buffer` from the page cache with `RWF_NOWAIT`, and returns whether all of it was there.
pub fn read_cached(file: &File, buffer: &mut [u8], offset: u64) -> bool {
    let (wanted, flags) = (buffer.len(), rustix::io::ReadWriteFlags::NOWAIT);
    rustix::io::preadv2(file, &mut [io::IoSliceMut::new(buffer)], offset, flags) == Ok(wanted)
}

/// Whether reading `range` would not wait for the disk.
///
/// Reading a byte with `RWF_NOWAIT` starts read-ahead, so that byte is soon cached although the rest
/// is not. `cachestat` is exact, but needs Linux 6.5 and the right to write to the file, and counts
/// pages that are still being read. Without it, bytes are tried from the front until one is missing.
pub fn is_cached(file: &File, range: Range<u64>) -> bool {
    let has = |offset| read_cached(file, &mut [0], offset);
    let (last, page) = (range.end.saturating_sub(1), crate::memory::page_bytes() as u64);
    match cached_pages(file, &range) {
        Ok(pages) => pages >= range.end.div_ceil(page) - range.start / page && has(last),
        Err(_) => (0..4).all(|step| has(range.start + last.saturating_sub(range.start) * step / 3)),
    }
}

fn cached_pages(file: &File, range: &Range<u64>) -> io::Result<u64> {
    /// Not in the libc crate; the same on every architecture.
    const SYS_CACHESTAT: libc::c_long = 451;
    let (span, mut counts) = ([range.start, range.end - range.start], [0u64; 5]);
    // SAFETY: the kernel reads two numbers from `span`, and writes five to `counts`.
    crate::checked(unsafe {
        libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), span.as_ptr(), counts.as_mut_ptr(), 0)
    })?;
    Ok(counts[0])
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Lets reads wait for the disk: on some filesystems io_uring would otherwise give `EAGAIN`.
pub fn make_blocking(file: &File) -> io::Result<()> {
    Ok(fs::fcntl_setfl(file, OFlags::empty())?)
}

/// One `sendfile`, which moves `offset` on. It returns 0 at the file's end.
pub fn send(socket: impl AsFd, file: &File, offset: &mut u64, most: usize) -> io::Result<usize> {
    Ok(fs::sendfile(socket, file, Some(offset), most)?)
}

/// Drops this one file from the page cache. Only what has been synced can go.
pub fn evict(file: &File) -> io::Result<()> {
    Ok(fs::fadvise(file, 0, None, Advice::DontNeed)?)
}

/// Turns off reading ahead.
pub fn expect_random_reads(file: &File) -> io::Result<()> {
    Ok(fs::fadvise(file, 0, None, Advice::Random)?)
}

/// The type of the filesystem that holds `path`, such as `ext4` or `overlay`.
pub fn filesystem(path: &Path) -> Option<String> {
    let file = File::open(path).ok()?;
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
    let prefix = format!("{} ", crate::process::field(&info, "mnt_id")?);
    let mounts = std::fs::read("/proc/self/mountinfo").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let (_, rest) = mounts.lines().find(|line| line.starts_with(&prefix))?.split_once(" - ")?;
    rest.split(' ').next().map(Into::into)
}

pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    let space = fs::statvfs(folder)?;
    Ok(space.f_bavail.saturating_mul(space.f_frsize))
}

/// Whether the file's device has queues that can be polled.
pub fn can_be_polled(file: &File) -> bool {
    let Ok(stat) = fs::fstat(file) else { return false };
    let device = if FileType::from_raw_mode(stat.st_mode) == FileType::BlockDevice {
        stat.st_rdev
    } else {
        stat.st_dev
    };
    let folder = format!("/sys/dev/block/{}:{}", fs::major(device), fs::minor(device));
    // A partition's queue is its disk's.
    ["queue", "../queue"].iter().any(|queue| {
        crate::machine::line(&format!("{folder}/{queue}/io_poll")).as_deref() == Some("1")
    })
}
