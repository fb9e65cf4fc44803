package config

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// Aliases let a small file stand for a huge one, so the work is bounded as well as the size.
	maxSteps      = 300_000
	bytesPerStep  = 64
	maxMergeDepth = 16
)

var errTooManyValues = fmt.Errorf("the file holds more than the limit of %d values, counting each use of an alias; shorten its lists, and keep to the limit of %d listeners", maxSteps, maxListeners)

// Only these may have no value. Elsewhere a template or a commented-out line could switch a check off unnoticed.
var mayBeBlank = []string{"admin", "shutdown", "keepalive", "cipherSuites", "organizations", "dnsNames", "ipAddresses", "addresses"}

// decoder fills the types of this package from a tree, and goes on after a fault in order to report them all.
type decoder struct {
	*faults
	lookupEnv func(string) (string, bool)
	names     map[reflect.Type][]string
	steps     int
	misspelt  []field
}

func decode(root *yaml.Node, lookupEnv func(string) (string, bool)) (*Config, *faults, error) {
	if root.Kind != yaml.MappingNode {
		return nil, nil, errors.New(`this is not a certshift configuration; it must be YAML or JSON with "listeners" at the top level`)
	}
	d := decoder{faults: &faults{lines: map[field]int{}, spoiled: map[field]bool{}}, lookupEnv: lookupEnv, names: map[reflect.Type][]string{}}
	config := new(Config)
	d.object(root, "", reflect.ValueOf(config).Elem())
	if d.steps > maxSteps {
		return nil, nil, errTooManyValues
	}
	for _, at := range d.misspelt {
		if !d.written(at) {
			d.spoil(at)
		}
	}
	return config, d.faults, nil
}

// follow resolves an alias and charges for the node. It reports false once the work is over its limit.
func (d *decoder) follow(n *yaml.Node) (*yaml.Node, bool) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	d.steps += 1 + len(n.Value)/bytesPerStep
	return n, d.steps <= maxSteps
}

func (d *decoder) refuse(at field, format string, args ...any) {
	d.add(at, format, args...)
	d.spoil(at)
}

func (d *decoder) value(n *yaml.Node, at field, out reflect.Value) {
	n, ok := d.follow(n)
	if !ok {
		return
	}
	if out.Kind() == reflect.Pointer {
		out.Set(reflect.New(out.Type().Elem()))
		out = out.Elem()
	}
	want := yaml.ScalarNode
	if out.Kind() == reflect.Struct {
		want = yaml.MappingNode
	} else if out.Kind() == reflect.Slice {
		want = yaml.SequenceNode
	}
	switch {
	case isNull(n):
		if !slices.Contains(mayBeBlank, strings.TrimPrefix(string(at[len(at.parent()):]), ".")) {
			d.refuse(at, "has no value; give it %s (check the indentation below it), or remove it", shape(out.Type()))
		}
	case !slices.Contains([]string{"!!map", "!!seq", "!!str", "!!int", "!!float", "!!bool", "!!timestamp"}, n.ShortTag()):
		d.refuse(at, "has the YAML tag %.20q, which is not supported; write the plain value, or ${VAR}", n.ShortTag())
	case n.Kind != want:
		d.refuse(at, "is %s; it must be %s", kindName(n.Kind), shape(out.Type()))
	case want == yaml.MappingNode:
		d.object(n, at, out)
	case want == yaml.SequenceNode:
		d.entries(n, at, out)
	default:
		if err := setScalar(out, unmask(n.Value), d.lookupEnv); err != nil {
			d.refuse(at, "%v", err)
		}
	}
}

func (d *decoder) entries(n *yaml.Node, at field, out reflect.Value) {
	size := len(n.Content)
	if at == "listeners" && size > maxListeners {
		d.refuse(at, "has %d entries and the limit is %d; split them among several copies of certshift", size, maxListeners)
		return
	}
	for i := 0; i < size && d.steps <= maxSteps; i++ {
		out.Set(reflect.Append(out, reflect.Zero(out.Type().Elem())))
		d.lines[at.index(i)] = n.Content[i].Line
		d.value(n.Content[i], at.index(i), out.Index(i))
	}
}

func (d *decoder) object(n *yaml.Node, at field, out reflect.Value) {
	d.merge(n, at, out, map[string]bool{}, 0)
}

// merge sets the fields of n that are not yet taken, and then those of the mappings that it names with "<<".
func (d *decoder) merge(n *yaml.Node, at field, out reflect.Value, taken map[string]bool, depth int) {
	names := d.names[out.Type()]
	if names == nil {
		names = fieldNames(out.Type())
		d.names[out.Type()] = names
	}
	seen := map[string]int{}
	var merged []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		key, ok := d.follow(pair[0])
		if !ok {
			return
		}
		name, line := key.Value, pair[0].Line
		index := slices.Index(names, name)
		first, repeated := seen[name]
		switch {
		case key.ShortTag() == "!!merge" && pair[1].Kind == yaml.SequenceNode:
			d.steps += len(pair[1].Content)
			merged = append(merged, pair[1].Content...)
		case key.ShortTag() == "!!merge":
			merged = append(merged, pair[1])
		case index < 0:
			d.unknown(name, line, at, out.Type())
		case repeated:
			d.addAt(line, at.dot(name), fmt.Sprintf("is given twice, first on line %d; keep one, or start a new entry with a dash", first))
		default:
			seen[name] = line
			if !taken[name] {
				taken[name] = true
				d.lines[at.dot(name)] = line
				d.value(pair[1], at.dot(name), out.Field(index))
			}
		}
	}
	for _, source := range merged {
		source, ok := d.follow(source)
		switch {
		case !ok:
			return
		case source.Kind != yaml.MappingNode:
			d.addAt(n.Line, at.dot("<<"), "must name a mapping, as in <<: *defaults")
		case depth == maxMergeDepth:
			d.addAt(n.Line, at.dot("<<"), fmt.Sprintf("merges itself, or is nested more than %d deep; write the fields out", maxMergeDepth))
		default:
			d.merge(source, at, out, taken, depth+1)
		}
	}
}

func (d *decoder) unknown(name string, line int, at field, in reflect.Type) {
	if len(d.list) == maxFaults {
		d.dropped++
		return
	}
	valid := "the fields here are " + strings.Join(fieldNames(in), ", ")
	if !printableName.MatchString(name) {
		// It could be a line of a pasted key.
		d.addAt(line, at, "holds something that is not a field name (is a colon, or the space after it, missing?); "+valid)
		return
	}
	meant, advice := suggest(name, in)
	// One slip is one fault: do not go on to call the intended field missing, or its mapping empty.
	d.misspelt = append(d.misspelt, at.dot(cmp.Or(meant, "?")))
	if advice == "" {
		advice = valid
	}
	d.addAt(line, at.dot(name), "unknown field; "+advice)
}

func kindName(kind yaml.Kind) string {
	if kind == yaml.MappingNode {
		return "a mapping"
	}
	if kind == yaml.SequenceNode {
		return "a list"
	}
	return "a single value"
}
