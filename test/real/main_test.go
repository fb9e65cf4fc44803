//go:build real

// Package real_test puts the stock clients and servers of other ecosystems on either side of the real binary.
package real_test

import (
	"testing"

	"github.com/certshift/certshift/internal/pki"
	"github.com/certshift/certshift/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// rotateAll rotates the certificate that the listeners share, and waits for each of them.
func rotateAll(p *harness.Proxy) {
	serial := pki.Serial(p.Rotate().Leaf())
	for _, l := range p.Config.Listeners {
		p.WaitLog("Certificate rotated", "serial", serial, "listener", l.Name)
	}
}
