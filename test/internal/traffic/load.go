package traffic

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	senderHeader   = "Load-Sender"
	sequenceHeader = "Load-Sequence"
	errorsKept     = 5
)

// sender is the upstream's record of one worker. A worker numbers its requests and sends one at a time, so a number
// that does not rise is a repeat, and the record stays small however long the load runs.
type sender struct{ last, repeats int }

func (u *Upstream) countRepeats(name, sequence string) int {
	s := u.senders[name]
	if s == nil {
		s = new(sender)
		u.senders[name] = s
	}
	if n, _ := strconv.Atoi(sequence); n > s.last {
		s.last = n
	} else {
		s.repeats++
	}
	return s.repeats
}

// DefaultPause keeps a load light enough for many tests to run at once.
const DefaultPause = 20 * time.Millisecond

// LoadOptions describe a Load. Zero values take the defaults.
type LoadOptions struct {
	Protocol Protocol      // HTTP1
	Workers  int           // 2; they share one pool of connections
	Pause    time.Duration // between a worker's requests: DefaultPause
	Limit    time.Duration // after which it stops by itself, and counts that as a failure: 15 minutes
	Path     string        // /validate
	Header   http.Header
	Fresh    bool               // a new connection for each request
	Check    func(*Reply) error // a further demand on each good reply; called concurrently
}

// Counts is what a Load has seen so far.
type Counts struct {
	Requests, Failed, Repeated, Connections int
	Errors                                  []error // the first few
}

// Err returns an error unless requests were made, and each was answered and reached the upstream once.
func (c Counts) Err() error {
	if c.Requests > 0 && c.Failed == 0 && c.Repeated == 0 {
		return nil
	}
	return errors.Join(append([]error{fmt.Errorf("of %d requests, %d failed and %d were repeated", c.Requests, c.Failed, c.Repeated)}, c.Errors...)...)
}

// Load is a steady flow of POSTs to an Upstream. Like the API server calling a webhook, it sends a request again only
// when the protocol guarantees that the server did not take it.
type Load struct {
	options   LoadOptions
	url       string
	transport *http.Transport
	stop      context.CancelFunc
	workers   sync.WaitGroup

	mu     sync.Mutex
	counts Counts
}

// StartLoad starts a Load on a target.
func StartLoad(target Target, options LoadOptions) *Load {
	options.Pause = cmp.Or(options.Pause, DefaultPause)
	ctx, stop := context.WithTimeout(context.Background(), cmp.Or(options.Limit, 15*time.Minute))
	l := &Load{options: options, url: target.URL(cmp.Or(options.Path, "/validate")), transport: target.Transport(options.Protocol), stop: stop}
	l.transport.DisableKeepAlives = options.Fresh
	l.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		l.update(func(c *Counts) { c.Connections++ })
		return target.DialRaw(ctx)
	}
	for range cmp.Or(options.Workers, 2) {
		l.workers.Go(func() { l.work(ctx) })
	}
	return l
}

// Counts returns the counts so far.
func (l *Load) Counts() Counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts
}

// Stop lets the requests in flight end, and returns the final counts. It may be called again.
func (l *Load) Stop() Counts {
	l.stop()
	l.workers.Wait()
	l.transport.CloseIdleConnections()
	return l.Counts()
}

func (l *Load) update(change func(*Counts)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.counts)
}

func (c *Counts) fail(err error) {
	c.Failed++
	if len(c.Errors) < errorsKept {
		c.Errors = append(c.Errors, fmt.Errorf("%s: %w", time.Now().Format("15:04:05.000"), err))
	}
}

func (l *Load) work(ctx context.Context) {
	header := http.Header{senderHeader: {rand.Text()}}
	for name, values := range l.options.Header {
		header[name] = values
	}
	known := 0
	for sequence := 1; ctx.Err() == nil; sequence++ {
		header.Set(sequenceHeader, strconv.Itoa(sequence))
		repeats, err := l.post(header)
		l.update(func(c *Counts) {
			c.Requests++
			c.Repeated += max(repeats-known, 0)
			if err != nil {
				c.fail(err)
			}
		})
		known = max(known, repeats)
		select {
		case <-ctx.Done():
		case <-time.After(l.options.Pause):
		}
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		l.update(func(c *Counts) { c.fail(errors.New("the load reached its time limit")) })
	}
}

func (l *Load) post(header http.Header) (repeats int, err error) {
	body := randomBytes(512)
	reply, err := roundTrip(l.transport, http.MethodPost, l.url, header, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	repeats, _ = strconv.Atoi(reply.Header.Get(seenRepeats))
	switch {
	case reply.StatusCode != http.StatusOK:
		err = fmt.Errorf("%s %s: %.200q", reply.Proto, reply.Status, reply.Content)
	case !bytes.Equal(reply.Content, body):
		err = errors.New("the body came back altered")
	case l.options.Check != nil:
		err = l.options.Check(reply)
	}
	return repeats, err
}

func randomBytes(n int) []byte {
	data := make([]byte, n)
	rand.Read(data)
	return data
}
