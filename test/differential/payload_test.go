//go:build load

package differential

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"
)

const largest = 20_000_000

// sizes lie on both sides of a TLS record, of the proxy's buffers and windows, and of the kernel's.
func sizes() []int { return []int{0, 1, 16<<10 + 1, 1_000_000, largest} }

var noise = sync.OnceValue(func() []byte {
	data := make([]byte, largest)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It cannot fail.
	return data
})

func payload(size int) []byte { return noise()[:size] }

func whole(size int) string { return fmt.Sprintf("%d bytes", size) }

// drain reads a payload to its end, and says how much of it came and whether it ended well.
func drain(r io.Reader) string {
	buffer, total := make([]byte, 64<<10), 0
	for {
		n, err := r.Read(buffer)
		if !bytes.HasPrefix(noise()[total:], buffer[:n]) {
			return fmt.Sprintf("altered after %d bytes", total)
		}
		switch total += n; {
		case err == io.EOF:
			return whole(total)
		case err != nil:
			return whole(total) + ", then an error"
		}
	}
}

// pausing waits before it reads from r at an offset.
func pausing(r io.Reader, offset int, wait func()) io.Reader {
	return io.MultiReader(io.LimitReader(r, int64(offset)), readerFunc(func([]byte) (int, error) {
		wait()
		return 0, io.EOF
	}), r)
}

func stalled(r io.Reader) io.Reader { return pausing(r, 0, func() { time.Sleep(stall) }) }

// slow reads about a megabyte a second.
func slow(r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		time.Sleep(time.Duration(n) * time.Microsecond)
		return n, err
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// bulk lets a few large transfers run at a time. All at once, they would starve the other tests of the machine.
var bulk = make(chan struct{}, 2)

func inTurn(size int) (done func()) {
	if size < largest {
		return func() {}
	}
	bulk <- struct{}{}
	return func() { <-bulk }
}
