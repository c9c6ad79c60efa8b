package host

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// procFS reads Linux's /proc and cgroup files below a root. A file that is missing or
// holds no number ("max", "unlimited") sets no limit.
type procFS struct{ root fs.FS }

func (p procFS) residentMemory() (Resident, bool) {
	status := p.read("/proc/self/status")
	current, ok := number(status, "VmRSS:")
	peak, _ := number(status, "VmHWM:")
	return Resident{Current: current << 10, Peak: peak << 10}, ok
}

func (p procFS) availableMemory() (least Memory, known bool) {
	bound := func(bytes int64, limit Limit) {
		if !known || bytes < least.Bytes {
			least, known = Memory{max(bytes, 0), limit}, true
		}
	}
	if available, ok := number(p.read("/proc/meminfo"), "MemAvailable:"); ok {
		bound(available<<10, SystemLimit)
	}
	for _, group := range p.cgroups("memory") {
		for _, room := range p.cgroupRooms(group) {
			bound(room, CgroupLimit)
		}
	}
	if limit, ok := number(p.read("/proc/self/limits"), "Max address space"); ok {
		mapped, _ := number(p.read("/proc/self/status"), "VmSize:")
		bound(limit-mapped<<10, AddressSpaceLimit)
	}
	return least, known
}

// cgroupRooms returns each of a group's memory limits, less the usage that the kernel cannot reclaim.
func (p procFS) cgroupRooms(group string) (rooms []int64) {
	const unlimited = 1 << 62 // version 1 has no word for it, just a huge number
	for _, version := range []struct{ limit, usage, statPrefix string }{
		{"memory.max", "memory.current", ""},
		{"memory.high", "memory.current", ""}, // past it, the group is throttled to a crawl
		{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
	} {
		limit, ok := number(p.read(group, version.limit), "")
		if !ok || limit >= unlimited {
			continue
		}
		usage, _ := number(p.read(group, version.usage), "")
		stat := p.read(group, "memory.stat")
		active, _ := number(stat, version.statPrefix+"active_file ")
		inactive, _ := number(stat, version.statPrefix+"inactive_file ")
		rooms = append(rooms, limit-max(usage-active-inactive, 0))
	}
	return rooms
}

// cpuQuota returns the tightest quota on this process, rounded up to whole cores.
func (p procFS) cpuQuota() (cores int, limited bool) {
	for _, group := range p.cgroups("cpu") {
		quotaText, periodText, isVersion2 := strings.Cut(p.read(group, "cpu.max"), " ")
		if !isVersion2 {
			quotaText, periodText = p.read(group, "cpu.cfs_quota_us"), p.read(group, "cpu.cfs_period_us")
		}
		quota, _ := number(quotaText, "")
		period, _ := number(periodText, "")
		if quota <= 0 || period <= 0 {
			continue
		}
		if share := int((quota-1)/period + 1); !limited || share < cores {
			cores, limited = share, true
		}
	}
	return cores, limited
}

// cgroups returns the folders of the groups that can limit this process through a
// controller: its own and their visible ancestors, in both versions of the hierarchy.
func (p procFS) cgroups(controller string) []string {
	var folders []string
	memberships := p.read("/proc/self/cgroup")
	for line := range strings.Lines(p.read("/proc/self/mountinfo")) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 3 {
			continue
		}
		hierarchy := "" // which is version 2's name
		if system[0] == "cgroup" && listed(system[2], controller) {
			hierarchy = controller
		} else if system[0] != "cgroup2" {
			continue
		}
		group := membership(memberships, hierarchy)
		// A container mounts a subtree, whose top then stands for any group it cannot see.
		subtree, mountPoint := unescape(mount[3]), unescape(mount[4])
		below, visible := strings.CutPrefix(group+"/", strings.TrimSuffix(subtree, "/")+"/")
		if !visible || strings.HasPrefix(below, "../") {
			below = ""
		}
		for below = path.Clean("/" + below); below != "/"; below = path.Dir(below) {
			folders = append(folders, path.Join(mountPoint, below))
		}
		folders = append(folders, mountPoint)
	}
	return folders
}

// membership finds a controller's group in /proc/self/cgroup. Version 2's is named "".
func membership(memberships, controller string) string {
	for line := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) == 3 && listed(fields[1], controller) {
			return fields[2]
		}
	}
	return ""
}

func listed(list, item string) bool { return slices.Contains(strings.Split(list, ","), item) }

// unescape undoes the octal escapes of paths in mountinfo.
func unescape(name string) string {
	return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(name)
}

func (p procFS) read(elements ...string) string {
	data, _ := fs.ReadFile(p.root, strings.TrimPrefix(path.Join(elements...), "/"))
	return string(data)
}

// number returns the integer after key on the first line that starts with it.
func number(text, key string) (int64, bool) {
	for line := range strings.Lines(text) {
		rest, found := strings.CutPrefix(line, key)
		if fields := strings.Fields(rest); found && len(fields) > 0 {
			value, err := strconv.ParseInt(fields[0], 10, 64)
			return value, err == nil
		}
	}
	return 0, false
}
