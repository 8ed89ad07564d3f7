//! The limits that control groups put on this process, in version 1 or 2.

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
        let quotas = folders(root, membership, "cpu").into_iter().filter_map(|it| Self::read(&it));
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

/// The tightest `pids.max` on this process's group and its ancestors.
pub fn tasks_max() -> Option<u64> {
    tasks_max_in(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

fn tasks_max_in(root: &Path, membership: &str) -> Option<u64> {
    let limit =
        |folder: PathBuf| fs::read_to_string(folder.join("pids.max")).ok()?.trim().parse().ok();
    folders(root, membership, "pids").into_iter().filter_map(limit).min()
}

/// The folders of the groups in which `controller` may limit this process.
fn folders(root: &Path, membership: &str, controller: &str) -> Vec<PathBuf> {
    let groups = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let applies = controllers.is_empty() || controllers.split(',').any(|it| it == controller);
        applies.then(|| root.join(controllers).join(group.trim_start_matches('/')))
    });
    let with_ancestors = |group: PathBuf| -> Vec<PathBuf> {
        group.ancestors().take_while(|folder| folder.starts_with(root)).map(Into::into).collect()
    };
    groups.flat_map(with_ancestors).collect()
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
    fn the_tightest_task_limit_counts() {
        let root = tree(&[
            ("a/pids.max", "512\n"),
            ("a/b/pids.max", "max\n"),
            ("pids/x/pids.max", "99\n"),
        ]);
        assert_eq!(tasks_max_in(root.path(), "0::/a/b\n"), Some(512));
        assert_eq!(tasks_max_in(root.path(), "4:pids:/x\n0::/a\n"), Some(99));
        assert_eq!(tasks_max_in(root.path(), "0::/\n"), None);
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
