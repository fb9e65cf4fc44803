package inject

import (
	"encoding/json"
	"fmt"
	"strings"
)

// Op is one step of a JSON patch. Plans are written as steps, and not found by comparing two pods, because a
// comparison of lists would move the fields that we do not know from one container to another.
type Op struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// set adds a field or replaces it. In a list it inserts.
func set[T any](path string, value T) Op { return Op{Op: "add", Path: path, Value: encode(value)} }

// insert puts items at an index of a list of the given length, which may not exist yet.
func insert[T any](path string, length, index int, items []T) []Op {
	if length == 0 && len(items) > 0 {
		return []Op{set(path, items)}
	}
	var ops []Op
	for i, item := range items {
		ops = append(ops, set(fmt.Sprintf("%s/%d", path, index+i), item))
	}
	return ops
}

func encode[T any](value T) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // only plain data is passed
	}
	return data
}

// RecordWarnings makes the patch leave the warnings on the pod, where `kubectl describe` shows them.
func (p *Plan) RecordWarnings() {
	if text := strings.Join(p.Warnings, "\n"); text != p.pod.Annotations[warningsAnnotation] {
		p.annotations[warningsAnnotation] = text
	}
}

// Patch returns the steps for the object that holds the pod.
func (p *Plan) Patch() []Op {
	var ops []Op
	switch {
	case len(p.annotations) == 0:
	case !p.pod.hasMetadata:
		ops = append(ops, set("/metadata", fields{"annotations": encode(p.annotations)}))
	case len(p.pod.Annotations) == 0:
		ops = append(ops, set("/metadata/annotations", p.annotations))
	default:
		for _, name := range sortedKeys(p.annotations) {
			ops = append(ops, set("/metadata/annotations/"+strings.ReplaceAll(name, "/", "~1"), p.annotations[name]))
		}
	}
	ops = append(ops, p.ops...)
	for i := range ops {
		ops[i].Path = p.pod.Path + ops[i].Path
	}
	return ops
}
