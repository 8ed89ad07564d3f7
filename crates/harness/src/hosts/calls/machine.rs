//! Calls about a machine as a whole.

use std::path::PathBuf;

use onecore_model::host::Host;
use onecore_model::units::CpuList;
use onecore_model::workload::Fixture;

use crate::hosts::fixtures::Fixtures;
use crate::hosts::privacy::Privacy;
use crate::hosts::stalls::StallWatch;

call! {
    Survey {} -> Host, |_| { Ok(crate::hosts::survey::survey()?) }
}

call! {
    /// It is the same in all the containers and namespaces of one kernel, and is never stored.
    BootId {} -> Option<String>, |_| { Ok(onecore_linux::machine::sysctl("kernel.random.boot_id")) }
}

call! {
    /// Why the io_uring client cannot run here, if it cannot.
    UringClient {} -> Option<String>, |_| {
        Ok(onecore_client::check_uring_support().err().map(|it| it.to_string()))
    }
}

call! {
    /// Says where to make files. The reply is the type of that folder's filesystem.
    Scratch { folder: PathBuf, disk_file_bytes: u64 } -> Option<String>, |agent| {
        let filesystem = onecore_linux::files::filesystem(&folder);
        agent.fixtures = Fixtures::new(folder, disk_file_bytes);
        Ok(filesystem)
    }
}

call! {
    /// Makes files ahead of any timing. A failure shows again when a server needs them.
    Provide { fixture: Fixture } -> (), |agent| {
        let _ = agent.fixtures.path(fixture);
        Ok(())
    }
}

call! {
    /// Begins to watch these CPUs for moments in which the host stands still, in place of any others.
    WatchStalls { cpus: Vec<usize> } -> (), |agent| {
        agent.stall_watch = StallWatch::new(&cpus.into_iter().collect::<CpuList>());
        Ok(())
    }
}

call! {
    /// The length of the longest since the last such call.
    TakeStall {} -> u64, |agent| {
        Ok(agent.stall_watch.iter().flat_map(StallWatch::take).map(|it| it.end - it.start).max().unwrap_or(0))
    }
}

call! {
    /// Hides what is private on this machine.
    Redact { texts: Vec<String> } -> Vec<String>, |_| {
        let privacy = Privacy::of_this_machine();
        Ok(texts.iter().map(|text| privacy.text(text)).collect())
    }
}
