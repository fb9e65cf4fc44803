package harness

import (
	"fmt"
	"net"
	"strings"
	"testing"
)

// recorder keeps the errors that a test would have failed with.
type recorder struct {
	*testing.T
	errors strings.Builder
}

func (r *recorder) Errorf(format string, args ...any) { fmt.Fprintf(&r.errors, format, args...) }

func TestARaceOrACrashInTheBinaryFailsTheTest(t *testing.T) {
	t.Setenv("CERTSHIFT_BINARY", "unused")
	for output, fails := range map[string]bool{"WARNING: DATA RACE": true, "panic: oh no": true, "fatal error: oh no": true, "all is well": false} {
		r := &recorder{T: t}
		p := New(r)
		p.Wrapper = []string{"sh", "-c", `echo "$0" >&2`, output}
		p.Launch()
		p.Wait()
		p.finish()
		if strings.Contains(r.errors.String(), output) != fails {
			t.Errorf("after %q, the test's errors are %q", output, &r.errors)
		}
	}
}

func TestPortSkipsThoseReservedOrInUse(t *testing.T) {
	reserved := Port(t)
	var busy net.Listener
	t.Run("a server that outlives its reservation", func(inner *testing.T) {
		var err error
		busy, err = net.Listen("tcp", Port(inner))
		Check(inner, err)
	})
	defer busy.Close()
	portsTried.Store(0) // As in another process that starts from the same number.
	if next := Port(t); next == reserved || next == busy.Addr().String() {
		t.Errorf("%s was given out twice", next)
	}
}
