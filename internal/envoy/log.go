package envoy

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/certshift/certshift/internal/pki"
)

const (
	logFormat         = `{"level":"%l","part":"%n","text":"%j"}`
	detailVerbosity   = 2
	progressVerbosity = 4
	longestLine       = 64 << 10
)

// lineWriter calls each for every line, cut to a bounded length.
type lineWriter struct {
	each    func(line []byte)
	partial []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	for line := range bytes.Lines(data) {
		w.partial = append(w.partial, line[:min(len(line), longestLine-len(w.partial))]...)
		if line[len(line)-1] == '\n' {
			w.each(bytes.TrimSpace(w.partial))
			w.partial = w.partial[:0]
		}
	}
	return len(data), nil
}

// ownLog passes Envoy's log on.
type ownLog struct {
	logger klog.Logger
	fatal  string // its first critical message
}

func (l *ownLog) line(line []byte) {
	var entry struct{ Level, Part, Text string }
	if json.Unmarshal(line, &entry) != nil {
		entry.Level, entry.Text = "error", string(line)
	}
	text := pki.Redact(strings.TrimSpace(entry.Text))
	fields := []any{"level", entry.Level, "part", entry.Part, "text", text}
	switch {
	case text == "":
	case entry.Level == "info":
		l.logger.V(progressVerbosity).Info("Envoy says", fields...)
	case expected(text):
		l.logger.V(detailVerbosity).Info("Envoy says", fields...)
	case entry.Level == "warning":
		l.logger.Info("Envoy says", fields...)
	default:
		l.logger.Error(nil, "Envoy says", fields...)
	}
	if entry.Level == "critical" && l.fatal == "" {
		l.fatal = text
	}
}

// expected matches what certshift causes on purpose, or reports better itself.
func expected(text string) bool {
	return slices.ContainsFunc([]string{
		" rejected: ", "cannot bind", "failed to bind or apply socket options", "caught ENVOY_SIGTERM", "DeltaAggregatedResources gRPC config stream",
		"allow_custom_methods' is marked as work-in-progress",
	}, func(part string) bool { return strings.Contains(text, part) })
}
