//go:build !linux

package filewatch

import "io/fs"

func changeTime(fs.FileInfo) int64 { return 0 }
