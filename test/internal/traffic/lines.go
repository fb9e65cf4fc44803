package traffic

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"net/http"
	"strconv"
	"time"
)

const linesPath = "/stream/lines"

// line is numbered so that a gap shows, and has a checksum so that a change does.
func line(number int, written int64) string {
	text := fmt.Sprintf("%d %d", number, written)
	return fmt.Sprintf("%s %08x\n", text, crc32.ChecksumIEEE([]byte(text)))
}

// serveLines writes a line at once, and then one at each beat or, for a silent stream, at each poke.
func (u *Upstream) serveLines(w http.ResponseWriter, r *http.Request) {
	var ticks <-chan time.Time
	var pokes <-chan struct{}
	if index, err := strconv.Atoi(r.URL.Query().Get("silent")); err == nil {
		u.mu.Lock()
		pokes = u.pokes[index]
		u.mu.Unlock()
	} else {
		ticks = time.Tick(beat)
	}
	for number := 0; ; number++ {
		fmt.Fprint(w, line(number, time.Now().UnixNano()))
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		select {
		case <-ticks:
		case <-pokes:
		case <-r.Context().Done():
			return
		}
	}
}

func (u *Upstream) openLines(target Target, protocol Protocol, silent bool) (flow, error) {
	var f flow
	path := linesPath
	if silent {
		pokes := make(chan struct{}, 1)
		u.mu.Lock()
		path += "?silent=" + strconv.Itoa(len(u.pokes))
		u.pokes = append(u.pokes, pokes)
		u.mu.Unlock()
		f.poke = func() {
			select {
			case pokes <- struct{}{}:
			default:
			}
		}
	}
	request, err := http.NewRequest(http.MethodGet, target.URL(path), nil)
	if err != nil {
		return f, err
	}
	conn, err := target.Connect(protocol)
	if err != nil {
		return f, err
	}
	f.close = func() { conn.Close() }
	defer time.AfterFunc(Patience, f.close).Stop()
	response, err := conn.RoundTrip(request)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("got %s", response.Status)
	}
	if err != nil {
		conn.Close()
		return f, err
	}
	f.next = verifyLines(bufio.NewReader(response.Body))
	return f, nil
}

func verifyLines(lines *bufio.Reader) func() (int, time.Time, error) {
	due := 0
	return func() (int, time.Time, error) {
		got, err := lines.ReadString('\n')
		if err != nil {
			return 0, time.Time{}, err
		}
		var written int64
		if _, err := fmt.Sscan(got, new(int), &written); err != nil || got != line(due, written) {
			return 0, time.Time{}, fmt.Errorf("got %q where line %d was due", got, due)
		}
		due++
		return len(got), time.Unix(0, written), nil
	}
}
