package xds

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/certshift/certshift/internal/model"
)

// Linux's numbers, whatever system this is built on.
const (
	levelSocket, receiveBuffer = 1, 8  // SOL_SOCKET, SO_RCVBUF
	levelTCP, unsentBytes      = 6, 25 // IPPROTO_TCP, TCP_NOTSENT_LOWAT
)

// boundSending keeps a TCP socket, under a memory limit, from holding megabytes for a reader that stalls.
// A cgroup counts them, and Envoy does not.
func boundSending(l *model.Listener) []*corev3.SocketOption {
	if l.Memory == 0 {
		return nil
	}
	return []*corev3.SocketOption{socketOption(levelTCP, unsentBytes, l.Memory.BufferBytes())}
}

// upstreamSocket bounds what is received too, but only on loopback: over a distance that would slow it down.
// An upgraded stream may send as much as the kernel takes, since Envoy drops what it holds when the client closes.
func upstreamSocket(l *model.Listener, kind model.Kind) *corev3.BindConfig {
	var options []*corev3.SocketOption
	if kind != model.Upgrade {
		options = boundSending(l)
	}
	if l.Memory > 0 && l.Config.Upstream.Address.Local() {
		options = append(options, socketOption(levelSocket, receiveBuffer, l.Memory.BufferBytes()))
	}
	if len(options) == 0 {
		return nil
	}
	return &corev3.BindConfig{SocketOptions: options}
}

func socketOption(level, name int64, value uint32) *corev3.SocketOption {
	return &corev3.SocketOption{Level: level, Name: name, Value: &corev3.SocketOption_IntValue{IntValue: int64(value)}}
}
