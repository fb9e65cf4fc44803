package proxy

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/certshift/certshift/internal/config"
	"github.com/certshift/certshift/internal/model"
)

// adopt gives each slot the revision that a configuration asks for. It does not touch Envoy.
func (p *proxy) adopt(c *config.Config) {
	p.config.Store(c)
	others, configured := slices.Clone(p.slots), make([]*slot, len(c.Listeners))
	for i := range c.Listeners {
		want := &c.Listeners[i]
		if at := slices.IndexFunc(others, func(s *slot) bool { return s.address == want.Address && s.protocol == want.Protocol }); at >= 0 {
			configured[i] = others[at]
			others = slices.Delete(others, at, at+1)
		} else {
			configured[i] = p.newSlot(want)
		}
		configured[i].retired, configured[i].refusing = false, false
		p.propose(configured[i], want)
	}
	for _, s := range others {
		p.retire(s, c)
	}
	p.setSlots(slices.Concat(configured, others))
}

func (p *proxy) setSlots(slots []*slot) {
	p.slots = slots
	p.slotList.Store(&slots)
}

func (p *proxy) newSlot(l *config.Listener) *slot {
	p.lastSlot++
	s := &slot{id: fmt.Sprintf("l%d", p.lastSlot), address: l.Address, protocol: l.Protocol, nudge: p.nudge}
	s.twin = filepath.Join(p.runDir, s.id+".sock")
	if path := l.Address.Socket(); path != "" {
		// Slots of one address share one listener in Envoy, and so one socket.
		if at := slices.IndexFunc(p.slots, func(other *slot) bool { return other.address == l.Address }); at >= 0 {
			s.socket = p.slots[at].socket
		} else {
			s.socket = newSocket(path, model.Digest([]byte(p.runDir+path)))
		}
	}
	return s
}

// propose makes want the slot's newest revision.
func (p *proxy) propose(s *slot, want *config.Listener) {
	is := func(r *revision) bool { return r != nil && reflect.DeepEqual(r.config, want) }
	if dropped := s.pending; !is(dropped) {
		s.pending = nil
		if !is(s.active) {
			s.lastRevision++
			s.pending = p.newRevision(s, want)
		}
		dropped.release() // Only now, so that the sources which both use stay open.
	}
	if !s.retired {
		s.newest().holdByTrust()
	}
	s.publish()
	s.touch()
}

// retire handles a slot that the configuration no longer has. Its open connections are still served, so they must
// follow the rules of the listener that took its name or address.
func (p *proxy) retire(s *slot, c *config.Config) {
	s.retired = true
	last := s.newest().config
	if s.active != nil {
		last = s.active.config
	}
	at := slices.IndexFunc(c.Listeners, func(l config.Listener) bool { return l.Name == last.Name })
	if at < 0 {
		at = slices.IndexFunc(c.Listeners, func(l config.Listener) bool { return l.Address.Overlaps(s.address) })
	}
	if at >= 0 && s.active != nil {
		if heir := c.Listeners[at]; heir.Protocol == s.protocol {
			heir.Address, heir.ReusePort = last.Address, last.ReusePort
			last = &heir
		} else {
			s.refusing = heir.ClientAuth() != nil && !reflect.DeepEqual(heir.ClientAuth(), last.ClientAuth())
		}
	}
	p.propose(s, last)
}

// standsIn reports whether a retired slot must go on accepting, because the one that replaces it cannot yet.
func (p *proxy) standsIn(s *slot) bool {
	return slices.ContainsFunc(p.slots, func(next *slot) bool {
		return !next.retired && !next.bound && (next.newest().config.Name == s.newest().config.Name || next.address.Overlaps(s.address))
	})
}
