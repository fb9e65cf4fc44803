package memlimit

import (
	"testing"
	"testing/fstest"
)

func TestTheSmallestLimitAboveTheProcessCounts(t *testing.T) {
	const v1, v1Unlimited = "sys/fs/cgroup/memory/", "9223372036854771712\n"
	for name, c := range map[string]struct {
		memberships string
		files       map[string]string
		want        Limit
	}{
		"no cgroups":        {},
		"v2 container":      {"0::/\n", map[string]string{"sys/fs/cgroup/memory.max": "268435456\n"}, 256 << 20},
		"v2 without limit":  {"0::/\n", map[string]string{"sys/fs/cgroup/memory.max": "max\n"}, 0},
		"v2 path with ':'":  {"0::/a.slice:cri:1\n", map[string]string{"sys/fs/cgroup/a.slice:cri:1/memory.max": "1000\n"}, 1000},
		"v2 outside its ns": {"0::/../../other\n", map[string]string{"sys/fs/cgroup/memory.max": "1000\n"}, 1000},
		"v2 under a pod's limit": {"0::/pods/pod/sidecar\n", map[string]string{
			"sys/fs/cgroup/pods/memory.max": "9000\n", "sys/fs/cgroup/pods/pod/memory.max": "2000\n",
			"sys/fs/cgroup/pods/pod/sidecar/memory.max": "max\n", "sys/fs/cgroup/pods/pod/app/memory.max": "1000\n",
		}, 2000},
		"v1 container": {"5:cpu,cpuacct:/pods/a\n4:memory:/pods/a\n0::/\n", map[string]string{v1 + "memory.limit_in_bytes": "3000\n"}, 3000},
		"v1 host": {"4:memory:/a\n3:cpu:/b\n", map[string]string{
			v1 + "memory.limit_in_bytes": v1Unlimited, v1 + "a/memory.limit_in_bytes": "4000\n", v1 + "b/memory.limit_in_bytes": "1\n",
		}, 4000},
		"v1 without limit": {"4:memory:/\n", map[string]string{v1 + "memory.limit_in_bytes": v1Unlimited}, 0},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.memberships)}}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := FromCgroup(root); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
