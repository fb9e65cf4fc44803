package main

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestLinesForAStalledReaderAreKeptUpToABoundAndThenCounted(t *testing.T) {
	const lines, length = 3000, 1 << 10
	reader, writer := io.Pipe()
	q := newLogQueue(writer)
	line := func(i int) string { return fmt.Sprintf("%*d\n", length-1, i) }
	var kept strings.Builder
	for i := range lines {
		fmt.Fprint(q, line(i))
		if i < queuedBytes/length {
			kept.WriteString(line(i))
		}
	}
	if got, want := q.dropped.Load(), uint64(lines-queuedBytes/length); got != want {
		t.Errorf("%d lines were dropped, want %d", got, want)
	}
	got := make([]byte, kept.Len())
	if _, err := io.ReadFull(reader, got); err != nil || string(got) != kept.String() {
		t.Errorf("the reader did not get the first lines in order: %v", err)
	}
}
