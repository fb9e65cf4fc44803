package bench

import (
	"fmt"
	"math"
	"strings"

	"github.com/certshift/certshift/test/internal/figures"
)

// medianTable gives each median, with the quartiles around it.
func medianTable(r results, contenders []string) string {
	table := [][]string{append([]string{"Median (quartiles); lower is better"}, contenders...)}
	for _, row := range rows {
		if r[row.name] == nil {
			continue
		}
		line := []string{row.name + ", " + row.unit}
		for _, name := range contenders {
			samples := r[row.name][name]
			cell := figure(median(samples))
			if median(samples) < never {
				cell += fmt.Sprintf(" (%s–%s)", figure(quantile(samples, 0.25)), figure(quantile(samples, 0.75)))
			}
			line = append(line, cell)
		}
		table = append(table, line)
	}
	return figures.Table(table)
}

func targetTable(r results) string {
	table := [][]string{{"Figure", "Compared with", "Ratio", "Target", "Met"}}
	for _, t := range targets {
		if ratio := t.ratio(r); !math.IsNaN(ratio) {
			verdict := "**no**"
			if t.met(r) {
				verdict = "yes"
			}
			table = append(table, []string{t.row, t.versus, fmt.Sprintf("%.2f", ratio), t.bound(), verdict})
		}
	}
	return figures.Table(table)
}

// aheadList names, for each row, the peers whose median is below certshift's.
func aheadList(r results) string {
	var list strings.Builder
	for _, row := range rows {
		var ahead []string
		for _, peer := range peers() {
			if share := median(r[row.name][peer.name]) / median(r[row.name][certshift]); share < 1 {
				ahead = append(ahead, fmt.Sprintf("%s %.0f%%", peer.name, 100*share))
			}
		}
		if len(ahead) > 0 {
			fmt.Fprintf(&list, "- %s: %s\n", row.name, strings.Join(ahead, ", "))
		}
	}
	if list.Len() == 0 {
		return "No peer is ahead.\n"
	}
	return "Where a peer is ahead, with its figure as a share of certshift's:\n\n" + list.String()
}

func summary(r results, contenders []string) string {
	return medianTable(r, contenders) + "\n" + targetTable(r) + "\n" + aheadList(r)
}
