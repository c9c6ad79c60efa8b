package host

import (
	"maps"
	"testing"
	"testing/fstest"
)

type files map[string]string

func fake(layers ...files) procFS {
	all, root := files{}, fstest.MapFS{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	for name, text := range all {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return procFS{root}
}

var (
	system = files{
		"proc/meminfo":     "MemTotal: 900 kB\nMemAvailable:   100 kB",
		"proc/self/status": "VmSize:\t 30 kB\nVmHWM:\t 20 kB\nVmRSS:\t 10 kB",
		"proc/self/limits": "Max address space   unlimited   unlimited   bytes",
	}
	version2 = files{
		"proc/self/cgroup":    "0::/jobs/one",
		"proc/self/mountinfo": "20 1 8:1 / / rw - ext4 /dev/sda rw\n21 20 0:2 / /c\\040g rw shared:4 - cgroup2 none rw",
	}
	// A container that has only its own subtree mounted.
	version1 = files{
		"proc/self/cgroup": "5:cpuset:/other\n4:cpu,cpuacct:/docker/id/job\n3:memory:/docker/id",
		"proc/self/mountinfo": "1 0 0:1 /docker/id /cpu rw - cgroup cgroup rw,cpu,cpuacct\n" +
			"2 0 0:2 /docker/id /memory rw - cgroup cgroup rw,memory",
	}
)

func TestCPUQuota(t *testing.T) {
	for name, c := range map[string]struct {
		proc procFS
		want int // 0 for none
	}{
		"no files":     {fake(), 0},
		"v2 unlimited": {fake(version2, files{"c g/jobs/one/cpu.max": "max 100000"}), 0},
		"v2 fraction":  {fake(version2, files{"c g/jobs/one/cpu.max": "1000 100000"}), 1},
		"v2 parent":    {fake(version2, files{"c g/jobs/one/cpu.max": "800 100", "c g/jobs/cpu.max": "250 100"}), 3},
		"v2 outside the namespace": {fake(version2, files{
			"proc/self/cgroup": "0::/../jobs", "c g/cpu.max": "400 100", "c g/jobs/cpu.max": "100 100",
		}), 4},
		"v1 unlimited": {fake(version1, files{"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}), 0},
		"v1 child":     {fake(version1, files{"cpu/job/cpu.cfs_quota_us": "200", "cpu/job/cpu.cfs_period_us": "100"}), 2},
	} {
		if got, limited := c.proc.cpuQuota(); got != c.want || limited != (c.want > 0) {
			t.Errorf("%s: got %d, %v, want %d", name, got, limited, c.want)
		}
	}
}

func TestAvailableMemory(t *testing.T) {
	for name, c := range map[string]struct {
		proc procFS
		want Memory // zero for unknown
	}{
		"no files":     {fake(), Memory{}},
		"v2 unlimited": {fake(system, version2, files{"c g/jobs/one/memory.max": "max"}), Memory{102400, SystemLimit}},
		"v2 loose":     {fake(system, version2, files{"c g/memory.max": "999999"}), Memory{102400, SystemLimit}},
		"v2 parent, with file cache": {fake(system, version2, files{
			"c g/jobs/one/memory.max": "5000", "c g/jobs/one/memory.current": "100",
			"c g/jobs/memory.max": "9000", "c g/jobs/memory.current": "8000",
			"c g/jobs/memory.stat": "file 999\ninactive_file 300\nactive_file 20",
		}), Memory{1320, CgroupLimit}},
		"v2 past high": {fake(system, version2, files{
			"c g/memory.max": "900", "c g/memory.high": "500", "c g/memory.current": "600",
		}), Memory{0, CgroupLimit}},
		"v1 unlimited": {fake(version1, files{"memory/memory.limit_in_bytes": "9223372036854771712"}), Memory{}},
		"v1": {fake(system, version1, files{
			"memory/memory.limit_in_bytes": "5000", "memory/memory.usage_in_bytes": "3000",
			"memory/memory.stat": "inactive_file 1\ntotal_inactive_file 500\ntotal_active_file 50",
		}), Memory{2550, CgroupLimit}},
		"address space": {fake(system, files{
			"proc/self/limits": "Max address space   40960   unlimited   bytes",
		}), Memory{10240, AddressSpaceLimit}},
	} {
		if got, known := c.proc.availableMemory(); got != c.want || known != (c.want != Memory{}) {
			t.Errorf("%s: got %v, %v, want %v", name, got, known, c.want)
		}
	}
}

func TestResidentMemory(t *testing.T) {
	if got, ok := fake(system).residentMemory(); !ok || got != (Resident{Current: 10240, Peak: 20480}) {
		t.Errorf("got %+v, %v", got, ok)
	}
}

func FuzzCgroups(f *testing.F) {
	f.Add(version1["proc/self/cgroup"], version1["proc/self/mountinfo"], "150 100")
	f.Fuzz(func(t *testing.T, memberships, mounts, quota string) {
		proc := fake(files{"proc/self/cgroup": memberships, "proc/self/mountinfo": mounts, "cpu/cpu.max": quota})
		if cores, limited := proc.cpuQuota(); limited && cores < 1 {
			t.Errorf("a quota of %d cores", cores)
		}
	})
}
