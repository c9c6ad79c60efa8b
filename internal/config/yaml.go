package config

import (
	"errors"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// Limits on a config, far above real use. They bound the time and memory that any input can take.
const (
	maxFileBytes = 256 << 10
	maxValues    = 10_000 // tokens in the text, and again values once aliases are expanded
	maxDepth     = 32
	maxKeyBytes  = 256
	maxTabs      = 2048 // the lexer rescans the white space after each tab in quotes
)

// A reader turns YAML text into nodes.
type reader struct {
	origin  place
	anchors map[string]*node
	report  func(at place, key string, err error) // takes the problems that reading can go on after
}

// read parses one YAML document.
func (r *reader) read(text string) (*node, error) {
	text = plainSpacing(text)
	if strings.Count(text, "\t") > maxTabs {
		return nil, r.origin.errorf("", "more than %d tabs; use spaces", maxTabs)
	}
	tokens := lexer.Tokenize(text)
	if err := r.checkLimits(tokens); err != nil {
		return nil, err
	}
	if t := secondDocument(tokens); t != nil {
		return nil, r.at(t).errorf("", "a second YAML document; remove the --- or ... above this line")
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, r.syntaxError(text, err)
	}
	r.anchors = map[string]*node{}
	for _, doc := range file.Docs {
		if doc.Body != nil && doc.Body.Type() != ast.DirectiveType {
			return r.convert(doc.Body)
		}
	}
	return r.convert(nil)
}

// plainSpacing unifies line endings, and replaces the no-break spaces of text pasted from a web page, which look
// like spaces but are none to a parser.
func plainSpacing(text string) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(text)
}

// secondDocument returns the first token of a second document, or nil. It goes by the tokens because the parser
// silently drops all that follows an empty document.
func secondDocument(tokens token.Tokens) *token.Token {
	begun, ended, directiveLine := false, false, 0
	for _, t := range tokens {
		switch {
		case t.Type == token.DocumentHeaderType:
			begun, ended = true, ended || begun
		case t.Type == token.DocumentEndType:
			ended = true
		case t.Type == token.DirectiveType:
			directiveLine = t.Position.Line
		case t.Type == token.CommentType || t.Position.Line == directiveLine:
		case ended:
			return t
		default:
			begun = true
		}
	}
	return nil
}

func (r *reader) at(t *token.Token) place {
	at := r.origin
	if t != nil {
		at.line = t.Position.Line
	}
	return at
}

// checkLimits runs before the parser, whose cost grows with the square of both length and nesting.
func (r *reader) checkLimits(tokens token.Tokens) error {
	if len(tokens) > maxValues {
		return r.origin.errorf("", "more than %d YAML tokens; is this a data file rather than a config?", maxValues)
	}
	var columns []int // where each open block collection starts
	brackets := 0
	for _, t := range tokens {
		isKey := t.NextType() == token.MappingValueType
		switch {
		case isKey && len(t.Value) > maxKeyBytes:
			return r.at(t).errorf("", "a key longer than %d bytes", maxKeyBytes)
		case t.Type == token.SequenceStartType || t.Type == token.MappingStartType:
			brackets++
		case t.Type == token.SequenceEndType || t.Type == token.MappingEndType:
			brackets = max(0, brackets-1)
		case brackets == 0 && (isKey || t.Type == token.SequenceEntryType || t.Type == token.MappingKeyType):
			outer, _ := slices.BinarySearch(columns, t.Position.Column)
			columns = append(columns[:outer], t.Position.Column)
		}
		if len(columns)+brackets > maxDepth {
			return r.at(t).errorf("", "values nest more than %d levels deep", maxDepth)
		}
	}
	return nil
}

func (r *reader) syntaxError(text string, err error) error {
	syntax, ok := errors.AsType[yaml.Error](err)
	if !ok {
		return r.origin.errorf("", "invalid YAML: %w", err)
	}
	at := r.at(syntax.GetToken())
	if cause := likelyCause(strings.Split(text, "\n"), at.line); cause != "" {
		return at.errorf("", "%s", cause)
	}
	message := strings.Join(strings.Fields(syntax.GetMessage()), " ")
	return at.errorf("", "invalid YAML: %.120s; check the indentation, colons and quotes here", message)
}

// likelyCause explains a syntax error at line by what editors and web pages leave in a file, if it can.
func likelyCause(lines []string, line int) string {
	if line < 1 || line > len(lines) {
		return ""
	}
	switch text := strings.TrimLeft(lines[line-1], " "); {
	case strings.HasPrefix(text, "\t"):
		return "YAML does not allow a tab in indentation; use spaces"
	case strings.HasPrefix(text, "```"):
		return "a Markdown code fence; remove the lines that start with ```"
	}
	return ""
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
		return nil, parent.at.errorf("", "aliases expand to more than %d values or %d levels", maxValues, maxDepth)
	}
	return child, nil
}
