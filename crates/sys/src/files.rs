//! Files: opening them safely beneath a folder, sending them, and their place in the page cache.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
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
        let flags = OFlags::from_bits_retain(Self::OPEN_FLAGS as u32) | OFlags::CLOEXEC;
        let resolve = ResolveFlags::from_bits_retain(Self::RESOLVE_FLAGS);
        let file =
            fs::openat2(&self.0, path, flags, Mode::empty(), resolve).map_err(
                |errno| match errno {
                    // A socket, a device with no driver, or a loop of links.
                    Errno::NXIO | Errno::NODEV | Errno::LOOP => Errno::NOENT,
                    other => other,
                },
            )?;
        let stat = fs::fstat(&file)?;
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Ok((file.into(), stat.st_size as u64)),
            _ => Err(Errno::NOENT.into()),
        }
    }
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
    use std::os::fd::AsRawFd;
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
