//! Whether a run fits in memory, by Linux's own accounts. Elsewhere nothing is known and nothing is refused.
//!
//! It knows nothing of what the memory is for. It is internal to `hushloop` and has no stable interface.

mod group;

use std::fs;
use std::path::Path;

use hushloop_base::{Cause, ErrorKind};
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

use self::group::Group;

/// What no estimate counts: the program, the tokenizer, buffers and the allocator's slack.
pub const OVERHEAD_BYTES: u64 = 128 << 20;
/// The address space that a thread reserves without using it: glibc's arena and the stack.
const RESERVED_BYTES_PER_THREAD: u64 = 66 << 20;

/// The tightest limit, when it leaves too little.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "too little memory: this needs about {}, and {limit} leaves {}. \
     Free some or raise that limit, or choose a smaller model or a shorter job{}",
    HumanBytes(*.needed),
    HumanBytes(*.available),
    .room.as_ref().map(|room| format!(". {room}")).unwrap_or_default()
)]
pub struct Shortage {
    /// The bytes that were asked for, with the overhead.
    pub needed: u64,
    /// The bytes that the limit leaves.
    pub available: u64,
    /// Its name, for a message.
    pub limit: &'static str,
    /// For an encrypted run, a sentence on what would fit.
    pub room: Option<String>,
}

impl Cause for Shortage {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Resources
    }
}

/// Checks that `bytes` more can be had, and returns that with the overhead.
pub fn require(bytes: u64) -> Result<u64, Shortage> {
    let needed = bytes.saturating_add(OVERHEAD_BYTES);
    // What an earlier run left in the pool of polynomials is used again.
    let headroom = headroom(Path::new("/"), rayon::current_num_threads() as u64);
    match headroom.map(|(bytes, limit)| (bytes.saturating_add(hushloop_ring::idle_bytes()), limit)) {
        Some((available, limit)) if available < needed => {
            Err(Shortage { needed, available, limit, room: None })
        }
        _ => Ok(needed),
    }
}

/// What one rank needs, and the limits that it may share with the others on its host.
#[derive(Serialize, Deserialize)]
pub struct Claim {
    host: String,
    bytes: u64,
    free_on_host: Option<u64>,
    groups: Vec<Group>,
}

impl Claim {
    /// The claim of this process on `bytes` of the machine called `host`.
    pub fn new(host: &str, bytes: u64) -> Self {
        Self::under(Path::new("/"), host, bytes)
    }

    fn under(root: &Path, host: &str, bytes: u64) -> Self {
        let free_on_host = bytes_in(&root.join("proc/meminfo"), "MemAvailable:");
        Self { host: host.into(), bytes, free_on_host, groups: group::limiting(root) }
    }

    /// Checks that each of its limits holds the claims that fall under it. `all` includes this one.
    pub fn require_among(&self, all: &[Self]) -> Result<(), Shortage> {
        let neighbours = || all.iter().filter(|other| other.host == self.host);
        let of_host = self.free_on_host.map(|free| {
            (
                neighbours().map(|other| other.bytes).sum(),
                free,
                "the free memory that this machine's ranks share",
            )
        });
        let of_groups = self.groups.iter().map(|group| {
            let members =
                neighbours().filter(|other| other.groups.iter().any(|own| own.identity == group.identity));
            (
                members.map(|other| other.bytes).sum(),
                group.headroom,
                "the control group's limit that the ranks share",
            )
        });
        match of_groups.chain(of_host).find(|(needed, available, _)| available < needed) {
            Some((needed, available, limit)) => Err(Shortage { needed, available, limit, room: None }),
            None => Ok(()),
        }
    }
}

/// The bytes that the tightest limit leaves, if any is known.
pub fn available() -> Option<u64> {
    require(u64::MAX).err().map(|shortage| shortage.available)
}

/// Whether `needed` bytes, as a [`Shortage`] counts them, can be had now.
pub fn has(needed: u64) -> bool {
    require(needed.saturating_sub(OVERHEAD_BYTES)).is_ok()
}

