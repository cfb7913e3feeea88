//! What a worker finds out about its machine.

use std::fs;
use std::path::Path;

/// The cores that this process may use, within its affinity and its cgroup's quota.
pub(super) fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(u32::MAX))
}

pub(super) fn host_name() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    if name.is_empty() { "worker".into() } else { name }
}

/// The bytes of memory that this process may use, where the system says.
pub(super) fn memory() -> Option<u64> {
    memory_under(Path::new("/"))
}

fn memory_under(root: &Path) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let installed = read("proc/meminfo".as_ref()).lines().find_map(|line| {
        let kibibytes = line.strip_prefix("MemTotal:")?.trim().strip_suffix("kB")?;
        kibibytes.trim().parse::<u64>().ok()?.checked_mul(1024)
    });
    let mut limits = Vec::new();
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => continue,
        };
        // A parent's limit binds too, and in a container only the top of the mount may exist.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            limits.extend(read(&Path::new(mount).join(group).join(file)).trim().parse::<u64>());
        }
    }
    installed.into_iter().chain(limits).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal:   8000 kB\nMemFree: 1 kB\n")].iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        memory_under(root.path())
    }

    #[test]
    fn memory_is_the_least_of_what_is_installed_and_every_limit_above_the_process() {
        assert_eq!(memory_with(&[]), Some(8_192_000));
        let unified = [
            ("proc/self/cgroup", "0::/pod/worker\n"),
            ("sys/fs/cgroup/pod/worker/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "4096\n"),
        ];
        assert_eq!(memory_with(&unified), Some(4096));
        for (limit, expected) in [("2048\n", 2048), ("9223372036854771712\n", 8_192_000)] {
            let legacy = [
                ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n"),
                ("sys/fs/cgroup/memory/memory.limit_in_bytes", limit),
            ];
            assert_eq!(memory_with(&legacy), Some(expected));
        }
    }
}
