// Package usage reads from Linux what a process and its children consume.
package usage

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Processes is a set of process ids.
type Processes []int

// Family returns a process and, after it, its children.
func Family(pid int) (Processes, error) {
	stats, err := filepath.Glob("/proc/[0-9]*/stat")
	family := Processes{pid}
	for _, path := range stats {
		data, _ := os.ReadFile(path) // A stranger may end meanwhile.
		// The state and the parent follow the name, which may itself hold brackets.
		fields := strings.Fields(string(data[strings.LastIndexByte(string(data), ')')+1:]))
		if len(fields) > 1 && fields[0] != "Z" && fields[1] == strconv.Itoa(pid) {
			child, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			family = append(family, child)
		}
	}
	return family, err
}

// CPU returns the user and system time of all threads so far. It is the scheduler's count in nanoseconds, not ticks.
func (ps Processes) CPU() (sum time.Duration, err error) {
	for _, pid := range ps {
		const schedulerClock = 2 // as in clock_getcpuclockid(3)
		var used unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used); err != nil {
			return 0, fmt.Errorf("read the CPU clock of process %d: %w", pid, err)
		}
		sum += time.Duration(used.Nano())
	}
	return sum, nil
}

// AnonymousMiB returns the resident memory that no file backs. A page shared through fork counts once.
func (ps Processes) AnonymousMiB() (sum float64, err error) {
	for _, pid := range ps {
		data, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		if err != nil {
			return 0, err
		}
		_, rest, _ := strings.Cut(string(data), "Pss_Anon:")
		var kib float64
		if _, err := fmt.Sscan(rest, &kib); err != nil {
			return 0, fmt.Errorf("read Pss_Anon of process %d: %w", pid, err)
		}
		sum += kib / 1024
	}
	return sum, nil
}

// Descriptors returns the number of open files and sockets.
func (ps Processes) Descriptors() (sum int, err error) {
	for _, pid := range ps {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		if err != nil {
			return 0, err
		}
		sum += len(open)
	}
	return sum, nil
}
