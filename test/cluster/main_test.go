//go:build cluster

// Package cluster tests the product's image on a real Kubernetes cluster. `make test-cluster` runs it on that cluster's node.
// A test that changes the node or restarts a daemon is not parallel, and puts things back when it ends.
package cluster

import (
	"fmt"
	"os"
	"testing"

	"github.com/certshift/certshift/test/internal/lab"
)

var cluster *lab.Cluster

func TestMain(m *testing.M) {
	var err error
	if cluster, err = lab.Connect(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}
