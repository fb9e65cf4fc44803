//go:build real

package real_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// driver is a running program of clients/, which wraps one stock client. It reads commands, one to a line:
//
//	ID METHOD URL UPLOAD OUTPUT   start a call; UPLOAD is a file or "-", and the response's body goes to the file OUTPUT
//	reset                         use new connections from here on
//
// When a call has ended it prints "ID STATUS SERIAL", or "ID 0 - ERROR".
type driver struct {
	stdin  io.Writer
	exited <-chan struct{}

	mu    sync.Mutex
	calls []chan answer
}

func startDriver(t *testing.T, tool string, args ...string) *driver {
	t.Helper()
	d := &driver{}
	d.stdin, d.exited = start(t, func(line string) {
		var id int
		var a answer
		if _, err := fmt.Sscan(line, &id, &a.status, &a.serial); err != nil {
			t.Errorf("%s printed %q: %v", tool, line, err)
			return
		}
		if a.status == 0 {
			a.err = strings.TrimPrefix(line, strconv.Itoa(id)+" 0 - ")
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.calls[id] <- a
	}, tool, args...)
	return d
}

// call makes a request on the connections that the client has. Several may run at once.
func (d *driver) call(ctx context.Context, r request) answer {
	answered := make(chan answer, 1)
	d.mu.Lock()
	fmt.Fprintln(d.stdin, len(d.calls), r.method, r.url, cmp.Or(r.upload, "-"), r.output)
	d.calls = append(d.calls, answered)
	d.mu.Unlock()
	select {
	case a := <-answered:
		return a
	case <-d.exited:
		return answer{err: "the client has exited"}
	case <-ctx.Done():
		return answer{err: "the call hangs"}
	}
}

func (d *driver) session(ctx context.Context, requests ...request) (last answer) {
	fmt.Fprintln(d.stdin, "reset")
	for _, r := range requests {
		if last = d.call(ctx, r); last.err != "" {
			break
		}
	}
	return last
}
