// Package memlimit finds how much memory certshift and its Envoy may take together, and what follows from that.
package memlimit

import (
	"fmt"
	"time"
)

// Limit is a number of bytes. Zero is no limit.
type Limit int64

const (
	// Least is the smallest limit that leaves Envoy room to work in.
	Least Limit = 64 << 20
	// reserve is for the Go process, and for what Envoy holds outside its heap.
	reserve Limit = 32 << 20

	smallestBuffer, largestBuffer = 32 << 10, 128 << 10
	// buffersPerHop is what a connection with a stalled reader takes in Envoy and the kernel, counted in buffers.
	buffersPerHop = 8

	mostConnections = 20_000
)

func (l Limit) String() string { return fmt.Sprintf("%d MiB", l>>20) }

// Heap returns a share, in percent, of what is left for Envoy's heap.
func (l Limit) Heap(percent int) int64 { return int64(l-reserve) / 100 * int64(percent) }

// BufferBytes returns how much is held for a reader that stalls, before the sender is made to wait.
// It grows only once the limit has room for the most connections.
func (l Limit) BufferBytes() uint32 {
	if l == 0 {
		return largestBuffer
	}
	return uint32(min(max((l-reserve)/mostConnections/buffersPerHop, smallestBuffer), largestBuffer))
}

// MaxConnections returns the default maxConnections of a listener whose bytes pass Envoy so many times. Envoy cannot
// shed every connection whose reader has stalled, and all may stall at once, so only their number can bound them.
func (l Limit) MaxConnections(hops int) int {
	if l == 0 {
		return mostConnections
	}
	return int(min((l-reserve)/Limit(hops*buffersPerHop*smallestBuffer), mostConnections))
}

// CheckEvery returns how often the heap must be looked at, for what arrives meanwhile to fit in the rest.
func (l Limit) CheckEvery() time.Duration {
	const perMillisecond = 4 << 20
	return time.Duration(min(max(l/perMillisecond, 25), 1000)) * time.Millisecond
}
