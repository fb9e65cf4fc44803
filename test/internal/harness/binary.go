package harness

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/certshift/certshift/test/internal/traffic"
)

const raceReport = "WARNING: DATA RACE"

var built struct {
	once sync.Once
	dir  string
	err  error
}

// Binary returns $CERTSHIFT_BINARY, or else builds certshift, once, with the race detector if the tests have it.
func Binary(t T) string {
	t.Helper()
	if path := os.Getenv("CERTSHIFT_BINARY"); path != "" {
		return path
	}
	built.once.Do(func() {
		if built.dir, built.err = os.MkdirTemp("", "certshift-binary"); built.err != nil {
			return
		}
		info, _ := debug.ReadBuildInfo()
		race := info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
		// Leaving out the debug tables halves the time to link, and stack traces do not need them.
		build := exec.Command("go", "build", fmt.Sprint("-race=", race), "-ldflags=-w", "-o", built.dir, "github.com/certshift/certshift/cmd/certshift")
		if output, err := build.CombinedOutput(); err != nil {
			built.err = fmt.Errorf("build certshift: %w\n%s", err, output)
		}
	})
	Check(t, built.err)
	return filepath.Join(built.dir, "certshift")
}

// RemoveBinary removes what Binary built. Main calls it.
func RemoveBinary() { os.RemoveAll(built.dir) }

// Tool returns the path of a program: $CERTSHIFT_NAME, else the one in .tools/bin, else the one on PATH.
func Tool(t T, name string) string {
	t.Helper()
	if path := os.Getenv("CERTSHIFT_" + strings.ToUpper(name)); path != "" {
		return path
	}
	dir, err := os.Getwd()
	Check(t, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if path, err := exec.LookPath(filepath.Join(dir, ".tools", "bin", name)); err == nil {
			return path
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("this test needs %s: run `make tools`", name)
	}
	return path
}

// Result is how a command ended.
type Result struct {
	Code           int
	Stdout, Stderr string
}

func (r Result) String() string { return fmt.Sprintf("exit %d\n%s%s", r.Code, r.Stdout, r.Stderr) }

// Run runs a program to its end, with additions to the environment.
func Run(t T, env []string, program string, args ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), traffic.Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = environment(env), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil || strings.Contains(stderr.String(), raceReport) {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return Result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// environment keeps a CI pod's own cluster away from the program, and spares it the race detector's pause at exit.
func environment(additions []string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "KUBE") || strings.HasPrefix(entry, "CERTSHIFT_")
	})
	return slices.Concat(env, []string{"GORACE=atexit_sleep_ms=0"}, additions)
}
