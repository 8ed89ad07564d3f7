//! The CPU quota that control groups put on this process, in version 1 or 2.

use std::fs;
use std::path::{Path, PathBuf};

/// The tightest quota on this process's group and its ancestors.
#[derive(Clone, Debug)]
pub struct Quota {
    /// How many CPUs' worth of time it allows.
    pub cpus: f64,
    folder: PathBuf,
}

impl Quota {
    pub fn find() -> Option<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        Self::find_in(Path::new("/sys/fs/cgroup"), &membership)
    }

    fn find_in(root: &Path, membership: &str) -> Option<Self> {
        let groups = membership.lines().filter_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            let limits_cpu = controllers.is_empty() || controllers.split(',').any(|c| c == "cpu");
            limits_cpu.then(|| root.join(controllers).join(group.trim_start_matches('/')))
        });
        let quotas = groups.flat_map(|group| {
            let folders = group.ancestors().take_while(|folder| folder.starts_with(root));
            folders.filter_map(Self::read).collect::<Vec<_>>()
        });
        quotas.min_by(|a, b| a.cpus.total_cmp(&b.cpus))
    }

    fn read(folder: &Path) -> Option<Self> {
        let file = |name| fs::read_to_string(folder.join(name)).ok();
        let text = file("cpu.max")
            .or_else(|| Some(file("cpu.cfs_quota_us")? + " " + &file("cpu.cfs_period_us")?))?;
        let mut numbers = text.split_ascii_whitespace().map(|word| word.parse::<u64>().ok());
        let (quota, period) = (numbers.next()??, numbers.next()??);
        Some(Self { cpus: quota as f64 / period as f64, folder: folder.into() })
    }

    /// How many times the group has been frozen for spending its quota.
    pub fn times_throttled(&self) -> u64 {
        let stat = fs::read_to_string(self.folder.join("cpu.stat")).unwrap_or_default();
        crate::process::field(&stat, "nr_throttled").unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    #[test]
    fn an_ancestor_s_quota_counts() {
        let root = tree(&[
            ("a/cpu.max", "150000 100000\n"),
            ("a/cpu.stat", "nr_periods 9\nnr_throttled 4\n"),
            ("a/b/cpu.max", "max 100000\n"),
        ]);
        let quota = Quota::find_in(root.path(), "0::/a/b\n").unwrap();
        assert_eq!((quota.cpus, quota.times_throttled()), (1.5, 4));
    }

    #[test]
    fn version_one_is_read_and_minus_one_is_no_quota() {
        for (quota, cpus) in [("50000\n", Some(0.5)), ("-1\n", None)] {
            let root = tree(&[
                ("cpu,cpuacct/cpu.cfs_quota_us", quota),
                ("cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ]);
            let found = Quota::find_in(root.path(), "3:cpu,cpuacct:/docker/x\n0::/\n");
            assert_eq!(found.map(|quota| quota.cpus), cpus);
        }
    }
}
