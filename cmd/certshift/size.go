package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/certshift/certshift/internal/memlimit"
)

// memoryFlag sets proxy.Options.MemoryLimit from a size as Kubernetes writes it.
type memoryFlag struct{ limit *int64 }

func (f memoryFlag) Type() string { return "size" }

func (f memoryFlag) String() string { return strconv.FormatInt(max(*f.limit, 0), 10) }

func (f memoryFlag) Set(text string) error {
	size, err := resource.ParseQuantity(strings.TrimSuffix(strings.TrimSpace(text), "B"))
	switch {
	case err != nil:
		return errors.New("write a size such as 256Mi or 1G, or 0 for no limit")
	case size.IsZero():
		*f.limit = -1
	case size.CmpInt64(int64(memlimit.Least)) < 0 || size.CmpInt64(1<<50) > 0:
		return fmt.Errorf("write a size from %dMi to 1Pi, or 0 for no limit", memlimit.Least>>20)
	default:
		*f.limit = size.Value()
	}
	return nil
}
