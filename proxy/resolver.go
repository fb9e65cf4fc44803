package proxy

import (
	"cmp"
	"context"
	"hash/maphash"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

const (
	resolveEvery      = 5 * time.Second
	resolveRetryEvery = time.Second
)

// resolver has the last addresses that a host was known by. They outlast a failure of DNS.
type resolver struct {
	seed maphash.Seed

	mu    sync.Mutex
	ips   []netip.Addr
	fault error
}

func resolve(ctx context.Context, host string, changed func()) *resolver {
	if ip, err := netip.ParseAddr(host); err == nil {
		return &resolver{ips: []netip.Addr{ip}}
	}
	r := &resolver{seed: maphash.MakeSeed(), fault: lackf("the upstream's name %s is being resolved", host)}
	go func() {
		for failing := false; ; {
			ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
			if ctx.Err() != nil {
				return
			}
			if err != nil && !failing {
				klog.FromContext(ctx).Error(err, "Upstream name cannot be resolved", "host", host)
			}
			if r.update(ips, err) {
				changed()
			}
			wait := resolveEvery
			if failing = err != nil; failing {
				wait = resolveRetryEvery
			}
			if !sleep(ctx, wait) {
				return
			}
		}
	}()
	return r
}

// update reports whether addresses would now answer differently.
func (r *resolver) update(ips []netip.Addr, err error) bool {
	for i, ip := range ips {
		ips[i] = ip.Unmap()
	}
	// In one order, or each answer would replace the cluster. It differs between instances, as each dials its first
	// address that answers. IPv4 stays first, which every host can dial.
	slices.SortFunc(ips, func(a, b netip.Addr) int {
		return cmp.Or(cmp.Compare(a.BitLen(), b.BitLen()), cmp.Compare(maphash.Comparable(r.seed, a), maphash.Comparable(r.seed, b)), a.Compare(b))
	})
	ips = slices.Compact(ips)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.fault = lackf("resolve the upstream: %v", err)
		return len(r.ips) == 0
	}
	previous := r.ips
	r.ips = ips
	return !slices.Equal(previous, ips)
}

// addresses may be called on nil, for an upstream that has no host.
func (r *resolver) addresses() ([]netip.Addr, error) {
	if r == nil {
		return nil, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.ips) == 0 {
		return nil, r.fault
	}
	return r.ips, nil
}
