//! The memory limits of Linux's control groups, in either version of their interface.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{field, read};

/// A control group that limits memory.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Group {
    /// The same for all processes of a host that are in the group, under whichever path they see it.
    pub identity: (u64, u64),
    pub limit: u64,
    pub headroom: u64,
}

/// This process's group and its ancestors, as far as they have limits. A container may show only some of them.
pub(super) fn limiting(root: &Path) -> Vec<Group> {
    let mount = root.join("sys/fs/cgroup");
    let of_membership = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, [limit, usage], cache) = match controllers {
            "" => (mount.clone(), ["memory.max", "memory.current"], ["active_file ", "inactive_file "]),
            _ if controllers.split(',').any(|name| name == "memory") => (
                mount.join("memory"),
                ["memory.limit_in_bytes", "memory.usage_in_bytes"],
                ["total_active_file ", "total_inactive_file "],
            ),
            _ => return None,
        };
        let of_group = |group: &Path| {
            let folder = mount.join(group);
            let [limit, usage, statistics] =
                [limit, usage, "memory.stat"].map(|name| read(&folder.join(name)));
            // Cached files count as used, but the kernel drops them before it refuses memory.
            let cached: u64 = cache.iter().filter_map(|name| field(&statistics, name)).sum();
            let (limit, used) = (field(&limit, "")?, field(&usage, "").unwrap_or(0).saturating_sub(cached));
            Some(Group { identity: identity(&folder)?, limit, headroom: limit.saturating_sub(used) })
        };
        Some(Vec::from_iter(Path::new(group.trim_start_matches('/')).ancestors().filter_map(of_group)))
    };
    read(&root.join("proc/self/cgroup")).lines().filter_map(of_membership).flatten().collect()
}

#[cfg(unix)]
fn identity(folder: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    folder.metadata().ok().map(|about| (about.dev(), about.ino()))
}

#[cfg(not(unix))]
fn identity(_: &Path) -> Option<(u64, u64)> {
    None
}
