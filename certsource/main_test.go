package certsource

import (
	"flag"
	"testing"
)

func TestMain(m *testing.M) {
	// Most of these tests wait for the clock, not for a CPU. The command line can still say otherwise.
	_ = flag.Set("test.parallel", "16")
	m.Run()
}
