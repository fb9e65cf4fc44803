//go:build real

package real_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

const (
	kB = 1000
	mB = 1000 * kB
	// stall outlasts the 5 s for which Envoy, by default, lets a connection drain.
	stall = 7 * time.Second
)

// scenario is one call: what the client sends, how the server and the reader behave, and what must come of it.
type scenario struct {
	name     string
	method   string
	upload   []byte // nil for no body
	httpOnly bool
	serve    func(*exchange, http.ResponseWriter, *http.Request)
	pace     func(x *exchange, before, read int64) // if set, runs each time that the client has passed on more of the body
	want     outcome
}

// exchange is what the server and the reader of one call share.
type exchange struct {
	middle func() // marks the moment for a rotation, and returns after it
	read   atomic.Int64
}

func scenarios() []scenario {
	data := make([]byte, 20*mB)
	rand.Read(data)
	var all []scenario
	for _, size := range []int{0, 1, 100 * kB, 20 * mB} {
		all = append(all, download(data[:size]), upload(http.MethodPost, data[:size]))
	}
	return append(all, upload("LIST", nil), slowReader(data[:8*mB]), stalledReader(data[:18500*kB]), early413(data[:8*mB]), followed(data[:20*kB]))
}

// send writes at once. A failed write shows in the client's outcome.
func send(w http.ResponseWriter, data []byte) {
	_, _ = w.Write(data)
	_ = http.NewResponseController(w).Flush()
}

func download(body []byte) scenario {
	return scenario{
		name: fmt.Sprintf("download of %d B", len(body)), method: http.MethodGet, want: whole(http.StatusOK, body),
		serve: func(x *exchange, w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			if len(body) > 1 {
				send(w, body[:len(body)/2])
			}
			x.middle()
			send(w, body[len(body)/2:])
		},
	}
}

func upload(method string, body []byte) scenario {
	return scenario{
		name: fmt.Sprintf("%s of %d B", method, len(body)), method: method, upload: body, httpOnly: method != http.MethodPost,
		want: whole(http.StatusOK, receiptFor(method, body)),
		serve: func(x *exchange, w http.ResponseWriter, r *http.Request) {
			half, _ := io.ReadAll(io.LimitReader(r.Body, int64(len(body)/2))) // The receipt shows a short one.
			x.middle()
			send(w, receipt(r.Method, io.MultiReader(bytes.NewReader(half), r.Body)))
		},
	}
}

// paced is a download that only its reader holds back.
func paced(name string, body []byte, pace func(x *exchange, before, read int64)) scenario {
	return scenario{
		name: name, method: http.MethodGet, pace: pace, want: whole(http.StatusOK, body),
		serve: func(_ *exchange, w http.ResponseWriter, _ *http.Request) { send(w, body) },
	}
}

// dawdle takes as long as reading n bytes at 5 MB/s.
func dawdle(n int64) { time.Sleep(time.Duration(n) * time.Second / (5 * mB)) }

func slowReader(body []byte) scenario {
	return paced("slow reader", body, func(x *exchange, before, read int64) {
		dawdle(read - before)
		if read >= int64(len(body)/2) {
			x.middle()
		}
	})
}

// stalledReader stops at the first bytes, and later reads the tail slowly. A proxy that closes once it has written all
// answers the client's next WINDOW_UPDATE with a reset, which drops that tail. curl 7 sends one at 16 MiB.
func stalledReader(body []byte) scenario {
	return paced("stalled reader", body, func(x *exchange, before, read int64) {
		if before == 0 {
			x.middle()
			time.Sleep(stall)
		} else if read > int64(len(body)-6*mB) {
			dawdle(read - before)
		}
	})
}

// early413 answers first and then drains the upload. Without that, a client that writes all before it reads would be
// reset even directly.
func early413(body []byte) scenario {
	const reason = "too large"
	return scenario{
		name: "early 413", method: http.MethodPost, upload: body, httpOnly: true, want: whole(http.StatusRequestEntityTooLarge, []byte(reason)),
		serve: func(x *exchange, w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex() // Both versions of HTTP support it.
			x.middle()
			w.Header().Set("Content-Length", strconv.Itoa(len(reason)))
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			send(w, []byte(reason))
			_, _ = io.Copy(io.Discard, r.Body)
		},
	}
}

// followed sends each piece only once the client has the one before, so it hangs if anything holds data back.
func followed(body []byte) scenario {
	return scenario{
		name: "followed stream", method: http.MethodGet, want: whole(http.StatusOK, body),
		serve: func(x *exchange, w http.ResponseWriter, r *http.Request) {
			for sent := kB; sent <= len(body); sent += kB {
				send(w, body[sent-kB:sent])
				for x.read.Load() < int64(sent) && r.Context().Err() == nil {
					time.Sleep(time.Millisecond)
				}
				if sent >= len(body)/2 {
					x.middle()
				}
			}
		},
	}
}
