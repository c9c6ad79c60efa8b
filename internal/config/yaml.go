package config

import (
	"errors"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"

	"github.com/shoal/shoal/internal/format/yamlparse"
)

// Limits on a config, far above real use. They bound the time and memory that any input can take.
const (
	maxFileBytes = 256 << 10
	maxValues    = 10_000 // tokens in the text, and again values once aliases are expanded
	maxDepth     = yamlparse.MaxDepth
)

// A reader turns YAML text into nodes.
type reader struct {
	origin  place
	anchors map[string]*node
	report  func(at place, key string, err error) // takes the problems that reading can go on after
}

// read parses one YAML document.
func (r *reader) read(text string) (*node, error) {
	body, err := yamlparse.Parse(plainSpacing(text), maxValues)
	if fault, ok := errors.AsType[yamlparse.Error](err); ok {
		return nil, r.at(fault.Token).errorf("", "%w", err)
	}
	r.anchors = map[string]*node{}
	return r.convert(body)
}

// plainSpacing unifies line endings, and replaces the no-break spaces of text pasted from a web page, which look
// like spaces but are none to a parser.
func plainSpacing(text string) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(text)
}

func (r *reader) at(t *token.Token) place {
	at := r.origin
	if t != nil {
		at.line = t.Position.Line
	}
	return at
}

func (r *reader) convert(source ast.Node) (*node, error) {
	if source == nil {
		return &node{at: r.origin}, nil
	}
	n := &node{at: r.at(source.GetToken())}
	switch source := source.(type) {
	case *ast.NullNode:
	case *ast.MappingNode:
		return r.convertMap(n, source.Values)
	case *ast.SequenceNode:
		return r.convertList(n, source.Values)
	case *ast.MappingKeyNode:
		return r.convert(source.Value)
	case *ast.TagNode:
		return r.convertTagged(source)
	case *ast.AnchorNode:
		value, err := r.convert(source.Value)
		r.anchors[source.Name.GetToken().Value] = value
		return value, err
	case *ast.AliasNode:
		name := source.Value.GetToken().Value
		value := r.anchors[name]
		if value == nil {
			return nil, n.at.errorf("", "no anchor named %s comes before this alias; quote text that starts with *",
				printable(name))
		}
		value.aliased = true
		return value, nil
	case *ast.LiteralNode:
		n.shape, n.text, n.quoted = scalar, source.Value.Value, true
	case ast.ScalarNode:
		t := source.GetToken()
		n.shape, n.text = scalar, t.Value
		n.quoted = t.Type == token.SingleQuoteType || t.Type == token.DoubleQuoteType
	default:
		return nil, n.at.errorf("", "invalid YAML: a %v cannot be a value", source.Type())
	}
	return n, nil
}

func (r *reader) convertTagged(source *ast.TagNode) (*node, error) {
	tag := source.Start.Value
	if !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!seq", "!!map"}, tag) {
		return nil, r.at(source.Start).errorf("", "the YAML tag %s is not supported; write a plain value", printable(tag))
	}
	n, err := r.convert(source.Value)
	if err == nil && tag == "!!str" {
		n.quoted = true
	}
	return n, err
}

func (r *reader) convertList(n *node, items []ast.Node) (*node, error) {
	n.shape = list
	for _, item := range items {
		value, err := r.convertChild(n, item)
		if err != nil {
			return nil, err
		}
		n.items = append(n.items, value)
	}
	return n, nil
}

func (r *reader) convertMap(n *node, pairs []*ast.MappingValueNode) (*node, error) {
	n.shape = mapping
	var merged []*node
	seen := map[string]place{}
	for _, pair := range pairs {
		key, err := r.convert(pair.Key)
		if err != nil {
			return nil, err
		}
		value, err := r.convertChild(n, pair.Value)
		if err != nil {
			return nil, err
		}
		first, repeated := seen[key.text]
		switch {
		case key.shape != scalar:
			return nil, key.at.errorf("", "a key must be a name, not %v", key)
		case pair.Key.IsMergeKey() && value.shape == list:
			merged = append(merged, value.items...)
		case pair.Key.IsMergeKey():
			merged = append(merged, value)
		case repeated:
			r.report(key.at, printable(key.text), errRepeated(first))
		default:
			seen[key.text] = key.at
			n.entries = append(n.entries, entry{key.text, key.at, value})
		}
	}
	if err := merge(n, merged, seen); err != nil {
		return nil, err
	}
	return n, nil
}

// merge adds to n the entries of sources that it has not seen. Its own keys win, then those of earlier sources.
func merge(n *node, sources []*node, seen map[string]place) error {
	for _, source := range sources {
		if source.shape != mapping {
			return source.at.errorf("<<", "only maps can be merged, not %v", source)
		}
		for _, e := range source.entries {
			if _, taken := seen[e.name]; !taken {
				seen[e.name] = e.at
				n.entries = append(n.entries, e)
			}
		}
	}
	return nil
}

// convertChild converts a value inside parent. Aliases share nodes, so a few lines can describe a vast tree;
// keeping count here lets everything later walk the tree freely.
func (r *reader) convertChild(parent *node, source ast.Node) (*node, error) {
	child, err := r.convert(source)
	if err != nil {
		return nil, err
	}
	parent.size += child.size + 1
	parent.depth = max(parent.depth, child.depth+1)
	if parent.size > maxValues || parent.depth > maxDepth {
		return nil, parent.at.errorf("", "aliases expand to more than %d values or %d levels; "+
			"use fewer of them", maxValues, maxDepth)
	}
	return child, nil
}
