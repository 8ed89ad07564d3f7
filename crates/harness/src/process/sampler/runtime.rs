//! What each runtime needs before perf can name its functions, and the files that it then leaves.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use memchr::memmem;

/// An inlined function has no frame, so the compilers are left to inline only the smallest.
const NODE_SCRIPT: &str = "require('v8').setFlagsFromString('--max-inlined-bytecode-size=27');";
const NODE_OPTIONS: &str = "--perf-basic-prof --interpreted-frames-native-stack --require";
const JAVA_OPTIONS: &str = "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions \
    -XX:+PreserveFramePointer -XX:+DumpPerfMapAtExit -XX:MaxInlineSize=20 -XX:FreqInlineSize=20";

/// Every runtime's switches are set, since a command may start any of them through a script.
pub fn switch_on(command: &mut Command, folder: &Path) -> io::Result<()> {
    let script = folder.join("inlining.cjs");
    fs::write(&script, NODE_SCRIPT)?;
    let node = format!("{NODE_OPTIONS} {script:?}");
    for (name, added) in [("NODE_OPTIONS", &*node), ("JAVA_TOOL_OPTIONS", JAVA_OPTIONS)] {
        let given =
            command.get_envs().find(|it| it.0 == name).and_then(|it| Some(it.1?.to_owned()));
        let mut value = given.or_else(|| std::env::var_os(name)).unwrap_or_default();
        value.push(format!(" {added}"));
        command.env(name, value);
    }
    command.env("PYTHONPERFSUPPORT", "1");
    Ok(())
}

/// Where perf looks for the names of a process's generated code.
pub fn perf_map(pid: u32) -> PathBuf {
    format!("/tmp/perf-{pid}.map").into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Runtime {
    BuiltIn,
    Native,
    Go,
    /// Node or the JVM.
    Jit,
    Python,
}

impl Runtime {
    /// A wrapper counts for less than what it has started.
    pub fn of(pids: &[u32]) -> Self {
        pids.iter().map(|&pid| Self::of_one(pid)).max().unwrap_or(Self::Native)
    }

    fn of_one(pid: u32) -> Self {
        let starts_with_any = |path: PathBuf, mark: &[u8]| {
            let mut start = Vec::new();
            let _ =
                fs::File::open(path).and_then(|file| file.take(256 << 10).read_to_end(&mut start));
            memmem::find(&start, mark).is_some()
        };
        let own = |name| PathBuf::from(format!("/proc/{pid}/{name}"));
        let program = fs::read_link(own("exe")).unwrap_or_default();
        if starts_with_any(perf_map(pid), b" py::") {
            Self::Python
        } else if program.ends_with("node") || starts_with_any(own("maps"), b"/libjvm.so") {
            Self::Jit
        } else if starts_with_any(own("exe"), b"\x04\0\0\0Go\0\0") {
            Self::Go
        } else {
            Self::Native
        }
    }

    /// How perf is to find the callers, and how many samples to aim at. Where frame pointers are not
    /// certain, each sample holds a copy of the stack.
    pub fn sampling(self) -> (&'static str, u64) {
        match self {
            Self::BuiltIn | Self::Go | Self::Jit => ("fp", 10_000),
            Self::Native => ("dwarf,16384", 6000),
            Self::Python => ("dwarf,32768", 4000),
        }
    }
}

/// Dropping it removes what a server's processes have written for perf: their maps, and Node's logs.
pub struct Leftovers {
    pids: BTreeSet<u32>,
    folders: BTreeSet<PathBuf>,
}

impl Leftovers {
    pub fn new(working_folder: PathBuf) -> Self {
        Self { pids: BTreeSet::new(), folders: [working_folder].into() }
    }

    pub fn note(&mut self, pids: &[u32]) {
        self.pids.extend(pids);
        self.folders.extend(pids.iter().flat_map(|pid| fs::read_link(format!("/proc/{pid}/cwd"))));
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        let is_log = |file: &fs::DirEntry| {
            let name = file.file_name().to_string_lossy().into_owned();
            name.starts_with("isolate-")
                && self.pids.iter().any(|pid| name.ends_with(&format!("-{pid}-v8.log")))
        };
        let logs = self.folders.iter().flat_map(fs::read_dir).flatten().flatten().filter(is_log);
        for path in logs.map(|file| file.path()).chain(self.pids.iter().map(|&pid| perf_map(pid))) {
            // Most processes have left none.
            let _ = fs::remove_file(path);
        }
    }
}
