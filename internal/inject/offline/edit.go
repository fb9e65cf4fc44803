package offline

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"github.com/certshift/certshift/internal/inject"
)

const jsonIndent = "    "

// patched returns the document's new text. The patched JSON is the truth: the edit that keeps comments and order is
// used only if it means the same, which an edit inside an anchor or alias does not.
func (d *document) patched() ([]byte, error) {
	if len(d.patch) == 0 {
		return d.text, nil
	}
	want, err := apply(d.json, d.patch)
	if err != nil {
		return nil, err
	}
	if d.isJSON {
		var out bytes.Buffer
		err := json.Indent(&out, want, "", jsonIndent)
		return out.Bytes(), err
	}
	if text, ok := editYAML(d.text, d.patch); ok && sameMeaning(text, want) {
		return text, nil
	}
	return yaml.JSONToYAML(want)
}

func apply(object json.RawMessage, ops []inject.Op) (json.RawMessage, error) {
	encoded, err := json.Marshal(ops)
	if err != nil {
		return nil, err
	}
	patch, err := jsonpatch.DecodePatch(encoded)
	if err != nil {
		return nil, err
	}
	return patch.Apply(object)
}

func sameMeaning(a, b []byte) bool {
	canonicalA, errA := yaml.YAMLToJSON(a)
	canonicalB, errB := yaml.YAMLToJSON(b)
	return errA == nil && errB == nil && bytes.Equal(canonicalA, canonicalB)
}

func editYAML(text []byte, ops []inject.Op) ([]byte, bool) {
	var root yamlv3.Node
	if yamlv3.Unmarshal(text, &root) != nil || len(root.Content) != 1 {
		return nil, false
	}
	for _, op := range ops {
		if !edit(root.Content[0], strings.Split(op.Path, "/")[1:], op) {
			return nil, false
		}
	}
	var out bytes.Buffer
	encoder := yamlv3.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	ok := encoder.Encode(&root) == nil && encoder.Close() == nil
	return out.Bytes(), ok
}

// edit applies one step at path, below node.
func edit(node *yamlv3.Node, path []string, op inject.Op) bool {
	key := strings.ReplaceAll(path[0], "~1", "/")
	at := find(node, key)
	if len(path) > 1 {
		return at >= 0 && at < len(node.Content) && edit(node.Content[at], path[1:], op)
	}
	if op.Op == "remove" {
		if at < 0 || node.Kind != yamlv3.MappingNode {
			return false
		}
		node.Content = slices.Delete(node.Content, at-1, at+1)
		return true
	}
	value, ok := toNode(op.Value)
	switch {
	case !ok:
		return false
	case node.Kind == yamlv3.SequenceNode && at >= 0:
		node.Content = slices.Insert(node.Content, at, value)
	case node.Kind != yamlv3.MappingNode:
		return false
	case at >= 0:
		value.LineComment = node.Content[at].LineComment
		node.Content[at] = value
	default:
		node.Content = append(node.Content, &yamlv3.Node{Kind: yamlv3.ScalarNode, Value: key}, value)
	}
	return true
}

// find returns the index in node.Content of a key's value or of a place in a list, or -1.
func find(node *yamlv3.Node, key string) int {
	if node.Kind == yamlv3.SequenceNode {
		if index, err := strconv.Atoi(key); err == nil && index <= len(node.Content) {
			return index
		}
	}
	for i := 0; node.Kind == yamlv3.MappingNode && i < len(node.Content); i += 2 {
		if node.Content[i].Value == key {
			return i + 1
		}
	}
	return -1
}

func toNode(value json.RawMessage) (*yamlv3.Node, bool) {
	// Through Kubernetes' own writer, which knows the words that its reader takes for booleans.
	text, err := yaml.JSONToYAML(value)
	var root yamlv3.Node
	if err != nil || yamlv3.Unmarshal(text, &root) != nil || len(root.Content) != 1 {
		return nil, false
	}
	return root.Content[0], true
}
