package filewatch

import (
	"io/fs"
	"syscall"
)

// changeTime moves with every write, chmod and chown, even when a tool puts the modification time back.
func changeTime(info fs.FileInfo) int64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ctim.Nano()
	}
	return 0
}
