package config

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
)

// checkInput reports whether the text was accepted. If so, it must lend no certificate unasked and must survive JSON.
func checkInput(t *testing.T, text string) bool {
	t.Helper()
	c, err := parse(text)
	if err != nil {
		if strings.ContainsFunc(err.Error(), func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
			t.Fatalf("%q gives control characters in %q", text, err)
		}
		return false
	}
	for _, l := range c.Listeners {
		auth, up := l.ClientAuth(), l.Upstream.TLS
		if up != nil && up.Certificate != nil && !up.LendToAnyCaller && l.Address.Socket() == "" && (auth == nil || auth.Mode != Require) {
			t.Fatalf("%q lends a certificate", text)
		}
	}
	encoded, err := json.Marshal(c)
	if err != nil {
		t.Fatal(err)
	}
	again, err := parse(string(bytes.ReplaceAll(encoded, []byte("${"), []byte("$${"))))
	if err != nil {
		t.Fatalf("%q became %s, which is refused: %v", text, encoded, err)
	}
	if diff := cmp.Diff(c, again); diff != "" {
		t.Fatalf("%q changes on its way through JSON: %s", text, diff)
	}
	return true
}

func FuzzParse(f *testing.F) {
	f.Add(full(f))
	for text := range refusals() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) { checkInput(t, text) })
}

func TestSeededMutations(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	tokens := regexp.MustCompile(`(?s)[\w./-]+|.`).FindAllString(full(t), -1)
	extra := append([]string{"", "~", "&a ", "*a", "<<: ", "${", "$$", `"\e"`, "\t", "!x ", "[]", "{}", "\n---\n", "\xff"}, tokens...)
	accepted := 0
	for range 400 {
		mutant := slices.Clone(tokens)
		for range 1 + random.IntN(2) {
			mutant[random.IntN(len(mutant))] = extra[random.IntN(len(extra))]
		}
		if checkInput(t, strings.Join(mutant, "")) {
			accepted++
		}
	}
	if accepted < 15 {
		t.Errorf("only %d mutants were valid, which leaves the round trip untested", accepted)
	}
}
