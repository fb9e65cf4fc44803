package memlimit

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// unlimited lies below the number by which cgroup v1 says so, and above any machine's memory.
const unlimited = 1 << 60

// FromCgroup returns the smallest limit of this process's cgroup and those above it, or zero. The root is that of
// the file system. A container sees only the upper part of its path, at which its own cgroup is mounted.
func FromCgroup(root fs.FS) Limit {
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // With no cgroups there is no limit.
	var limits []Limit
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case len(fields) < 3:
		case fields[1] == "":
			limits = append(limits, limitsAbove(root, "sys/fs/cgroup", fields[2], "memory.max")...)
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			limits = append(limits, limitsAbove(root, "sys/fs/cgroup/memory", fields[2], "memory.limit_in_bytes")...)
		}
	}
	if len(limits) == 0 {
		return 0
	}
	return slices.Min(limits)
}

func limitsAbove(root fs.FS, mount, cgroup, file string) (limits []Limit) {
	for dir := path.Join("/", cgroup); ; dir = path.Dir(dir) {
		text, _ := fs.ReadFile(root, path.Join(mount, dir, file)) // A missing file, like "max", sets no limit.
		if n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && n > 0 && n < unlimited {
			limits = append(limits, Limit(n))
		}
		if dir == "/" {
			return limits
		}
	}
}
