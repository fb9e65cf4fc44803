//go:build real

package real_test

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/certshift/certshift/test/internal/harness"
)

// command prepares a program that cannot outlive the tests. It gets none of the machine's proxy and CA settings,
// which some clients prefer to their arguments.
func command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return strings.HasSuffix(name, "_PROXY") || strings.HasSuffix(name, "_CA_BUNDLE") || name == "JAVA_TOOL_OPTIONS"
	})
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// start runs a tool until the test ends, and passes each line that it prints to onLine. The channel closes if it exits.
func start(t *testing.T, onLine func(string), tool string, args ...string) (stdin io.Writer, exited <-chan struct{}) {
	t.Helper()
	cmd := command(t.Context(), harness.Tool(t, tool), args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	harness.Check(t, err)
	stdout, err := cmd.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, cmd.Start())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			onLine(lines.Text())
		}
		if err := cmd.Wait(); t.Context().Err() == nil {
			t.Errorf("%s exited early: %v\n%s", cmd, err, &stderr)
		}
	}()
	t.Cleanup(func() { <-done })
	return stdin, done
}
