//! Random reads of a file by threads, Linux AIO and io_uring, under one meter.

mod engines;
mod meter;
mod reader;

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, bail};
use onecore_linux::{cpu, files, interrupt};
use onecore_model::exit::{self, unsupported, usage};
use onecore_model::units::{self, CpuList, count_in, show_size};
use onecore_model::workload::sectors;

/// Depth times block size.
const BUFFER_BYTES_MAX: u64 = 1 << 30;

/// Random reads of a file by threads, Linux AIO or io_uring
#[derive(Debug, clap::Parser)]
#[command(
    name = "disk-load",
    version,
    after_help = "\
The file is opened read-only and is never changed.

Examples:
  disk-load big.bin --engine aio --depth 32
  disk-load big.bin --engine uring --depth 32 --registered-buffers --registered-files --json
  disk-load big.bin --engine threads --depth 8 --buffered --evict"
)]
pub struct Args {
    /// A file or a block device
    file: PathBuf,
    #[arg(long, default_value = "uring")]
    engine: Engine,
    /// Reads in flight, 1 to 1,000; for `threads`, the number of threads
    #[arg(long, value_name = "N", default_value = "32", value_parser = count_in(units::DISK_DEPTH))]
    depth: u64,
    /// Bytes in each read, up to 16MiB
    #[arg(long, default_value = "4KiB", value_parser = units::message_size)]
    size: u64,
    /// Bypass the page cache with O_DIRECT (the default)
    #[arg(long, conflicts_with = "buffered")]
    direct: bool,
    /// Read through the page cache
    #[arg(long)]
    buffered: bool,
    /// First drop this one file from the page cache
    #[arg(long)]
    evict: bool,
    /// How long to measure
    #[arg(long, default_value = "3s", value_parser = units::positive_duration)]
    duration: Duration,
    /// Reads before that, left out of the figures
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = units::duration)]
    warmup: Duration,
    /// The CPUs that all its threads share [default: the first allowed]
    #[arg(long, value_name = "LIST")]
    cpus: Option<CpuList>,
    /// Check each block against the pattern of a file that `onecore sweep` made
    #[arg(long)]
    verify: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    ring: RingSwitches,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    /// Blocking `pread`, a thread for each read in flight
    Threads,
    /// Linux AIO: `io_submit` and `io_getevents`
    Aio,
    /// io_uring
    Uring,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Switches for --engine uring")]
struct RingSwitches {
    /// Register the buffers, which saves pinning their pages for each read
    #[arg(long)]
    registered_buffers: bool,
    /// Register the file
    #[arg(long)]
    registered_files: bool,
    /// Submit from a kernel thread that polls on this CPU
    #[arg(long, value_name = "CPU")]
    sqpoll: Option<usize>,
    /// Poll the device for completions; it must have poll queues
    #[arg(long, conflicts_with = "buffered")]
    iopoll: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    args.refuse_conflicts()?;
    let allowed = cpu::allowed()?;
    let cpus = args.cpus.clone().unwrap_or(CpuList(allowed[..1].to_vec()));
    cpus.check("--cpus", &allowed)?;
    CpuList(Vec::from_iter(args.ring.sqpoll)).check("--sqpoll", &allowed)?;
    let (file, blocks) = args.open()?;
    cpu::pin(&cpus)?;
    interrupt::catch()?;

    let mut summary = meter::measure(&args, &file, blocks)?;
    if interrupt::requested() {
        (summary.valid, summary.problems) = (false, vec!["the run was interrupted".into()]);
    }
    exit::print(if args.json { serde_json::to_string(&summary)? } else { summary.to_string() })?;
    if interrupt::requested() {
        return Err(exit::interrupted("the run did not finish"));
    }
    if !summary.valid {
        bail!("the run is invalid: {}", summary.problems.join("; "));
    }
    Ok(())
}

impl Args {
    fn refuse_conflicts(&self) -> anyhow::Result<()> {
        if self.engine != Engine::Uring && self.ring != RingSwitches::default() {
            return Err(usage(
                "--registered-buffers, --registered-files, --sqpoll and --iopoll need --engine uring",
            ));
        }
        if (self.verify || !self.buffered)
            && !self.size.is_multiple_of(sectors::SECTOR_BYTES as u64)
        {
            return Err(usage(
                "direct and verified reads need a --size that is a multiple of 512; or add --buffered",
            ));
        }
        if self.depth * self.size > BUFFER_BYTES_MAX {
            return Err(usage("--depth times --size is over the limit of 1 GiB; lower one"));
        }
        Ok(())
    }

    /// The file, and how many whole blocks it has.
    fn open(&self) -> anyhow::Result<(File, u64)> {
        let name = self.file.display();
        let kind = self
            .file
            .metadata()
            .map_err(|error| anyhow!("cannot open {name}: {error}; name a file to read"))?
            .file_type();
        if !kind.is_file() && !kind.is_block_device() {
            return Err(usage(format!(
                "{name} is neither a file nor a block device; name one that is"
            )));
        }
        let flags = if self.buffered { 0 } else { libc::O_DIRECT };
        let mut file =
            File::options().read(true).custom_flags(flags).open(&self.file).map_err(|error| {
                match error.raw_os_error() {
                    Some(libc::EINVAL) => unsupported(format!(
                        "the filesystem of {name} refuses O_DIRECT (EINVAL); add --buffered"
                    )),
                    _ => anyhow!("cannot open {name}: {error}; name a file that you may read"),
                }
            })?;
        let blocks = file.seek(SeekFrom::End(0))? / self.size;
        if blocks == 0 {
            return Err(usage(format!(
                "{name} is smaller than one read of {}; lower --size",
                show_size(self.size)
            )));
        }
        if self.ring.iopoll && !files::can_be_polled(&file) {
            return Err(unsupported(format!(
                "the device of {name} has no poll queues (EOPNOTSUPP); leave out --iopoll, or load the nvme driver with poll_queues=1"
            )));
        }
        files::expect_random_reads(&file)?;
        if self.evict {
            files::evict(&file)?;
        }
        Ok((file, blocks))
    }
}
