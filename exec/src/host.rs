//! How much of the computer's memory this process can use, and what it has used so far.

use std::time::Duration;

/// The bytes that this process can take without swapping or being killed, if the system says.
///
/// On Linux that is the kernel's `MemAvailable`, or less if a control group above the process has a
/// limit. On macOS it is what Activity Monitor does not show as used. File pages that can be dropped
/// count as available.
pub fn available_memory() -> Option<u64> {
    #[cfg(target_os = "linux")]
    return linux::available(std::path::Path::new("/"));
    #[cfg(not(target_os = "linux"))]
    {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        // On macOS, sysinfo's available memory includes the active pages of running programs.
        let available = if cfg!(target_os = "macos") {
            system.total_memory().saturating_sub(system.used_memory())
        } else {
            system.available_memory()
        };
        Some(available).filter(|&bytes| bytes > 0)
    }
}

/// What this process has taken from the computer.
pub(crate) struct ProcessUsage {
    pub(crate) resident_bytes: u64,
    /// Of all its threads, in the program and in the kernel.
    pub(crate) processor_time: Duration,
}

/// This process's usage, if the system says.
pub(crate) fn usage() -> Option<ProcessUsage> {
    #[cfg(target_os = "linux")]
    return linux::usage(std::path::Path::new("/"));
    #[cfg(not(target_os = "linux"))]
    {
        let own = sysinfo::get_current_pid().ok()?;
        let mut system = sysinfo::System::new();
        let wanted = sysinfo::ProcessRefreshKind::nothing().with_memory().with_cpu();
        system.refresh_processes_specifics(sysinfo::ProcessesToUpdate::Some(&[own]), false, wanted);
        let process = system.process(own)?;
        Some(ProcessUsage {
            resident_bytes: process.memory(),
            processor_time: Duration::from_millis(process.accumulated_cpu_time()),
        })
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::read_to_string;
    use std::path::{Path, PathBuf};

    use super::{Duration, ProcessUsage};

    /// The unit of times in `/proc`, which does not follow the kernel's own tick rate.
    const TICK: Duration = Duration::from_millis(10);

    /// The names that one version of control groups uses.
    struct Version {
        filesystem: &'static str,
        /// As listed in `/proc/self/cgroup` and among the mount's options. Version 2 names none.
        controller: &'static str,
        limits: &'static [&'static str],
        usage: &'static str,
        reclaimable: &'static [&'static str],
    }

    const VERSIONS: [Version; 2] = [
        Version {
            filesystem: "cgroup",
            controller: "memory",
            limits: &["memory.limit_in_bytes"],
            usage: "memory.usage_in_bytes",
            reclaimable: &["total_active_file", "total_inactive_file"],
        },
        Version {
            filesystem: "cgroup2",
            controller: "",
            limits: &["memory.max", "memory.high"],
            usage: "memory.current",
            reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
        },
    ];

    pub(super) fn available(root: &Path) -> Option<u64> {
        let meminfo = read_to_string(root.join("proc/meminfo")).unwrap_or_default();
        let system = field(&meminfo, "MemAvailable:").map(|kibibytes| kibibytes.saturating_mul(1024));
        VERSIONS.iter().filter_map(|version| version.headroom(root)).chain(system).min()
    }

    pub(super) fn usage(root: &Path) -> Option<ProcessUsage> {
        let read = |name: &str| read_to_string(root.join("proc/self").join(name)).ok();
        let resident_bytes = field(&read("status")?, "VmRSS:")? * 1024;
        // The program's name, in brackets, may hold anything. Fields 14 and 15 are the 12th and 13th after it.
        let stat = read("stat")?;
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks = times.map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<u32>>()?;
        Some(ProcessUsage { resident_bytes, processor_time: TICK * ticks })
    }

    fn field(text: &str, name: &str) -> Option<u64> {
        let mut lines = text.lines().map(str::split_whitespace);
        lines.find_map(|mut words| words.next().filter(|&word| word == name).and(words.next()))?.parse().ok()
    }

    impl Version {
        /// The least that is left in the process's group or any above it.
        fn headroom(&self, root: &Path) -> Option<u64> {
            let (mount, group) = self.locate(root)?;
            group.ancestors().filter_map(|group| self.left_in(&mount.join(group))).min()
        }

        fn left_in(&self, group: &Path) -> Option<u64> {
            let number = |name: &str| read_to_string(group.join(name)).ok()?.trim().parse::<u64>().ok();
            let limit = self.limits.iter().filter_map(|name| number(name)).min()?;
            let statistics = read_to_string(group.join("memory.stat")).unwrap_or_default();
            let reclaimable = self.reclaimable.iter().filter_map(|name| field(&statistics, name));
            let held = reclaimable.fold(number(self.usage).unwrap_or(0), u64::saturating_sub);
            // Version 1 writes "no limit" as a number just under 2^63.
            (limit < 1 << 62).then(|| limit.saturating_sub(held))
        }

        /// Where the hierarchy is mounted, and the process's group below that.
        fn locate(&self, root: &Path) -> Option<(PathBuf, PathBuf)> {
            let is_listed = |list: &str| list.split(',').any(|name| name == self.controller);
            let groups = read_to_string(root.join("proc/self/cgroup")).ok()?;
            let group = groups.lines().find_map(|line| {
                let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
                is_listed(controllers).then_some(Path::new(group))
            })?;
            read_to_string(root.join("proc/self/mountinfo")).ok()?.lines().find_map(|line| {
                let (mount, source) = line.split_once(" - ")?;
                let source: Vec<_> = source.split(' ').collect();
                if source[0] != self.filesystem || !(self.controller.is_empty() || is_listed(source.get(2)?)) {
                    return None;
                }
                // A container sees only its own part of the hierarchy, from `top` down.
                let mut paths = mount.split(' ').skip(3);
                let top = paths.next()?;
                let point = paths.next()?;
                Some((
                    root.join(point.trim_start_matches('/')),
                    group.strip_prefix(top).unwrap_or(Path::new("")).into(),
                ))
            })
        }
    }

    #[cfg(test)]
    mod tests {
        const MEMINFO: (&str, &str) = ("proc/meminfo", "MemTotal: 16 kB\nMemFree: 1 kB\nMemAvailable:    8 kB\n");
        const UNIFIED: (&str, &str) =
            ("proc/self/mountinfo", "42 36 0:38 / /sys/cg rw shared:9 - cgroup2 cgroup2 rw\n");

        fn root_with(files: &[(&str, &str)]) -> tempfile::TempDir {
            let root = tempfile::tempdir().unwrap();
            for (name, text) in files {
                let path = root.path().join(name);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, text).unwrap();
            }
            root
        }

        fn available(files: &[(&str, &str)]) -> Option<u64> {
            super::available(root_with(files).path())
        }

        #[test]
        fn usage_adds_user_and_system_time_whatever_the_programs_name() {
            let stat = ("proc/self/stat", "7 (a) 1 (b) R 1 7 7 0 -1 4194304 90 0 0 0 31 12 500 600 20 0 2\n");
            let root = root_with(&[stat, ("proc/self/status", "VmHWM: 9 kB\nVmRSS:\t 3 kB\n")]);
            let usage = super::usage(root.path()).unwrap();
            assert_eq!((usage.resident_bytes, usage.processor_time.as_millis()), (3072, 430));
        }

        #[test]
        fn without_a_limit_the_kernels_estimate_holds() {
            assert_eq!(available(&[]), None);
            let group = [MEMINFO, UNIFIED, ("proc/self/cgroup", "0::/a\n"), ("sys/cg/a/memory.max", "max\n")];
            assert_eq!(available(&group), Some(8192));
        }

        #[test]
        fn the_tightest_ancestor_binds_and_its_file_cache_is_free() {
            let files = [
                MEMINFO,
                UNIFIED,
                ("proc/self/cgroup", "0::/a/b\n"),
                ("sys/cg/a/b/memory.max", "5000\n"),
                ("sys/cg/a/b/memory.current", "100\n"),
                ("sys/cg/a/memory.max", "max\n"),
                ("sys/cg/a/memory.high", "6000\n"),
                ("sys/cg/a/memory.current", "5500\n"),
                ("sys/cg/a/memory.stat", "anon 2000\nfile 3500\nshmem 500\ninactive_file 1000\nactive_file 2000\n"),
            ];
            assert_eq!(available(&files), Some(3500));
        }

        #[test]
        fn a_container_under_version_1_sees_its_group_at_the_mount() {
            let mounts = "37 36 0:33 /box /sys/cpu rw - cgroup cgroup rw,cpu\n\
                          40 36 0:36 /box /sys/memory rw - cgroup cgroup rw,memory\n";
            let files = [
                MEMINFO,
                ("proc/self/mountinfo", mounts),
                ("proc/self/cgroup", "5:cpu:/other\n4:memory:/box/job\n0::/\n"),
                ("sys/memory/job/memory.limit_in_bytes", "9223372036854771712\n"),
                ("sys/memory/memory.limit_in_bytes", "4000\n"),
                ("sys/memory/memory.usage_in_bytes", "3000\n"),
                ("sys/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 700\ntotal_active_file 300\n"),
            ];
            assert_eq!(available(&files), Some(2000));
        }
    }
}
