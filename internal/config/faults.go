package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A file that is no configuration at all should not flood a log.
const maxFaults = 200

// field is a path such as listeners[0].tls.certificate. The empty one is the whole file.
type field string

func (f field) dot(name string) field {
	if f == "" {
		return field(name)
	}
	return f + "." + field(name)
}

func (f field) index(i int) field { return f + "[" + field(strconv.Itoa(i)) + "]" }

func (f field) parent() field { return f[:max(strings.LastIndexAny(string(f), ".["), 0)] }

type fault struct {
	line    int
	at      field
	message string
}

func (f fault) String() string {
	text := f.message
	if f.at != "" {
		text = string(f.at) + ": " + text
	}
	if f.line > 0 {
		text = fmt.Sprintf("line %d: %s", f.line, text)
	}
	return text
}

// faults gathers everything that is wrong with one configuration.
type faults struct {
	list    []fault
	dropped int
	lines   map[field]int  // every field that was written
	spoiled map[field]bool // written but not decoded: true for the field, false for those above it
}

func (f *faults) written(at field) bool {
	_, ok := f.lines[at]
	return ok
}

// unreadable reports whether the field, or one inside it, was written but could not be decoded.
func (f *faults) unreadable(at field) bool {
	_, ok := f.spoiled[at]
	return ok
}

func (f *faults) spoil(at field) {
	f.spoiled[at] = true
	for at = at.parent(); at != "" && !f.unreadable(at); at = at.parent() {
		f.spoiled[at] = false
	}
}

// add records a fault, unless it only follows from a value that could not be decoded.
func (f *faults) add(at field, format string, args ...any) {
	line := 0
	for up := at; up != ""; up = up.parent() {
		if f.spoiled[up] {
			return
		}
		line = cmp.Or(line, f.lines[up])
	}
	f.addAt(line, at, fmt.Sprintf(format, args...))
}

func (f *faults) addAt(line int, at field, message string) {
	if len(f.list) == maxFaults {
		f.dropped++
		return
	}
	f.list = append(f.list, fault{line, at, message})
}

func (f *faults) err() error {
	switch len(f.list) {
	case 0:
		return nil
	case 1:
		return errors.New(f.list[0].String())
	}
	slices.SortStableFunc(f.list, func(a, b fault) int { return a.line - b.line })
	lines := []string{fmt.Sprintf("%d faults:", len(f.list)+f.dropped)}
	for _, one := range f.list {
		lines = append(lines, one.String())
	}
	if f.dropped > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", f.dropped))
	}
	return errors.New(strings.Join(lines, "\n  "))
}
