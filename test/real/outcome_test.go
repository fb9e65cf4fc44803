//go:build real

package real_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"syscall"
)

// outcome is all that a client got from a call.
type outcome struct {
	status int
	bytes  int64
	sha256 [sha256.Size]byte
	err    string
}

func (o outcome) String() string {
	return fmt.Sprintf("status %d, %d bytes, hash %.4x, error %q", o.status, o.bytes, o.sha256, o.err)
}

func whole(status int, body []byte) outcome {
	return outcome{status: status, bytes: int64(len(body)), sha256: sha256.Sum256(body)}
}

// receipt is the server's reply to an upload.
func receipt(method string, body io.Reader) []byte {
	hash := sha256.New()
	n, err := io.Copy(hash, body)
	return fmt.Appendf(nil, "%s of %d bytes, hash %x, error %v", method, n, hash.Sum(nil), err)
}

func receiptFor(method string, body []byte) []byte { return receipt(method, bytes.NewReader(body)) }

// observe runs a call that writes the response's body to a named pipe at path, so that the test sets the pace at which
// any client reads. pace runs after each read, with the number of bytes so far.
func observe(path string, pace func(read int64), call func() answer) (o outcome) {
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return outcome{err: err.Error()}
	}
	// The pipe would read as ended until the client opens it, but for a writer of the test's own.
	writer, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return outcome{err: err.Error()}
	}
	defer writer.Close()
	reader, err := os.Open(path)
	if err != nil {
		return outcome{err: err.Error()}
	}
	defer reader.Close()

	answered := make(chan answer, 1)
	go func() {
		a := call()
		writer.Close()
		if a.err != "" {
			reader.Close() // A client that hangs keeps its end open.
		}
		answered <- a
	}()
	hash, buffer := sha256.New(), make([]byte, 1<<16)
	for {
		n, err := reader.Read(buffer)
		if err != nil {
			break
		}
		hash.Write(buffer[:n])
		o.bytes += int64(n)
		pace(o.bytes)
	}
	a := <-answered
	o.status, o.err, o.sha256 = a.status, a.err, [sha256.Size]byte(hash.Sum(nil))
	return o
}
