//! Whether a run fits in memory, by Linux's own accounts. Elsewhere nothing is known and nothing is refused.

use std::fs;
use std::path::Path;

use indicatif::HumanBytes;

use crate::footprint::Room;

/// What no estimate counts: the program, the tokenizer, buffers and the allocator's slack.
pub(crate) const OVERHEAD_BYTES: u64 = 128 << 20;
/// The address space that a thread reserves without using it: glibc's arena and the stack.
const RESERVED_BYTES_PER_THREAD: u64 = 66 << 20;

/// The tightest limit, when it leaves too little.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "too little memory: this needs about {}, and {limit} leaves {}. \
     Free some or raise that limit, or choose a smaller model or a shorter job{}",
    HumanBytes(*.needed),
    HumanBytes(*.available),
    .room.map(|room| format!(". {room}")).unwrap_or_default()
)]
pub struct Shortage {
    pub(crate) needed: u64,
    pub(crate) available: u64,
    pub(crate) limit: &'static str,
    /// For an encrypted run, what would fit.
    pub(crate) room: Option<Room>,
}

/// Checks that `bytes` more can be had, and returns that with the overhead.
pub(crate) fn require(bytes: u64) -> Result<u64, Shortage> {
    let needed = bytes.saturating_add(OVERHEAD_BYTES);
    // What an earlier run left in the engine's pool is used again.
    let headroom = headroom(Path::new("/"), rayon::current_num_threads() as u64);
    match headroom.map(|(bytes, limit)| (bytes.saturating_add(hushloop_ckks::idle_bytes()), limit)) {
        Some((available, limit)) if available < needed => {
            Err(Shortage { needed, available, limit, room: None })
        }
        _ => Ok(needed),
    }
}

/// Checks that several processes can have `needed` bytes together. Their own limits are not shared.
pub(crate) fn require_of_machine(needed: u64) -> Result<(), Shortage> {
    match field(&read(Path::new("/proc/meminfo")), "MemAvailable:").map(|kibibytes| kibibytes << 10) {
        Some(available) if available < needed => Err(Shortage {
            needed,
            available,
            limit: "the free memory that this machine's ranks share",
            room: None,
        }),
        _ => Ok(()),
    }
}

/// The bytes that the tightest limit leaves, if any is known.
pub(crate) fn available() -> Option<u64> {
    require(u64::MAX).err().map(|shortage| shortage.available)
}

/// Whether `needed` bytes, as a [`Shortage`] counts them, can be had now.
pub(crate) fn has(needed: u64) -> bool {
    require(needed.saturating_sub(OVERHEAD_BYTES)).is_ok()
}

/// Whether the machine would have `needed` bytes with nothing else running.
pub(crate) fn could_have(needed: u64) -> bool {
    field(&read(Path::new("/proc/meminfo")), "MemTotal:").is_none_or(|kibibytes| needed < kibibytes << 10)
}

/// The bytes that the tightest limit leaves, and its name.
fn headroom(root: &Path, threads: u64) -> Option<(u64, &'static str)> {
    let [machine, limits, status, groups] = ["meminfo", "self/limits", "self/status", "self/cgroup"]
        .map(|name| read(&root.join("proc").join(name)));
    let under = |limit, usage| Some(field(&limits, limit)?.saturating_sub(field(&status, usage)? << 10));
    let address_space = under("Max address space", "VmSize:");
    let candidates = [
        (field(&machine, "MemAvailable:").map(|kibibytes| kibibytes << 10), "the machine's free memory"),
        (control_group_headroom(&root.join("sys/fs/cgroup"), &groups), "the control group's limit"),
        (
            address_space.map(|bytes| bytes.saturating_sub(threads * RESERVED_BYTES_PER_THREAD)),
            "the limit on address space (ulimit -v)",
        ),
        (under("Max data size", "VmData:"), "the limit on data (ulimit -d)"),
    ];
    candidates.into_iter().filter_map(|(bytes, name)| Some((bytes?, name))).min()
}

/// The least headroom of this process's control group and its ancestors, in either version of the
/// interface. A container may show only some of those folders.
fn control_group_headroom(mount: &Path, memberships: &str) -> Option<u64> {
    let of_membership = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, [limit, usage], cache) = match controllers {
            "" => (mount.to_owned(), ["memory.max", "memory.current"], ["active_file ", "inactive_file "]),
            _ if controllers.split(',').any(|name| name == "memory") => (
                mount.join("memory"),
                ["memory.limit_in_bytes", "memory.usage_in_bytes"],
                ["total_active_file ", "total_inactive_file "],
            ),
            _ => return None,
        };
        let of_group = |group: &Path| {
            let [limit, usage, statistics] =
                [limit, usage, "memory.stat"].map(|name| read(&mount.join(group).join(name)));
            // Cached files count as used, but the kernel drops them before it refuses memory.
            let cached: u64 = cache.iter().filter_map(|name| field(&statistics, name)).sum();
            Some(field(&limit, "")?.saturating_sub(field(&usage, "").unwrap_or(0).saturating_sub(cached)))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(of_group).min()
    };
    memberships.lines().filter_map(of_membership).min()
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The number after `name` at the start of a line. A word such as `unlimited` or `max` gives none.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMINFO: (&str, &str) =
        ("proc/meminfo", "MemTotal: 8000000 kB\nMemFree: 1 kB\nMemAvailable:   4000000 kB\n");

    fn headroom_with(files: &[(&str, &str)]) -> Option<(u64, &'static str)> {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        headroom(root.path(), 1)
    }

    #[test]
    fn without_limits_the_machine_decides() {
        let unlimited = [
            MEMINFO,
            (
                "proc/self/limits",
                "Max address space         unlimited            unlimited            bytes\n",
            ),
            ("proc/self/status", "VmSize:\t 1000 kB\n"),
            ("proc/self/cgroup", "0::/\n"),
            ("sys/fs/cgroup/memory.max", "max\n"),
        ];
        assert_eq!(headroom_with(&unlimited), Some((4_096_000_000, "the machine's free memory")));
        assert_eq!(headroom_with(&[]), None);
    }

    #[test]
    fn an_ancestor_group_binds_and_its_file_cache_is_free() {
        let files = [
            MEMINFO,
            ("proc/self/cgroup", "0::/outer/inner\n"),
            ("sys/fs/cgroup/outer/inner/memory.max", "max\n"),
            ("sys/fs/cgroup/outer/memory.max", "1000\n"),
            ("sys/fs/cgroup/outer/memory.current", "900\n"),
            ("sys/fs/cgroup/outer/memory.stat", "anon 400\ninactive_file 300\nactive_file 200\n"),
        ];
        assert_eq!(headroom_with(&files), Some((600, "the control group's limit")));
    }

    #[test]
    fn a_container_of_the_first_version_shows_its_group_at_the_root() {
        let files = [
            MEMINFO,
            ("proc/self/cgroup", "5:cpu,cpuacct:/box/1\n4:memory:/box/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "300\n"),
            ("sys/fs/cgroup/memory/memory.stat", "total_inactive_file 100\n"),
        ];
        assert_eq!(headroom_with(&files), Some((800, "the control group's limit")));
    }

    #[test]
    fn address_space_in_use_counts_against_the_soft_limit() {
        let files = [
            MEMINFO,
            (
                "proc/self/limits",
                "Max address space         1073741824           unlimited            bytes\n",
            ),
            ("proc/self/status", "VmPeak:\t 999999 kB\nVmSize:\t 524288 kB\n"),
        ];
        assert_eq!(headroom_with(&files).unwrap().0, (512 << 20) - RESERVED_BYTES_PER_THREAD);
    }
}
