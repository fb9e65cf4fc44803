package filewatch

import (
	"encoding/binary"
	"hash/fnv"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	maxLinks   = 40 // as in Linux
	maxEntries = 4096
)

// step is a place where a change can alter what a path leads to: one name in a folder or, with no name, anything
// about the file or folder itself.
type step struct{ path, name string }

// resolve follows an absolute path as the kernel does. It returns a step for each link on the way and for the last
// name reached, and the path without links, which is "" if nothing is there.
func resolve(path string) (steps []step, target string) {
	at, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		name := rest[0]
		rest = rest[1:]
		next := filepath.Join(at, name)
		if name == "" || name == "." || name == ".." {
			at = next
			continue
		}
		info, err := os.Lstat(next)
		if err != nil {
			return append(steps, step{at, name}), ""
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			if len(rest) > 0 && !info.IsDir() {
				return append(steps, step{at, name}), ""
			}
			at = next
			continue
		}
		steps = append(steps, step{at, name})
		to, err := os.Readlink(next)
		if links++; err != nil || links > maxLinks {
			return steps, ""
		}
		if filepath.IsAbs(to) {
			at = "/"
		}
		rest = append(strings.Split(to, "/"), rest...)
	}
	return steps, at
}

// plan returns the steps to watch for some files and folders, each with whether inotify is of no use without it.
func plan(paths []string) map[step]bool {
	all := map[step]bool{}
	var add func(path string, descend bool)
	add = func(path string, descend bool) {
		steps, target := resolve(path)
		for _, s := range steps {
			all[s] = true
		}
		if target == "" {
			return
		}
		info, err := os.Stat(target)
		switch {
		case err == nil && info.IsDir():
			if !descend {
				return
			}
			for _, entry := range entries(target) {
				if entry.Type()&fs.ModeSymlink != 0 {
					add(filepath.Join(target, entry.Name()), false)
				}
			}
		default:
			all[step{filepath.Dir(target), filepath.Base(target)}] = true
		}
		// A file's folder hears nothing of writes through a bind mount or a hard link.
		all[step{path: target}] = err == nil && info.IsDir()
	}
	for _, path := range paths {
		add(path, true)
	}
	// When a folder is deleted and made again, fsnotify can drop its last events. Those of its parent still come.
	for _, s := range slices.Collect(maps.Keys(all)) {
		if parent := (step{filepath.Dir(s.path), filepath.Base(s.path)}); all[s] && !all[parent] {
			all[parent] = false
		}
	}
	return all
}

func entries(dir string) []fs.DirEntry {
	list, _ := os.ReadDir(dir)
	return list[:min(len(list), maxEntries)]
}

// identity tells files apart, whatever their path.
type identity struct{ device, inode uint64 }

func identify(info fs.FileInfo) identity {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return identity{uint64(stat.Dev), stat.Ino} //nolint:unconvert // The type of Dev varies by platform.
	}
	return identity{}
}

// fingerprint sums up what the poll can see of some files and folders without reading them.
func fingerprint(paths []string) uint64 {
	sum := fnv.New64a()
	add := func(path string) (isDir bool) {
		record := []byte(path)
		info, err := os.Stat(path)
		if err != nil {
			_, _ = sum.Write(append(record, err.Error()...))
			return false
		}
		id := identify(info)
		for _, n := range []uint64{id.device, id.inode, uint64(info.Size()), uint64(info.Mode()), uint64(info.ModTime().UnixNano()), uint64(changeTime(info))} {
			record = binary.LittleEndian.AppendUint64(record, n)
		}
		_, _ = sum.Write(record)
		return info.IsDir()
	}
	for _, path := range paths {
		if add(path) {
			for _, entry := range entries(path) {
				if !entry.IsDir() {
					add(path + "/" + entry.Name())
				}
			}
		}
	}
	return sum.Sum64()
}
