package blackbox

import (
	"log"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

const failSyscallCommand = "fail-syscall"

// failingSyscall returns a Wrapper under which one system call always fails. Really exhausting inotify would break
// the user's other programs, and a namespace with limits of its own is not open to every user.
func failingSyscall(t *testing.T, number int, errno syscall.Errno) []string {
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	return []string{self, failSyscallCommand, strconv.Itoa(number), strconv.Itoa(int(errno))}
}

// execWithFailingSyscall is that wrapper. Its arguments are the call's number, the error's, and a command.
func execWithFailingSyscall(args []string) {
	number, _ := strconv.ParseUint(args[0], 10, 32)
	errno, _ := strconv.ParseUint(args[1], 10, 16)
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // The call's number is the first word.
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(number), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread() // The filter belongs to the thread that execs.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		log.Fatal(err)
	}
	if _, _, err := syscall.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); err != 0 {
		log.Fatal(err)
	}
	log.Fatal(syscall.Exec(args[2], args[2:], os.Environ()))
}
