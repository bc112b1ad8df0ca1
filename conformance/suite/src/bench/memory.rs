//! Whether the host has room for a workload of about 1 GB.

use std::fs;

/// The case, the oracle's answer, each backend's last outputs, and the copies on their way.
const NEEDED: u64 = 10_000_000_000;

/// Why such a workload is left out, if it is. A system that does not tell its memory is trusted.
pub(super) fn shortage() -> Option<String> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    shortage_in(&read("/proc/meminfo"), &read("/sys/fs/cgroup/memory.max"))
}

/// A container's limit does not show in `meminfo`.
fn shortage_in(meminfo: &str, container_limit: &str) -> Option<String> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    let limits = [kibibytes.map(|count| count * 1024), container_limit.trim().parse().ok()];
    let free = limits.into_iter().flatten().min().filter(|&free| free < NEEDED)?;
    let [needed, free] = [NEEDED, free].map(|bytes| bytes / 1_000_000_000);
    Some(format!("it needs {needed} GB of host memory, and {free} GB is free"))
}

#[test]
fn the_lesser_of_the_two_limits_counts() {
    let large = "MemTotal: 1 kB\nMemAvailable:   20000000 kB\n";
    let four = Some("it needs 10 GB of host memory, and 4 GB is free".to_owned());
    assert_eq!(shortage_in(large, "max\n"), None);
    assert_eq!(shortage_in(large, "4000000000\n"), four);
    assert_eq!(shortage_in("MemAvailable: 4000000 kB\n", "64000000000\n"), four);
    assert_eq!(shortage_in("", ""), None);
}
