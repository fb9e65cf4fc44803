package callers

import (
	"crypto/x509"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/certshift/certshift/internal/config"
	"github.com/certshift/certshift/internal/testca"
)

func TestOnlyIntermediatesUnderATrustedCAAreTried(t *testing.T) {
	ca := testca.New("CA")
	upper := ca.Intermediate("upper")
	lower, forged := upper.Intermediate("lower"), testca.New("CA").Intermediate("upper")
	trusted := &trust{cas: []*x509.Certificate{ca.Leaf()}}
	for name, c := range map[string]struct{ sent, want []*x509.Certificate }{
		"in any order":       {[]*x509.Certificate{lower.Leaf(), ca.Leaf(), upper.Leaf()}, []*x509.Certificate{upper.Leaf(), lower.Leaf()}},
		"beside a namesake":  {[]*x509.Certificate{forged.Leaf(), upper.Leaf(), upper.Leaf()}, []*x509.Certificate{upper.Leaf()}},
		"with a gap":         {[]*x509.Certificate{lower.Leaf(), forged.Leaf()}, nil},
		"behind many forged": {append(slices.Repeat([]*x509.Certificate{forged.Leaf()}, mostSignatures), upper.Leaf()), nil},
	} {
		if got := trusted.vouchedFor(c.sent); !slices.Equal(got, c.want) {
			t.Errorf("%s: %d are tried, want %d", name, len(got), len(c.want))
		}
	}
}

func TestAnUntrustedChainIsVerifiedOnceUntilADatePasses(t *testing.T) {
	ca := testca.New("CA", testca.Valid(time.Hour, 3*time.Hour))
	checker := checkerFor(config.ClientAuth{Mode: config.Require}, &source{trusting(ca)}, nil)
	header, now := shown(ca.Issue("early", testca.Valid(-time.Hour, 3*time.Hour)).Leaf()), time.Now()
	var mu sync.Mutex
	var requests sync.WaitGroup
	verifications := map[error]bool{} // Each makes an error of its own.
	for range 200 {
		requests.Go(func() {
			why := checker.judge(header, now).why
			mu.Lock()
			defer mu.Unlock()
			verifications[why] = true
		})
	}
	requests.Wait()
	verifications[checker.judge(header, ca.Leaf().NotBefore.Add(-time.Nanosecond)).why] = true
	if len(verifications) != 1 || verifications[nil] {
		t.Errorf("it was verified %d times, and trusted: %t", len(verifications), verifications[nil])
	}
	if v := checker.judge(header, ca.Leaf().NotBefore); v.result != Verified {
		t.Errorf("once its CA is valid it is %s: %v", v.result, v.why)
	}
}
