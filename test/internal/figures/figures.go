// Package figures writes measurements into the docs.
package figures

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"unicode/utf8"
)

// Table returns a Markdown table whose columns line up in a terminal too. The first line is the heading.
func Table(lines [][]string) string {
	widths := make([]int, len(lines[0]))
	for _, line := range lines {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var out strings.Builder
	for n, line := range lines {
		for i, cell := range line {
			fmt.Fprintf(&out, "| %-*s ", widths[i], cell)
		}
		out.WriteString("|\n")
		if n == 0 {
			for _, width := range widths {
				out.WriteString("|" + strings.Repeat("-", width+2))
			}
			out.WriteString("|\n")
		}
	}
	return out.String()
}

// Rewrite replaces what stands in a file between the lines <!-- NAME --> and <!-- /NAME -->.
func Rewrite(path, name, text string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	begin, end := "<!-- "+name+" -->\n", "<!-- /"+name+" -->"
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s needs a line %s, and after it %s", path, strings.TrimSpace(begin), end)
	}
	return os.WriteFile(path, []byte(before+begin+text+end+after), 0o644)
}

// Machine describes the hardware.
func Machine() string {
	processor := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // Arm has no model name either.
	if model := regexp.MustCompile(`(?m)^model name\s*: (.+)`).FindSubmatch(info); model != nil {
		processor = string(model[1])
	}
	cores := "cores"
	if regexp.MustCompile(`\bhypervisor\b`).Match(info) {
		cores = "virtual cores"
	}
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return fmt.Sprintf("%d %s (%s), Linux %s", runtime.NumCPU(), cores, processor, regexp.MustCompile(`^\d+\.\d+`).Find(release))
}