/// Whether this process would get `needed` bytes more with nothing else running.
pub fn could_have(needed: u64) -> bool {
    ceiling(Path::new("/")).is_none_or(|bytes| needed < bytes.saturating_add(hushloop_ring::idle_bytes()))
}

/// What the machine and the control groups allow in all, less what this process holds itself.
fn ceiling(root: &Path) -> Option<u64> {
    let machine = bytes_in(&root.join("proc/meminfo"), "MemTotal:");
    let whole = group::limiting(root).iter().map(|group| group.limit).chain(machine).min()?;
    Some(whole.saturating_sub(bytes_in(&root.join("proc/self/status"), "RssAnon:").unwrap_or(0)))
}

/// The bytes that the tightest limit leaves, and its name.
fn headroom(root: &Path, threads: u64) -> Option<(u64, &'static str)> {
    let [machine, limits, status] =
        ["meminfo", "self/limits", "self/status"].map(|name| read(&root.join("proc").join(name)));
    let under = |limit, usage| Some(field(&limits, limit)?.saturating_sub(field(&status, usage)? << 10));
    let address_space = under("Max address space", "VmSize:");
    let candidates = [
        (field(&machine, "MemAvailable:").map(|kibibytes| kibibytes << 10), "the machine's free memory"),
        (group::limiting(root).iter().map(|group| group.headroom).min(), "the control group's limit"),
        (
            address_space.map(|bytes| bytes.saturating_sub(threads * RESERVED_BYTES_PER_THREAD)),
            "the limit on address space (ulimit -v)",
        ),
        (under("Max data size", "VmData:"), "the limit on data (ulimit -d)"),
    ];
    candidates.into_iter().filter_map(|(bytes, name)| Some((bytes?, name))).min()
}

/// A figure that a file of `/proc` gives in kibibytes.
fn bytes_in(path: &Path, name: &str) -> Option<u64> {
    field(&read(path), name).map(|kibibytes| kibibytes << 10)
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
        headroom(root_with(files).path(), 1)
    }

    fn root_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        root
    }

    #[test]
    fn what_can_never_be_had_follows_the_group_and_not_its_present_use() {
        let root = root_with(&[
            MEMINFO,
            ("proc/self/status", "RssAnon:\t 1 kB\n"),
            ("proc/self/cgroup", "0::/box\n"),
            ("sys/fs/cgroup/box/memory.max", "5000\n"),
            ("sys/fs/cgroup/box/memory.current", "4900\n"),
        ]);
        assert_eq!(ceiling(root.path()), Some(5000 - 1024));
        assert_eq!(ceiling(root_with(&[MEMINFO]).path()), Some(8_192_000_000));
    }

    #[test]
    fn ranks_add_up_only_under_the_limits_that_they_share() {
        let root = root_with(&[
            MEMINFO,
            ("sys/fs/cgroup/job/memory.max", "1000\n"),
            ("sys/fs/cgroup/job/a/memory.max", "600\n"),
            ("sys/fs/cgroup/job/b/memory.max", "600\n"),
        ]);
        fs::create_dir(root.path().join("proc/self")).unwrap();
        let shortage = |ranks: [(&str, &str, u64); 2]| {
            let claims = ranks.map(|(host, group, bytes)| {
                fs::write(root.path().join("proc/self/cgroup"), format!("0::/job/{group}\n")).unwrap();
                Claim::under(root.path(), host, bytes)
            });
            claims[0].require_among(&claims).err().map(|shortage| (shortage.needed, shortage.available))
        };
        assert_eq!(shortage([("x", "a", 400), ("x", "a", 400)]), Some((800, 600)));
        assert_eq!(shortage([("x", "a", 400), ("x", "b", 400)]), None);
        assert_eq!(shortage([("x", "a", 550), ("x", "b", 550)]), Some((1100, 1000)));
        assert_eq!(shortage([("x", "a", 550), ("y", "a", 550)]), None);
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
