package main

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/certshift/certshift/test/internal/harness"
	"github.com/certshift/certshift/test/internal/traffic"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestDemoRotatesAndLosesNothing(t *testing.T) {
	var out strings.Builder
	demo{t: t, out: &out, rotations: 3}.play()
	if !regexp.MustCompile(`(?s) 3/3 .*Rotations +3\n.*failed +0\n.*cut +0\n.*Nothing was lost`).MatchString(out.String()) {
		t.Errorf("the demo printed:\n%s", &out)
	}
}

func TestDemoFailsIfAnythingWasLost(t *testing.T) {
	for name, counted := range map[string]tally{
		"a failed request":   {load: traffic.Counts{Requests: 9, Failed: 1}},
		"a repeated request": {load: traffic.Counts{Requests: 9, Repeated: 1}},
		"a cut stream":       {load: traffic.Counts{Requests: 9}, cut: errors.New("EOF")},
		"no traffic":         {},
	} {
		var out strings.Builder
		run := &session{problems: &out}
		run.do(func() { harness.Check(run, counted.print(&out)) })
		if !run.failed || strings.Contains(out.String(), "Nothing was lost") {
			t.Errorf("the demo passed with %s:\n%s", name, &out)
		}
	}
}
