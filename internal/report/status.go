package report

import (
	"iter"
	"slices"
	"strings"
)

// Holdings yields the certificates that the listener has, by role.
func (l Listener) Holdings() iter.Seq2[Role, *Holding] {
	return func(yield func(Role, *Holding) bool) {
		roles := []Role{Serving, Client, Signer}
		for i, holding := range []*Holding{l.Serving, l.Client, l.Signer} {
			if holding != nil && !yield(roles[i], holding) {
				return
			}
		}
	}
}

// Reasons returns why it is not ready, a line each, with those of its listeners that Problems does not repeat.
func (s Status) Reasons() []string {
	var reasons []string
	for _, problem := range s.Problems {
		reasons = append(reasons, Text(problem))
	}
	for _, l := range s.Listeners {
		for _, problem := range l.Problems {
			if !slices.ContainsFunc(s.Problems, func(p string) bool { return strings.Contains(p, problem) }) {
				reasons = append(reasons, Text("listener "+l.Name+": "+problem))
			}
		}
	}
	return reasons
}
